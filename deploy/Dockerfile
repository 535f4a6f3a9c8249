# From the top of the repository:
#   docker build -f deploy/Dockerfile -t tokenmill:0.3.0 .
#   docker build -f deploy/Dockerfile -t tokenmill:0.3.0-cuda --build-arg CUDA=ON \
#     --build-arg BUILD_IMAGE=docker.io/nvidia/cuda:12.8.1-devel-ubuntu24.04 \
#     --build-arg RUN_IMAGE=docker.io/nvidia/cuda:12.8.1-runtime-ubuntu24.04 .
# The two images must have the same python3, 3.11 or later.
ARG BUILD_IMAGE=docker.io/library/debian:bookworm-slim
ARG RUN_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ python3-dev python3-venv \
    && python3 -m venv /opt/tokenmill
ENV PATH=/opt/tokenmill/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source

# llama.cpp has a layer of its own, since it takes minutes. Its code for each kind of processor, and for CUDA, goes into
# libraries that it chooses among as it starts. So the image runs on any node, also on one without NVIDIA's driver.
COPY cmake cmake
COPY requirements/dev.txt requirements/
ARG CUDA=OFF
RUN CMAKE_ARGS="-DGGML_CUDA=$CUDA -DGGML_NATIVE=OFF \
        -DGGML_BACKEND_DL=ON -DGGML_CPU_ALL_VARIANTS=ON -DCMAKE_INSTALL_BINDIR=llama_cpp/lib \
        -DGGML_OPENMP=OFF -DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=/source/cmake/lean-llama.cmake" \
    pip install --constraint requirements/dev.txt llama-cpp-python

COPY . .
RUN pip install --constraint requirements/dev.txt .

FROM ${RUN_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home tokenmill \
    && install -d -o tokenmill -g tokenmill /data
COPY --from=build /opt/tokenmill /opt/tokenmill
# /tmp is then the only folder that must be writable, whoever the user is.
ENV PATH=/opt/tokenmill/bin:$PATH TOKENMILL_CACHE=/tmp/tokenmill
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["tini", "--", "tokenmill"]
CMD ["--help"]

# From the top of the repository:
#   docker build -f deploy/Dockerfile -t tokenmill:0.3.0 .
#   docker build -f deploy/Dockerfile -t tokenmill:0.3.0-cuda --build-arg CUDA=ON \
#     --build-arg BUILD_IMAGE=docker.io/nvidia/cuda:12.8.1-devel-ubuntu24.04 \
#     --build-arg RUN_IMAGE=docker.io/nvidia/cuda:12.8.1-runtime-ubuntu24.04 .
# The two images must have the same python3, 3.11 or later.
ARG BUILD_IMAGE=docker.io/library/debian:bookworm-slim
ARG RUN_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS tools
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ python3-dev python3-venv \
    && python3 -m venv /opt/tokenmill
ENV PATH=/opt/tokenmill/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source

# The slow stages get only the lines that they need, so that other changes to these two files do not repeat them.
FROM tools AS lists
COPY pyproject.toml requirements/dev.txt ./
RUN grep '^llama-cpp-python==' dev.txt > llama.txt \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > libraries.txt

FROM tools AS llama-build
COPY cmake cmake
COPY --from=lists /source/llama.txt .
ARG CUDA=OFF
# Machine code for the T4, A100, A10, L4, H100 and RTX 50. The driver compiles the H100's for any later card.
ARG CUDA_ARCHITECTURES="75-real;80-real;86-real;89-real;90;120a-real"
RUN CMAKE_ARGS="-C/source/cmake/portable-llama.cmake -DGGML_CUDA=$CUDA -DCMAKE_CUDA_ARCHITECTURES=$CUDA_ARCHITECTURES" \
    pip wheel --verbose --no-deps --wheel-dir /wheel --requirement llama.txt

# To skip the stage above, name a folder that holds its wheel: --build-context llama=FOLDER
FROM scratch AS llama
COPY --from=llama-build /wheel /

FROM tools AS libraries
COPY --from=lists /source/libraries.txt /source/dev.txt ./
COPY --from=llama / /wheel
RUN pip install --constraint dev.txt --requirement libraries.txt /wheel/llama_cpp_python-*.whl

FROM tools AS package
COPY . .
RUN pip install --no-deps --root /package .

FROM ${RUN_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home tokenmill \
    && install -d -o tokenmill -g tokenmill /data
COPY --from=libraries /opt/tokenmill /opt/tokenmill
COPY --from=package /package/opt/tokenmill /opt/tokenmill
# /tmp is then the only folder that must be writable, whoever the user is.
ENV TOKENMILL_CACHE=/tmp/tokenmill HF_HOME=/tmp/huggingface CUDA_CACHE_PATH=/tmp/cuda
# GKE mounts NVIDIA's driver at /usr/local/nvidia, where CUDA's own image does not look.
ENV PATH=/opt/tokenmill/bin:$PATH LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/cuda/lib64
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["tini", "--", "tokenmill"]
CMD ["--help"]

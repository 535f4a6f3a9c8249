# A llama.cpp that runs on any machine. The image and `make wheels` give this file to llama-cpp-python's build, as
# CMAKE_ARGS=-C/path/to/it. The code for each kind of processor, and for CUDA if asked for, goes into libraries that
# llama.cpp chooses among as it starts.
set(GGML_NATIVE OFF CACHE BOOL "")
set(GGML_BACKEND_DL ON CACHE BOOL "")
set(GGML_CPU_ALL_VARIANTS ON CACHE BOOL "")
# Those libraries are installed as programs are, and must lie beside libllama.
set(CMAKE_INSTALL_BINDIR llama_cpp/lib CACHE PATH "")
set(GGML_OPENMP OFF CACHE BOOL "")
set(LLAVA_BUILD OFF CACHE BOOL "")
set(CMAKE_PROJECT_llama.cpp_INCLUDE "${CMAKE_CURRENT_LIST_DIR}/lean-llama.cmake" CACHE FILEPATH "")

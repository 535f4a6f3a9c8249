# Passed to llama-cpp-python's build: tokenmill calls only libllama, and the rest takes minutes to compile.
set(LLAMA_BUILD_COMMON OFF)

cmake_minimum_required(VERSION 3.21)
project(fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_subdirectory(../.. tokenmill EXCLUDE_FROM_ALL)

add_executable(fuzz fuzz.cpp)
target_link_libraries(fuzz PRIVATE core)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer,address,undefined)

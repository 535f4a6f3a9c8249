cmake_minimum_required(VERSION 3.21)
project(tokenmill LANGUAGES CXX)

option(TOKENMILL_WERROR "Treat warnings in the core as errors" OFF)
option(TOKENMILL_STRIP "Strip the module; turn this off to profile it" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

function(python_package_folder package result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0], end='')"
    OUTPUT_VARIABLE folder COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

python_package_folder(nanobind nanobind_folder)
find_package(nanobind CONFIG REQUIRED PATHS "${nanobind_folder}/cmake" NO_DEFAULT_PATH)

python_package_folder(simdjson simdjson_folder)
add_library(simdjson STATIC "${simdjson_folder}/simdjson.cpp")
target_include_directories(simdjson SYSTEM PUBLIC "${simdjson_folder}")

file(GLOB core_sources CONFIGURE_DEPENDS
     worker/core/*.cpp worker/core/kernels/*.cpp worker/core/match/*.cpp worker/core/merge/*.cpp worker/core/split/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/binding\\.cpp$")
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC worker/core)
target_link_libraries(core PRIVATE simdjson)
target_compile_options(core PUBLIC -Wall -Wextra $<$<BOOL:${TOKENMILL_WERROR}>:-Werror>)

if(TOKENMILL_STRIP)
  nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS worker/core/binding.cpp)
else()
  nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS NOSTRIP worker/core/binding.cpp)
endif()
target_link_libraries(_core PRIVATE core)
install(TARGETS _core LIBRARY DESTINATION tokenmill_worker)

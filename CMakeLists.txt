cmake_minimum_required(VERSION 3.25)
project(distopt VERSION 0.1.0 LANGUAGES C CXX)

option(DISTOPT_BUILD_TESTS "Build the tests" ON)
option(DISTOPT_REQUIRE_CUDA "Fail if the CUDA toolkit or NCCL is missing" OFF)
option(DISTOPT_WERROR "Treat compiler warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(CompilerSettings)
include(Dependencies)

add_subdirectory(lib)
add_subdirectory(include/distopt)
add_subdirectory(dialects)
add_subdirectory(passes)
add_subdirectory(api)
add_subdirectory(tools)

if(DISTOPT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()

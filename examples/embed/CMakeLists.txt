# A project of its own, which needs an installed distopt. See docs/embedding.md.
cmake_minimum_required(VERSION 3.25)
project(embed-example LANGUAGES C CXX)

find_package(DistOpt REQUIRED)

list(APPEND CMAKE_MODULE_PATH "${MLIR_CMAKE_DIR}" "${LLVM_CMAKE_DIR}")
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include_directories(SYSTEM ${MLIR_INCLUDE_DIRS} "${PROJECT_BINARY_DIR}")
set(LLVM_TARGET_DEFINITIONS Tiny.td)
mlir_tablegen(TinyDialect.h.inc -gen-dialect-decls)
mlir_tablegen(TinyDialect.cpp.inc -gen-dialect-defs)
mlir_tablegen(TinyOps.h.inc -gen-op-decls)
mlir_tablegen(TinyOps.cpp.inc -gen-op-defs)
add_public_tablegen_target(tiny-generated)

add_executable(embed-example Main.cpp Tiny.cpp TinySharding.cpp)
add_dependencies(embed-example tiny-generated)
target_link_libraries(embed-example PRIVATE DistOpt::DistOpt)

add_executable(embed-c-example train.c)
target_link_libraries(embed-c-example PRIVATE DistOpt::C)

add_executable(embed-buffers-example buffers.c)
target_link_libraries(embed-buffers-example PRIVATE DistOpt::C)

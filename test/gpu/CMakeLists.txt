# Preloaded in the place of the mocks, this library runs all ranks of a plan
# on one real GPU, with the real kernels, streams and cuBLASLt.

if(NOT TARGET distopt-cuda)
  return()
endif()

add_library(distopt-shared-gpu SHARED
  Devices.cpp HostNccl.cpp ../mocks/NcclReduction.cpp)
distopt_join_folders(distopt-shared-gpu)
target_include_directories(distopt-shared-gpu SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(distopt-shared-gpu PRIVATE distopt-base CUDA::cudart)
target_link_options(distopt-shared-gpu PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/../mocks/exports.map)
set_target_properties(distopt-shared-gpu PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

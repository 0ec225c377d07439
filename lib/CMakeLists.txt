# Everything that needs neither MLIR nor LLVM.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp Runtime/*/*.cpp)
add_library(distopt-base STATIC ${sources})
target_include_directories(distopt-base PUBLIC "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(distopt-base
  PUBLIC Threads::Threads nlohmann_json::nlohmann_json
  PRIVATE ${CMAKE_DL_LIBS})

if(OneDNN_FOUND)
  file(GLOB cpu_sources CONFIGURE_DEPENDS Runtime/Backends/Cpu/*.cpp)
  target_sources(distopt-base PRIVATE ${cpu_sources})
  target_link_libraries(distopt-base PRIVATE OneDNN::OneDNN)
  target_compile_definitions(distopt-base PRIVATE DISTOPT_HAS_CPU)
endif()
distopt_join_folders(distopt-base)

if(DISTOPT_RUNTIME_ONLY)
  add_library(distopt SHARED $<TARGET_OBJECTS:distopt-base>)
  target_link_libraries(distopt PUBLIC distopt-base)
endif()

if(DISTOPT_HAS_CUDA)
  add_subdirectory(Runtime/Backends/Cuda)
endif()
if(MPI_FOUND)
  add_subdirectory(Runtime/Backends/Mpi)
endif()

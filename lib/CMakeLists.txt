# Everything that needs neither MLIR nor LLVM.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp Runtime/Cpu/*.cpp)
add_library(distopt-base STATIC ${sources})
target_include_directories(distopt-base PUBLIC "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(distopt-base
  PUBLIC Threads::Threads nlohmann_json::nlohmann_json
  PRIVATE OneDNN::OneDNN ${CMAKE_DL_LIBS})

if(DISTOPT_HAS_CUDA)
  add_subdirectory(Runtime/Cuda)
endif()

# Everything that needs neither MLIR nor LLVM.
add_library(distopt-base STATIC
  Cost/Report.cpp
  Plan/OptimizerConfig.cpp
  Plan/Pattern.cpp
  Plan/Plan.cpp
  Plan/Setting.cpp
  Runtime/Backend.cpp
  Runtime/Bundle.cpp
  Runtime/Checker.cpp
  Runtime/Cpu/CpuBackend.cpp
  Runtime/Cpu/CpuDevice.cpp
  Runtime/Cpu/CpuFeatures.cpp
  Runtime/Cpu/CpuGemm.cpp
  Runtime/Cpu/ThreadCommunicator.cpp
  Runtime/Exchanger.cpp
  Runtime/Executor.cpp
  Runtime/Initialization.cpp
  Runtime/Manifest.cpp
  Runtime/ManifestJson.cpp
  Runtime/Reduce.cpp
  Runtime/Safetensors.cpp
  Runtime/Session.cpp
  Runtime/TensorFiles.cpp
  Runtime/ThreadTeam.cpp
  Schedule/Actions.cpp
  Schedule/Arena.cpp
  Schedule/Timeline.cpp
  Sharding/Blocks.cpp
  Sharding/Completion.cpp
  Sharding/Layout.cpp
  Sharding/Mesh.cpp
  Sharding/Propagation.cpp
  Sharding/RankClasses.cpp
  Sharding/Reshard.cpp
  Sharding/Rule.cpp
  Sharding/Selection.cpp
  Sharding/Sharding.cpp
  Support/DType.cpp
  Support/Files.cpp
  Support/Json.cpp
  Support/Shape.cpp
  Support/SharedLibrary.cpp
  Support/Spelling.cpp)
target_include_directories(distopt-base PUBLIC "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(distopt-base
  PUBLIC Threads::Threads nlohmann_json::nlohmann_json
  PRIVATE OneDNN::OneDNN ${CMAKE_DL_LIBS})

if(DISTOPT_HAS_CUDA)
  add_subdirectory(Runtime/Cuda)
endif()

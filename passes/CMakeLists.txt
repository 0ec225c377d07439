add_library(distopt-passes OBJECT
  Codegen/CompileForCpu.cpp
  Codegen/CompileForCuda.cpp
  Codegen/CpuLoops.cpp
  Codegen/CudaScalars.cpp
  Codegen/ExportPrograms.cpp
  Codegen/LoopNest.cpp
  Entry.cpp
  Import/Contractions.cpp
  Import/Elementwise.cpp
  Import/ForeignDialects.cpp
  Import/ForeignOp.cpp
  Import/ImportStablehlo.cpp
  Import/Indexing.cpp
  Import/Sdy.cpp
  Import/Shapes.cpp
  Lowering/Frames.cpp
  Lowering/Fuse.cpp
  Lowering/PlanBuffers.cpp
  Lowering/ToLinalg.cpp
  Pipeline/Outline.cpp
  Pipeline/Prune.cpp
  Pipeline/SavedValues.cpp
  Pipeline/ScheduleTasks.cpp
  Pipeline/TagChunks.cpp
  Provenance.cpp
  Sharding/Complete.cpp
  Sharding/InsertReshard.cpp
  Sharding/Localize.cpp
  Sharding/LowerReshard.cpp
  Sharding/Partition.cpp
  Sharding/SelectImpl.cpp
  Training/ApplyPlan.cpp
  Training/Autodiff.cpp
  Training/Decompose.cpp
  Training/Optimizer.cpp
  Training/SplitPoints.cpp
  Training/Styles.cpp
  Verify.cpp)
add_dependencies(distopt-passes distopt-generated)
target_link_libraries(distopt-passes PUBLIC distopt-base distopt-mlir)
target_precompile_headers(distopt-passes REUSE_FROM distopt-dialects)

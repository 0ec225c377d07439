add_library(distopt-dialects OBJECT
  Dist/Annotations.cpp
  Dist/DistAttrs.cpp
  Dist/DistDialect.cpp
  Dist/DistOps.cpp
  Dist/Lowerings.cpp
  Exec/ExecOps.cpp
  Exec/KernelBuilder.cpp
  Exec/KernelDraft.cpp
  Exec/KernelTable.cpp
  Exec/LoopSpace.cpp
  Exec/Lowering.cpp
  Exec/Scalars.cpp
  NN/Decompositions.cpp
  NN/Expr.cpp
  NN/Folders.cpp
  NN/Gradients.cpp
  NN/Lowerings.cpp
  NN/MatmulLowering.cpp
  NN/NNDialect.cpp
  NN/Rules.cpp
  NN/ScalarLowerings.cpp
  NN/Signature.cpp
  NN/Verifiers.cpp)
add_dependencies(distopt-dialects distopt-generated)
target_link_libraries(distopt-dialects PUBLIC distopt-base distopt-mlir)
target_precompile_headers(distopt-dialects PRIVATE Precompiled.h)

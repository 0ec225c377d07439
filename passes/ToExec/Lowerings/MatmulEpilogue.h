#ifndef DISTOPT_PASSES_TOEXEC_LOWERINGS_MATMULEPILOGUE_H
#define DISTOPT_PASSES_TOEXEC_LOWERINGS_MATMULEPILOGUE_H

#include "distopt/NN/NN.h"
#include "distopt/Passes/ToExec/Kernels/Lowering.h"
#include "distopt/Program/Instructions.h"

namespace distopt::nn {

/// The ops after a matmul that its GEMM computes too: a bias, an activation and
/// a rounding to the operands' type, each of them optional. Nothing else reads
/// a value between them, and the GEMM rounds just where they do.
///
/// The program is partitioned by now, so a partial product is followed by its
/// collective, and never directly by the bias of the full sum.
struct MatmulEpilogue {
  /// The GEMM writes the dense result in rows of `columns` elements.
  static MatmulEpilogue find(MatmulOp op, Size columns,
                             const exec::Lowering &lowering);

  /// The result of the epilogue's last op, or of the matmul if there is none.
  mlir::Value result;
  /// Null, or a tensor of `columns` elements that the result's type holds
  /// exactly. It can be computed at the matmul.
  mlir::Value bias;
  Activation activation = Activation::None;
};

} // namespace distopt::nn

#endif // DISTOPT_PASSES_TOEXEC_LOWERINGS_MATMULEPILOGUE_H

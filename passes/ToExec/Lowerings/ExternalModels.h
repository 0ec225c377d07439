#ifndef DISTOPT_PASSES_TOEXEC_LOWERINGS_EXTERNALMODELS_H
#define DISTOPT_PASSES_TOEXEC_LOWERINGS_EXTERNALMODELS_H

#include "distopt/Passes/ToExec/Kernels/KernelBuilder.h"

namespace distopt::exec {

/// An op's lowering is a function that is overloaded on the op's class. The
/// external models below attach it to the op, so that no dialect depends on the
/// back end. The function is found by argument-dependent lookup, so it must be
/// in the op's namespace or in `exec`, and not in an unnamed namespace.

/// The model of an op that computes one element at a time, inside any kernel.
/// It calls `Value elementOf(Op, KernelBuilder &, const Indices &)`.
template <typename Op>
struct AsElements : ElementOpInterface::ExternalModel<AsElements<Op>, Op> {
  mlir::Value buildElement(mlir::Operation *op, KernelBuilder &kernel,
                           const Indices &at) const {
    return elementOf(llvm::cast<Op>(op), kernel, at);
  }
};

/// The model of an op that only rearranges its operand. It calls `Indices
/// operandIndices(Op, KernelBuilder &, const Indices &)`. An op whose result
/// and operand can be one buffer also defines `bool sharesMemory(Op)`.
template <typename Op>
struct AsView : ViewOpInterface::ExternalModel<AsView<Op>, Op> {
  Indices mapToOperand(mlir::Operation *op, KernelBuilder &kernel,
                       const Indices &at) const {
    return operandIndices(llvm::cast<Op>(op), kernel, at);
  }
  bool keepsOrder(mlir::Operation *op) const {
    if constexpr (requires { sharesMemory(Op()); })
      return sharesMemory(llvm::cast<Op>(op));
    return false;
  }
};

/// The model of an op that fills its results' buffers itself. It calls `void
/// lowerOp(Op, Lowering &)`. An op whose kernel can compute an operand as it
/// reads it also defines `bool fuses(Op, unsigned operand)`. One that
/// updates an operand in place defines `Value updatedOperand(Op, unsigned
/// result)`.
template <typename Op>
struct AsBuffers : BufferOpInterface::ExternalModel<AsBuffers<Op>, Op> {
  void lower(mlir::Operation *op, Lowering &lowering) const {
    lowerOp(llvm::cast<Op>(op), lowering);
  }
  bool fusesOperand(mlir::Operation *op, unsigned operand) const {
    if constexpr (requires { fuses(Op(), operand); })
      return fuses(llvm::cast<Op>(op), operand);
    return false;
  }
  mlir::Value getUpdatedOperand(mlir::Operation *op, unsigned result) const {
    if constexpr (requires { updatedOperand(Op(), result); })
      return updatedOperand(llvm::cast<Op>(op), result);
    return {};
  }
};

template <template <typename> typename Model, typename... Ops>
void attach(mlir::MLIRContext &context) {
  (Ops::template attachInterface<Model<Ops>>(context), ...);
}

} // namespace distopt::exec

/// Each of these attaches the lowerings of one file.
namespace distopt::nn {
void attachElementwise(mlir::MLIRContext &context);
void attachShapeOps(mlir::MLIRContext &context);
void attachIndexing(mlir::MLIRContext &context);
void attachMatmul(mlir::MLIRContext &context);
void attachGroupedMatmul(mlir::MLIRContext &context);
void attachAttention(mlir::MLIRContext &context);
void attachCustomCall(mlir::MLIRContext &context);
void attachSort(mlir::MLIRContext &context);
void attachControl(mlir::MLIRContext &context);
} // namespace distopt::nn

namespace distopt::dist {
void attachCollectives(mlir::MLIRContext &context);
} // namespace distopt::dist

namespace distopt::structured {
void attachStructuredOps(mlir::MLIRContext &context);
} // namespace distopt::structured

#endif // DISTOPT_PASSES_TOEXEC_LOWERINGS_EXTERNALMODELS_H

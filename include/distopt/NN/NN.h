#ifndef DISTOPT_NN_NN_H
#define DISTOPT_NN_NN_H

#include "distopt/Dist/Annotations.h"
#include "distopt/Plan/OptimizerConfig.h"

namespace distopt::nn {

template <typename Op>
struct Formula : mlir::OpTrait::TraitBase<Op, Formula> {};

} // namespace distopt::nn

#include "distopt/NN/Dialect.h.inc"
#include "distopt/NN/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "distopt/NN/Attrs.h.inc"

#define GET_OP_CLASSES
#include "distopt/NN/Ops.h.inc"

namespace distopt::nn {

/// On an op: the path of the module that it came from.
constexpr llvm::StringLiteral kModule = "nn.module";
/// On an op: mixed precision leaves the op and its gradient as they are.
constexpr llvm::StringLiteral kFullPrecision = "nn.full_precision";
/// On the module: how it is to be trained. `NNBase.td` says what each means.
constexpr llvm::StringLiteral kOptimizer = "nn.optimizer",
                              kPrecision = "nn.precision",
                              kReductionType = "nn.reduction_type",
                              kLossScale = "nn.loss_scale",
                              kClipNorm = "nn.clip_norm",
                              kOffload = "nn.offload",
                              kGeneratedAttention = "nn.generated_attention";

/// The module's `nn.optimizer`, if it has one.
std::optional<OptimizerConfig> getOptimizer(mlir::ModuleOp module);

/// The reduction that a scatter is, if the order of its updates is free.
std::optional<Reduction> reductionOf(ScatterKind kind);

/// Decomposes a block's composites until all that are left are ones to `keep`.
void decomposeIn(mlir::Block &body,
                 llvm::function_ref<bool(mlir::Operation *)> keep);

/// `CompositeOpInterface::relateDims`, for the composites of this dialect.
Rule relateDimsOfComposite(mlir::Operation *op);

Rule elementwiseRule(mlir::Operation *op, Rule::Linearity linearity);
/// Returns the linearity of an op that puts `value` wherever its operand has no
/// element.
Rule::Linearity linearityWhenFilledWith(mlir::TypedAttr value);

} // namespace distopt::nn

#endif // DISTOPT_NN_NN_H

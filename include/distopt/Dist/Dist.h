#ifndef DISTOPT_DIST_DIST_H
#define DISTOPT_DIST_DIST_H

#include "distopt/Dist/Memo.h"
#include "distopt/Dist/SizedTypes.h"
#include "distopt/Interfaces/Interfaces.h"
#include "distopt/Schedule/Pipelining.h"
#include "distopt/Sharding/Sharding.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace distopt::dist {

/// The parts of a step, in the order in which data flows between them.
enum class Phase : uint8_t {
  Before,
  /// An extra forward pass of each micro-batch, and the ops on the whole batch
  /// that follow it. Only a loss over the whole batch has these two.
  Prepass,
  Between,
  Forward,
  /// `InputGradient` and `WeightGradient` together.
  Backward,
  InputGradient,
  WeightGradient,
  After,
};

/// Whether the phase runs once for each micro-batch.
constexpr bool isRepeated(Phase phase) {
  return phase != Phase::Before && phase != Phase::Between &&
         phase != Phase::After;
}

/// `before`, `prepass`, `between`, `F`, `B`, `I`, `W` or `after`.
llvm::StringRef nameOf(Phase phase);

template <typename Op>
struct Relayout : mlir::OpTrait::TraitBase<Op, Relayout> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op);
};

mlir::LogicalResult verifyRelayout(mlir::Operation *op);
/// Calls a check of `lib/`, and adds the text of its `Error` to a diagnostic.
mlir::LogicalResult
diagnoseCheck(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
              llvm::function_ref<void()> read);

/// Whether the op may carry the rule as its `dist.rule`.
mlir::LogicalResult verifyRule(mlir::Operation *op, const Rule &rule);
/// Whether an argument of that type may have the `dist` attribute.
mlir::LogicalResult verifyArgumentAttr(mlir::Operation *op,
                                       mlir::NamedAttribute attr,
                                       mlir::Type type);

template <typename Op>
mlir::LogicalResult Relayout<Op>::verifyTrait(mlir::Operation *op) {
  return verifyRelayout(op);
}

} // namespace distopt::dist

#include "distopt/Dist/Dialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "distopt/Dist/Attrs.h.inc"

#define GET_OP_CLASSES
#include "distopt/Dist/Ops.h.inc"

namespace distopt::dist {

/// These two verify and decode the attributes that `dist.exchange` and
/// `exec.exchange` have in common.
mlir::LogicalResult verifyExchange(mlir::Operation *op, ShardingAttr source,
                                   ShardingAttr target,
                                   llvm::ArrayRef<Size> shape,
                                   IndexMapAttr map);
Exchange exchangeOf(mlir::Operation *op, ShardingAttr source,
                    ShardingAttr target, llvm::ArrayRef<Size> shape,
                    IndexMapAttr map);

} // namespace distopt::dist

#endif // DISTOPT_DIST_DIST_H

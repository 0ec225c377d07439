#ifndef DISTOPT_INTERFACES_INTERFACES_H
#define DISTOPT_INTERFACES_INTERFACES_H

#include "distopt/Interfaces/Index.h"
#include "distopt/Sharding/Rule.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

namespace distopt {
namespace exec {
class KernelBuilder;
class Lowering;
} // namespace exec

/// To *localize* an op is to adapt it to one rank's shards. This context tells
/// the op where those shards lie in the global tensors. New ops are inserted
/// just before the op.
class LocalContext {
public:
  virtual ~LocalContext() = default;

  virtual mlir::ImplicitLocOpBuilder &builder() = 0;
  /// Returns the shape that `value` had before partitioning.
  virtual Sizes globalShape(mlir::Value value) = 0;
  /// Replaces the op's result by `value`, and has the op erased.
  virtual void replace(mlir::Value value) = 0;
  /// For an op with mapped factors, returns the operands' elements that the
  /// rank's shard of the result needs, and `fill` where the operands have none.
  /// Along a dim with windows, that is the range which the windows cover.
  /// Returns null if the op does not fetch from other ranks.
  virtual mlir::Value fetch(mlir::TypedAttr fill) = 0;
  /// The global index of each local position on a dim of `value`, as a 1-D
  /// tensor of i64; or null if the dim is unsharded.
  virtual mlir::Value globalIndices(mlir::Value value, unsigned dim) = 0;
  /// If each rank's shard of a dim is one run of indices, returns the axes that
  /// shard the dim, and where the run starts for each of their coordinates.
  virtual std::optional<std::pair<Axes, Sizes>> shardStarts(mlir::Value value,
                                                            unsigned dim) = 0;
  /// Turns a tensor of global indices into a dim of `value` into local ones. An
  /// index into another rank's shard comes out of range.
  virtual mlir::Value toLocalIndices(mlir::Value indices, mlir::Value value,
                                     unsigned dim) = 0;
};

template <typename Op>
struct Rematerializable : mlir::OpTrait::TraitBase<Op, Rematerializable> {};
template <typename Op>
struct CastsElements : mlir::OpTrait::TraitBase<Op, CastsElements> {};

template <typename Op>
struct LooksUp : mlir::OpTrait::TraitBase<Op, LooksUp> {};

template <typename Op>
struct IsCollective : mlir::OpTrait::TraitBase<Op, IsCollective> {};

} // namespace distopt

#include "distopt/Interfaces/Interfaces.h.inc"

namespace distopt {

/// Whether the op's result is its first operand, seen in another shape or in
/// another element type.
inline bool isViewOrCast(mlir::Operation *op) {
  return op &&
         (llvm::isa<ViewOpInterface>(op) || op->hasTrait<CastsElements>());
}

/// Looks through views that keep the order of elements, and returns the
/// earliest tensor that can be the same memory as `tensor`.
inline mlir::Value originOf(mlir::Value tensor) {
  auto view = tensor.getDefiningOp<ViewOpInterface>();
  return view && view.keepsOrder() ? originOf(view->getOperand(0)) : tensor;
}

/// Whether the user's kernel can compute the operand as it reads it.
inline bool canFuse(mlir::OpOperand &use) {
  auto bufferOp = llvm::dyn_cast<BufferOpInterface>(use.getOwner());
  return bufferOp ? bufferOp.fusesOperand(use.getOperandNumber())
                  : llvm::isa<ElementOpInterface>(use.getOwner());
}

} // namespace distopt

#endif // DISTOPT_INTERFACES_INTERFACES_H

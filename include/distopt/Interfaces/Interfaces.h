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

/// Tells an op that is being localized where its blocks lie in the whole
/// tensors. Whatever it builds comes just before the op.
class LocalContext {
public:
  virtual ~LocalContext() = default;

  virtual mlir::ImplicitLocOpBuilder &builder() = 0;
  /// The shape of the whole tensor.
  virtual Shape globalShape(mlir::Value value) = 0;
  /// Puts `value` in the place of the op, which then goes.
  virtual void replace(mlir::Value value) = 0;
  /// For an op with mapped factors: the elements of its operands that its block
  /// needs, and `fill` where they have none. Along a dim with windows, that is
  /// the stretch which they cover. Null if the op does not fetch.
  virtual mlir::Value fetch(mlir::TypedAttr fill) = 0;
  /// The global index of each local position on a dim of `value`, as a 1-D
  /// tensor of i64; or null if the dim is whole.
  virtual mlir::Value globalIndices(mlir::Value value, unsigned dim) = 0;
  /// Turns a tensor of global indices into a dim of `value` into local ones.
  /// Those that another rank holds come out of range.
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

/// The first of the tensors that can be the same memory as `tensor`.
inline mlir::Value originOf(mlir::Value tensor) {
  auto view = tensor.getDefiningOp<ViewOpInterface>();
  return view && view.keepsOrder() ? originOf(view->getOperand(0)) : tensor;
}

/// Whether the user's kernel can compute the operand as it reads it.
inline bool canFuse(mlir::OpOperand &use) {
  auto whole = llvm::dyn_cast<BufferOpInterface>(use.getOwner());
  return whole ? whole.fusesOperand(use.getOperandNumber())
               : llvm::isa<ElementOpInterface>(use.getOwner());
}

} // namespace distopt

#endif // DISTOPT_INTERFACES_INTERFACES_H

#ifndef DISTOPT_INTERFACES_INTERFACES_H
#define DISTOPT_INTERFACES_INTERFACES_H

#include "distopt/Exec/LoopSpace.h"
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

} // namespace distopt

#include "distopt/Interfaces/Interfaces.h.inc"

#endif // DISTOPT_INTERFACES_INTERFACES_H

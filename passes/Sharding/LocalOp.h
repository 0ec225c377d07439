#ifndef DISTOPT_PASSES_SHARDING_LOCALOP_H
#define DISTOPT_PASSES_SHARDING_LOCALOP_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// What a function's types and attributes said before they became local.
struct WholeTensors {
  llvm::DenseMap<mlir::Value, const Layout *> layouts;
  /// Those of the ops that fetch.
  llvm::DenseMap<mlir::Operation *, std::vector<IndexMap>> maps;
};

/// One op on the rank at `at`. Its types are already local.
class LocalOp final : public LocalContext {
public:
  LocalOp(mlir::Operation *op, dist::MeshAttr mesh, const Coordinates &at,
          const WholeTensors &whole)
      : op(op), meshAttr(mesh), mesh(mesh.getValue()), at(at), whole(whole),
        ops(op) {
    ops.inherit(dist::kConflicts, op);
  }

  mlir::ImplicitLocOpBuilder &builder() override { return ops; }
  Shape globalShape(mlir::Value value) override {
    return layoutOf(value).shape();
  }
  void replace(mlir::Value value) override { replacement = value; }
  mlir::Value fetch(mlir::TypedAttr fill) override;
  mlir::Value globalIndices(mlir::Value value, unsigned dim) override;
  mlir::Value toLocalIndices(mlir::Value indices, mlir::Value value,
                             unsigned dim) override;

  const Layout &layoutOf(mlir::Value value) const {
    return *whole.layouts.at(value);
  }
  /// Of the rank's block of the factor.
  int64_t sizeOf(const Factor &factor) const {
    return dist::isDynamic(op, factor.size) ? factor.size
                                            : factor.shardAt(mesh, at).size;
  }
  nn::Expr offsetOf(const Factor &factor);

  mlir::Operation *const op;
  const dist::MeshAttr meshAttr;
  const Mesh &mesh;
  const Coordinates &at;
  mlir::Value replacement;

private:
  const WholeTensors &whole;
  dist::InheritingBuilder ops;
};

/// Spells out an op that moves data in terms of the rank's blocks. Returns its
/// replacement, or null if it needs none.
mlir::Value expandMove(LocalOp &local);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_LOCALOP_H

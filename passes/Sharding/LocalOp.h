#ifndef DISTOPT_PASSES_SHARDING_LOCALOP_H
#define DISTOPT_PASSES_SHARDING_LOCALOP_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// The layouts and index maps that a function had before its types became
/// local.
struct GlobalTensorInfo {
  llvm::DenseMap<mlir::Value, const Layout *> layouts;
  /// The index maps of the ops that fetch their operands.
  llvm::DenseMap<mlir::Operation *, std::vector<IndexMap>> maps;
};

/// One op as the rank at `at` sees it. The op's types are already local.
class LocalOp final : public LocalContext {
public:
  LocalOp(mlir::Operation *op, dist::MeshAttr mesh, const Coordinates &at,
          const GlobalTensorInfo &globals)
      : op(op), meshAttr(mesh), mesh(mesh.getValue()), at(at), globals(globals),
        ops(op) {
    ops.inherit(dist::kConflicts, op);
  }

  mlir::ImplicitLocOpBuilder &builder() override { return ops; }
  Sizes globalShape(mlir::Value value) override {
    return layoutOf(value).shape();
  }
  void replace(mlir::Value value) override { replacement = value; }
  mlir::Value fetch(mlir::TypedAttr fill) override;
  mlir::Value globalIndices(mlir::Value value, unsigned dim) override;
  std::optional<std::pair<Axes, Sizes>> shardStarts(mlir::Value value,
                                                    unsigned dim) override;
  mlir::Value toLocalIndices(mlir::Value indices, mlir::Value value,
                             unsigned dim) override;

  const Layout &layoutOf(mlir::Value value) const {
    return *globals.layouts.at(value);
  }
  /// Returns the size of the rank's shard of the factor.
  Size sizeOf(const Factor &factor) const { return factor.localSize(mesh, at); }
  nn::Expr offsetOf(const Factor &factor);

  mlir::Operation *const op;
  const dist::MeshAttr meshAttr;
  const Mesh &mesh;
  const Coordinates &at;
  mlir::Value replacement;

private:
  const GlobalTensorInfo &globals;
  dist::InheritingBuilder ops;
};

/// Rewrites an op that moves data in terms of the rank's shards. Returns the
/// op's replacement, or null if the op needs none.
mlir::Value localizeTransform(LocalOp &local);

} // namespace distopt

#endif // DISTOPT_PASSES_SHARDING_LOCALOP_H

#ifndef DISTOPT_PASSES_IMPORT_SDY_H
#define DISTOPT_PASSES_IMPORT_SDY_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Reads Shardy's meshes and shardings. Bad ones throw an `Error`.
class SdyReader {
public:
  void addMesh(mlir::Operation *op);

  /// The shardings in a `#sdy.sharding` or a `#sdy.sharding_per_value`. One on
  /// a mesh with no axes says nothing, and is null.
  llvm::SmallVector<dist::ShardingAttr> read(mlir::Attribute attr) const;

private:
  llvm::StringMap<dist::MeshAttr> meshes;
};

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_SDY_H

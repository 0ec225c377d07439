#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_MANUAL_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_MANUAL_H

#include "Sdy.h"

namespace distopt {

/// The axes along which some code is written for one rank. Those of size 1 are
/// left out.
struct ManualAxes {
  /// Of an `sdy.manual_computation`. The mesh is null if it has no ranks.
  static ManualAxes of(mlir::Operation *computation, const SdyReader &sdy);
  /// Of all those around `op`, of which there must be one unless the program
  /// has one rank.
  static ManualAxes around(mlir::Operation *op, const SdyReader &sdy);

  const Mesh &getMesh() const { return mesh.getValue(); }

  /// `dist.to_local` and `dist.from_local`, with the types that follow.
  nn::Expr toLocal(nn::Expr whole, const Sharding &blocks) const;
  nn::Expr fromLocal(nn::Expr block, const Sharding &blocks,
                     const Axes &equal = {}) const;

  dist::MeshAttr mesh;
  Axes axes;
};

void addManualConverters(Converters &converters, const SdyReader &sdy);
void addCollectiveConverters(Converters &converters, const SdyReader &sdy);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_MANUAL_H

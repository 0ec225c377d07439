#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_MANUAL_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_MANUAL_H

#include "Sdy.h"

namespace distopt::stablehlo {

/// The axes along which some code is written for one rank. Axes of size 1 are
/// left out.
struct ManualAxes {
  /// Returns the axes of all manual computations around `op`. There must be
  /// one, unless the program has one rank.
  static mlir::FailureOr<ManualAxes> around(ForeignOp op, const SdyReader &sdy);

  const Mesh &getMesh() const { return mesh.getValue(); }

  /// These build `dist.to_local` and `dist.from_local` with the types that
  /// follow from `sharding`, and refuse `op` if there are no such types.
  mlir::FailureOr<Expr> toLocal(ForeignOp op, Expr global,
                                const Sharding &sharding) const;
  mlir::FailureOr<Expr> fromLocal(ForeignOp op, Expr local,
                                  const Sharding &sharding,
                                  const Axes &equal = {}) const;

  dist::MeshAttr mesh;
  Axes axes;
};

/// Gives the arguments of the op's body their sizes, before it is converted.
mlir::ParseResult enterManualComputation(ForeignOp op, const SdyReader &sdy);

void addManualConverters(Converters &converters, const SdyReader &sdy);
void addCollectiveConverters(Converters &converters, const SdyReader &sdy);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_MANUAL_H

#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SDY_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SDY_H

#include "ForeignOp.h"

namespace distopt {

/// Reads Shardy's meshes and shardings. Bad ones throw an `Error`.
class SdyReader {
public:
  /// On an op's results, and on a function's arguments and results.
  static constexpr llvm::StringLiteral kSharding = "sdy.sharding";

  void addMesh(mlir::Operation *op);

  /// A sharding for each type, from a `#sdy.sharding` or a
  /// `#sdy.sharding_per_value`. One is null where nothing is said: with no
  /// attribute, or on a mesh with no ranks.
  llvm::SmallVector<dist::ShardingAttr> read(mlir::Attribute attr,
                                             mlir::TypeRange types) const;
  /// The values, each with its constraint from there.
  llvm::SmallVector<mlir::Value, 1>
  constrain(mlir::ImplicitLocOpBuilder &builder, mlir::ValueRange values,
            mlir::Attribute attr) const;

private:
  dist::MeshAttr findMesh(llvm::StringRef text,
                          mlir::MLIRContext *context) const;

  llvm::StringMap<dist::MeshAttr> meshes;
};

/// With explicit axes, JAX annotates even the scalars within a reduction. That
/// says nothing, and would hide what the body does.
void dropConstraintsOnElements(mlir::func::FuncOp function);

void addSdyConverters(Converters &converters, const SdyReader &sdy);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SDY_H

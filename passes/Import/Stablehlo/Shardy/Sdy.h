#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_SDY_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_SDY_H

#include "passes/Import/Stablehlo/Foreign/Converters.h"

namespace distopt::stablehlo {

using Shardings = llvm::SmallVector<dist::ShardingAttr>;

/// Reads Shardy's meshes and shardings. Errors are reported at the op `user`.
class SdyReader {
public:
  /// The attribute on an op's results, and on a function's arguments and
  /// results.
  static constexpr llvm::StringLiteral kSharding = "sdy.sharding";

  mlir::LogicalResult addMesh(mlir::Operation *op);

  /// Reads a sharding for each type, from a `#sdy.sharding` or a
  /// `#sdy.sharding_per_value`. A sharding is null where nothing is said: with
  /// no attribute, or on a mesh with no ranks.
  mlir::ParseResult read(mlir::Operation *user, mlir::Attribute attr,
                         mlir::TypeRange types, Shardings &shardings) const;
  /// Replaces each value by a constraint to its sharding in `attr`.
  mlir::ParseResult constrain(mlir::Operation *user, mlir::Attribute attr,
                              mlir::ImplicitLocOpBuilder &builder,
                              llvm::MutableArrayRef<mlir::Value> values) const;

private:
  mlir::ParseResult parseAll(mlir::Operation *user, mlir::Attribute attr,
                             mlir::TypeRange types, Shardings &shardings) const;
  mlir::FailureOr<dist::MeshAttr> findMesh(mlir::Operation *user,
                                           llvm::StringRef text) const;

  llvm::StringMap<dist::MeshAttr> meshes;
  /// Like layers repeat their annotations, so each is parsed once for its
  /// types.
  mutable llvm::DenseMap<std::pair<mlir::Attribute, mlir::Type>, Shardings>
      known;
};

/// With explicit axes, JAX annotates even the scalars within a reduction. Such
/// a constraint says nothing, and would hide what the body does.
void dropConstraintsOnElements(mlir::func::FuncOp function);

void addSdyConverters(Converters &converters, const SdyReader &sdy);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_SHARDY_SDY_H

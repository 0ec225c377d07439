#ifndef DISTOPT_DIALECTS_LINALG_MODELS_H
#define DISTOPT_DIALECTS_LINALG_MODELS_H

#include "distopt/Linalg/Structure.h"

/// The op interfaces that sharding needs, for `linalg` on tensors.
///
/// A `linalg.generic` is what gets sharded, and can always be a kernel of its
/// own. Once its shapes are local it is replaced by a better op, if there is
/// one: a matmul, or a `linalg.map`, which fuses with its neighbours.
namespace distopt::structured {

struct ShardableGeneric
    : ShardableOpInterface::ExternalModel<ShardableGeneric,
                                          mlir::linalg::GenericOp> {
  Rule getRule(mlir::Operation *op) const;
  void localize(mlir::Operation *op, LocalContext &context) const;
};

struct GenericAsContraction
    : ContractionOpInterface::ExternalModel<GenericAsContraction,
                                            mlir::linalg::GenericOp> {
  bool isContraction(mlir::Operation *op) const;
  void narrowOperands(mlir::Operation *op, mlir::Value lhs,
                      mlir::Value rhs) const;
};

} // namespace distopt::structured

#endif // DISTOPT_DIALECTS_LINALG_MODELS_H

#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_CONTRACTIONS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_CONTRACTIONS_H

#include "passes/Import/Stablehlo/Foreign/ForeignOp.h"

namespace distopt::stablehlo {

/// Returns the type in which a dot or a convolution multiplies: the result's,
/// unless that would round an operand. It is as precise as any
/// `precision_config` or `algorithm` can ask for with these types, so neither
/// is read.
mlir::Type productType(ForeignOp op);
mlir::FailureOr<Expr> convolution(ForeignOp op);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_CONTRACTIONS_H

#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_CONTRACTIONS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_CONTRACTIONS_H

#include "ForeignOp.h"

namespace distopt {

/// The type in which a dot or a convolution multiplies: the result's, unless
/// that would round an operand. It is as precise as any `precision_config` or
/// `algorithm` can ask for with these types, so neither is read.
mlir::Type productType(ForeignOp op);
nn::Expr convolution(ForeignOp op);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_CONTRACTIONS_H

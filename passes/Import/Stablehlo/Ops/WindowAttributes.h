#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_WINDOWATTRIBUTES_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_WINDOWATTRIBUTES_H

#include "distopt/NN/Slides.h"
#include "passes/Import/Stablehlo/Foreign/ForeignOp.h"

namespace distopt::stablehlo {

/// Reads how the op's windows, with these taps, slide along `dims` of a tensor.
/// The names are those of the attributes for the dilations and the spacings.
mlir::ParseResult readSlides(ForeignOp op, const Sizes &tensor,
                             const Shape &dims, const Shape &taps,
                             llvm::StringRef dilationsName,
                             llvm::StringRef spacingsName, nn::Slides &slides);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_WINDOWATTRIBUTES_H

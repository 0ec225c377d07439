#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_IMPORTSTABLEHLO_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_IMPORTSTABLEHLO_H

#include "passes/Analysis/NamedSizes.h"

namespace distopt {

/// `import-stablehlo` for arguments of these shapes. Some ops along a dynamic
/// dim, such as a product, can be imported only if its size is a number.
std::unique_ptr<mlir::Pass> createImportStablehloFor(NamedShapes shapes);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_IMPORTSTABLEHLO_H

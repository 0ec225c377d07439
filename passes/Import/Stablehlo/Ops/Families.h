#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_FAMILIES_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_FAMILIES_H

#include "passes/Import/Stablehlo/Foreign/Converters.h"

namespace distopt::stablehlo {

/// Each of these adds the converters of the file that it is named for.
void addBitConverters(Converters &converters);
void addContractionConverters(Converters &converters);
void addControlConverters(Converters &converters);
void addDynamicConverters(Converters &converters);
void addElementaryConverters(Converters &converters);
void addElementwiseConverters(Converters &converters);
void addIndexingConverters(Converters &converters);
void addPoolingConverters(Converters &converters);
void addReductionConverters(Converters &converters);
void addShapeConverters(Converters &converters);
void addSortingConverters(Converters &converters);
void addSpecialConverters(Converters &converters);
void addUnsignedConverters(Converters &converters);

/// Gives the arguments of a `while`'s regions the sizes of its operands, before
/// those regions are converted.
void enterLoop(mlir::Operation *loop);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_FAMILIES_H

#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_TUPLE_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_TUPLE_H

#include "ForeignOp.h"
#include "distopt/NN/Slides.h"

namespace distopt::stablehlo {

using nn::Tuple;

/// Reads one operand for each of a variadic op's results, from the operand
/// `first` on, and converts it to that result's element type.
mlir::ParseResult readTuple(ForeignOp op, size_t first, Tuple &tuple);
/// Reads such a tuple of scalars, as a reduction's initial values are.
mlir::ParseResult readScalars(ForeignOp op, size_t first, Tuple &scalars);

Values valuesOf(const Tuple &tuple);
Tuple broadcast(const Tuple &scalars, const Sizes &shape);
Tuple select(Expr condition, const Tuple &ifTrue, const Tuple &ifFalse);

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_TUPLE_H

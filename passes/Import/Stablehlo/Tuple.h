#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_TUPLE_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_TUPLE_H

#include "ForeignOp.h"

namespace distopt {

/// Tensors of one shape, which a variadic op treats as one tensor of tuples.
using Tuple = llvm::SmallVector<nn::Expr, 2>;

/// One operand for each of the op's results, from `first` on and in that
/// result's element type.
Tuple operandTuple(ForeignOp op, size_t first);
llvm::SmallVector<mlir::Value, 1> valuesOf(const Tuple &tuple);

Tuple broadcast(const Tuple &scalars, const Shape &shape);
Tuple select(nn::Expr condition, const Tuple &ifTrue, const Tuple &ifFalse);
/// `count` elements along `dim`, which lie `step` apart.
Tuple take(const Tuple &x, int64_t dim, int64_t first, int64_t count,
           int64_t step = 1);

/// An associative function, applied at each position.
using Combine = llvm::function_ref<Tuple(const Tuple &, const Tuple &)>;

// These two combine neighbours in a tree. That keeps the elements' order, takes
// linear work, and along a cut dim moves only what lies at the blocks' ends.

/// Combines all elements along `dims`, which ascend and are not empty dims.
Tuple fold(Tuple x, llvm::ArrayRef<int64_t> dims, Combine combine);
/// Combines each element with all before it, or with all after it.
Tuple scan(const Tuple &x, int64_t dim, bool backward, Combine combine);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_TUPLE_H

#ifndef DISTOPT_PASSES_ANALYSIS_TENSOREXPRESSION_H
#define DISTOPT_PASSES_ANALYSIS_TENSOREXPRESSION_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// A tensor's *expression* is the views, elementwise ops and reductions that
/// make it, as far back as they treat the dims in question element by element.
/// These functions ask about an expression, or build it again for a part of a
/// dim, so that a large mask never has to exist as a whole.

/// Whether the elements may differ along `dim`.
bool variesAlong(mlir::Value tensor, int64_t dim);

/// Returns the tensor without `dims`, along which it does not vary.
nn::Expr withoutDims(nn::Expr tensor, llvm::ArrayRef<int64_t> dims);

/// Changes a tensor along one of its dims, to a given size.
using DimChange = llvm::function_ref<nn::Expr(nn::Expr tensor, int64_t dim)>;

/// Returns `change(tensor, dim)`, whose dim has `size` elements. The change is
/// applied to what the expression starts from, or to its first tensors that
/// have fewer than `leastElements`. To take rows of `a[:, None] < b`, only `a`
/// is sliced. It does not pass an op that has an operand without the dim which
/// `isInTheWay`.
nn::Expr
changeAlong(nn::Expr tensor, int64_t dim, Size size, int64_t leastElements,
            DimChange change,
            llvm::function_ref<bool(mlir::Value)> isInTheWay = nullptr);

/// For each operand, the dims that hold any part of the result's `dims`.
/// Returns nothing if the op is not part of an expression along those dims.
std::optional<llvm::SmallVector<llvm::SmallVector<int64_t>>>
operandDimsOf(mlir::Operation *op, llvm::ArrayRef<int64_t> dims);

/// Whether each element of the op's result comes from the operands' elements at
/// the same position. `op` may be null.
bool isPointwise(mlir::Operation *op);

/// The count of elements in the last two dims, which are a mask's queries and
/// keys.
int64_t matrixSizeOf(mlir::Value tensor);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_TENSOREXPRESSION_H

#ifndef DISTOPT_LINALG_STRUCTURE_H
#define DISTOPT_LINALG_STRUCTURE_H

#include "distopt/NN/Expr.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

/// What the maps and the body of a structured op of `linalg` say about that op.
///
/// Iterator types are never read. The maps tell which iterations meet in one
/// element, and a wrong label cannot then change a result.
namespace distopt::structured {

/// Marks a `linalg.generic` whose one `outs` is *blank*, which means that it
/// adds nothing to the result. It is a constant that is never read, or else the
/// identity of the op's reduction. A rule cannot see that for itself, since
/// reshards come between an op and a constant.
constexpr llvm::StringLiteral kBlankOuts = "blank_outs";

using Loops = llvm::SmallVector<int64_t>;

/// The loops that the map uses in any way, ascending.
Loops loopsIn(mlir::AffineMap map);
/// The loop of each dim, for a map that is a projected permutation.
Loops loopsByDim(mlir::AffineMap map);
/// The map whose dims are `loops`, out of `numLoops`.
mlir::AffineMap mapOnto(const Loops &loops, size_t numLoops,
                        mlir::MLIRContext *context);
/// Rewrites `map` for a loop nest that has only `loops`, in that order.
mlir::AffineMap renumbered(mlir::AffineMap map, const Loops &loops);
Shape sizesOf(const Loops &loops, llvm::ArrayRef<int64_t> sizes);

/// The loops of which two iterations may write one element of some output.
Loops sequentialLoops(llvm::ArrayRef<mlir::AffineMap> outputs);
Loops sequentialLoops(mlir::linalg::GenericOp op);

/// Describes a body that reduces: the result is its initial value combined with
/// one term of each iteration, in an order that does not matter.
struct Reducer {
  Reduction reduction;
  mlir::Value term;
};
std::optional<Reducer> matchReducer(mlir::linalg::LinalgOp op, unsigned result);
/// Matches only an op with blank `outs`. No initial value is then counted
/// twice, so each rank's share of the iterations gives a partial value.
std::optional<Reducer> matchBlankReducer(mlir::linalg::GenericOp op);

/// Whether three tensors with these loops make a matmul.
bool formMatmul(const Loops &lhs, const Loops &rhs, const Loops &result);
/// Whether the op has blank `outs`, and sums the products of its two inputs.
bool isContraction(mlir::linalg::GenericOp op);

/// Whether the scalar is a linear function of `elements`, taken together.
bool isLinearIn(mlir::Value scalar, mlir::ValueRange elements);

/// The view of `tensor` that has one element for each iteration of a nest that
/// reads it through `map`, a projected permutation.
nn::Expr spread(nn::Expr tensor, mlir::AffineMap map, const Shape &sizes);

/// A `linalg.generic` whose body has its arguments and no ops yet. `maps` are
/// those of the inputs, and then those of the outputs.
mlir::linalg::GenericOp createGeneric(mlir::ImplicitLocOpBuilder &builder,
                                      mlir::ValueRange inputs,
                                      mlir::ValueRange outputs,
                                      llvm::ArrayRef<mlir::AffineMap> maps);

/// Whether kernels can compute this op of `arith` or `math` on its types.
bool isKernelScalarOp(mlir::Operation *op);

} // namespace distopt::structured

#endif // DISTOPT_LINALG_STRUCTURE_H

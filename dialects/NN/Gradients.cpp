// The gradient of each op, as a vector-Jacobian product. In the formulas, `x`
// and `y` are the first two operands, `g` is the result's gradient, and
// `operand` is the number of the operand whose gradient is wanted. Where a
// function has a corner, the gradient is the one that PyTorch gives.

#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Expr.h"

#include <numbers>

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {
namespace {

/// An op's first two operands, its result, and the result's gradient.
struct Terms {
  Terms(Operation *op, ImplicitLocOpBuilder &builder, Value gradient)
      : x(builder, op->getOperand(0)),
        y(builder, op->getOperand(op->getNumOperands() > 1 ? 1 : 0)),
        result(builder, op->getResult(0)), g(builder, gradient) {}

  Expr x, y, result, g;
};

} // namespace

/// Defines the gradient of `Op` by a body that sees the `Terms` by name, along
/// with `op`, `builder` and `operand`.
#define GRADIENT(Op)                                                           \
  static Value gradientOf(Op op, ImplicitLocOpBuilder &builder,                \
                          unsigned operand, Expr x, Expr y, Expr result,       \
                          Expr g);                                             \
  Value Op::buildGradient(ImplicitLocOpBuilder &builder, unsigned operand,     \
                          Value gradient) {                                    \
    auto [x, y, result, g] = Terms(*this, builder, gradient);                  \
    return gradientOf(*this, builder, operand, x, y, result, g);               \
  }                                                                            \
  static Value gradientOf(                                                     \
      [[maybe_unused]] Op op, [[maybe_unused]] ImplicitLocOpBuilder &builder,  \
      [[maybe_unused]] unsigned operand, [[maybe_unused]] Expr x,              \
      [[maybe_unused]] Expr y, [[maybe_unused]] Expr result,                   \
      [[maybe_unused]] Expr g)

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

GRADIENT(NegOp) { return -g; }
GRADIENT(FloorOp) { return g.like(0); }
GRADIENT(ExpOp) { return g * result; }
GRADIENT(LogOp) { return g / x; }
GRADIENT(Expm1Op) { return g * x.apply<ExpOp>(); }
GRADIENT(Log1pOp) { return g / (1 + x); }
GRADIENT(SqrtOp) { return g / (2 * result); }
GRADIENT(RsqrtOp) { return g * (-0.5 * result * result * result); }
GRADIENT(SinOp) { return g * x.apply<CosOp>(); }
GRADIENT(CosOp) { return g * -x.apply<SinOp>(); }
GRADIENT(TanhOp) { return g * (1 - result * result); }
GRADIENT(SigmoidOp) { return g * (result * (1 - result)); }
GRADIENT(ConvertOp) { return g.convert(x.elementType()); }
GRADIENT(ConvertPiecesOp) { return g.convert(x.elementType()); }
GRADIENT(AddOp) { return g; }
GRADIENT(SubOp) { return operand == 0 ? g : -g; }
GRADIENT(MulOp) { return g * (operand == 0 ? y : x); }
GRADIENT(DivOp) { return operand == 0 ? g / y : g * -(result / y); }
GRADIENT(RemOp) { return operand == 0 ? g : g * ((result - x) / y); }
GRADIENT(Atan2Op) { return g * ((operand == 0 ? y : -x) / (x * x + y * y)); }

static Expr slopeOfErf(Expr x) {
  return 2 * std::numbers::inv_sqrtpi * (-(x * x)).apply<ExpOp>();
}

GRADIENT(ErfOp) { return g * slopeOfErf(x); }
GRADIENT(ErfcOp) { return g * -slopeOfErf(x); }

GRADIENT(AbsOp) {
  Expr ifNotPositive = (-g).onlyWhere(x.compare(Comparison::lt, 0));
  return x.compare(Comparison::gt, 0).select(g, ifNotPositive);
}

GRADIENT(PowOp) {
  if (operand == 0)
    return g * (y * x.apply<PowOp>(Value(y - 1)))
                   .onlyWhere(y.compare(Comparison::ne, 0));
  Expr isDefined = x.compare(Comparison::ne, 0)
                       .apply<OrOp>(Value(y.compare(Comparison::lt, 0)));
  return g * (result * x.apply<LogOp>()).onlyWhere(isDefined);
}

/// The gradient of `own`, which `loses` to `other` or shares a tie with it.
static Value extremeGradient(Expr own, Expr other, Comparison loses, Expr g) {
  Expr share = own.compare(Comparison::eq, other).select(g * 0.5, g);
  return own.compare(loses, other).select(g.like(0), share);
}

GRADIENT(MaxOp) {
  return extremeGradient(operand == 0 ? x : y, operand == 0 ? y : x,
                         Comparison::lt, g);
}

GRADIENT(MinOp) {
  return extremeGradient(operand == 0 ? x : y, operand == 0 ? y : x,
                         Comparison::gt, g);
}

GRADIENT(SelectOp) {
  return operand == 1 ? x.select(g, g.like(0)) : x.select(g.like(0), g);
}

//===----------------------------------------------------------------------===//
// Shape ops
//===----------------------------------------------------------------------===//

GRADIENT(WithShapeOp) { return g; }
GRADIENT(ReshapeOp) { return g.reshape(x.shape()); }
GRADIENT(BroadcastOp) { return g.sum(otherDims(g.rank(), op.getDims())); }
GRADIENT(PadOp) { return g.slice(x.shape(), op.getStarts(), op.getSteps()); }

GRADIENT(TransposeOp) {
  Shape inverse(x.rank());
  for (auto [dim, source] : llvm::enumerate(op.getPermutation()))
    inverse[source] = dim;
  return g.transpose(inverse);
}

GRADIENT(SliceOp) {
  return PadOp::create(builder, x.type(), g, op.getStarts(), op.getSteps(),
                       scalarAttr(x.elementType(), 0));
}

GRADIENT(DynamicSliceOp) {
  return UpdateSliceOp::create(builder, x.like(0), g, op.getStarts());
}

GRADIENT(UpdateSliceOp) {
  if (operand == 0)
    return UpdateSliceOp::create(builder, g, y.like(0), op.getStarts());
  return DynamicSliceOp::create(builder, y.type(), g, op.getStarts());
}

GRADIENT(ConcatOp) {
  Sizes starts(g.rank(), 0);
  for (Value earlier : op.getInputs().take_front(operand))
    starts[op.getDim()] += shapeOf(earlier)[op.getDim()];
  return g.slice(shapeOf(op.getOperand(operand)), starts, Shape(g.rank(), 1));
}

//===----------------------------------------------------------------------===//
// Contractions
//===----------------------------------------------------------------------===//

GRADIENT(MatmulOp) {
  EinsumSpec spec(op.getSpec());
  g = g.convert(x.elementType());
  if (operand == 0)
    return g.matmul(EinsumSpec::join(spec.result, spec.rhs, spec.lhs), y);
  return x.matmul(EinsumSpec::join(spec.lhs, spec.result, spec.rhs), g);
}

GRADIENT(ReduceOp) {
  ArrayRef<int64_t> dims = op.getDims();
  if (op.getReduction() == Reduction::Sum)
    return g.repeat(x.shape(), dims);
  Expr wins = x.compare(Comparison::eq, result.repeat(x.shape(), dims));
  Expr winners = wins.convert(x.elementType()).sum(dims);
  return (g / winners).repeat(x.shape(), dims).onlyWhere(wins);
}

GRADIENT(CumsumOp) {
  int64_t dim = op.getDim();
  return g.reverse(dim).apply<CumsumOp>(op.getDim()).reverse(dim);
}

GRADIENT(GatherOp) {
  // Picking one element from each row, as a cross entropy does, has a gradient
  // that is elementwise, and so fuses with what follows.
  EinsumSpec spec(op.getSpec());
  int64_t dim = spec.lhs.find('*');
  std::string rows = spec.lhs.str().erase(dim, 1);
  if (rows != spec.rhs || rows != spec.result)
    return ScatterAddOp::create(builder, x.type(), op.getSpec(), g,
                                op.getIndices());
  Expr picked = Expr::iota(builder, x.shape(), dim)
                    .compare(Comparison::eq, y.repeat(x.shape(), dim));
  return g.repeat(x.shape(), dim).onlyWhere(picked);
}

GRADIENT(ScatterAddOp) {
  return GatherOp::create(builder, x.type(), op.getSpec(), g, op.getIndices());
}

//===----------------------------------------------------------------------===//
// Composites
//===----------------------------------------------------------------------===//

GRADIENT(StopGradientOp) { return {}; }

GRADIENT(SiluOp) {
  Expr sigmoid = x.apply<SigmoidOp>();
  return g * (sigmoid * (1 + x * (1 - sigmoid)));
}

GRADIENT(SoftmaxOp) {
  int64_t dim = op.getDim();
  return result * (g - (g * result).sum(dim).repeat(x.shape(), dim));
}

GRADIENT(LogSumExpOp) {
  int64_t dim = op.getDim();
  return g.repeat(x.shape(), dim) *
         (x - result.repeat(x.shape(), dim)).apply<ExpOp>();
}

GRADIENT(EmbeddingOp) {
  Expr ids = y;
  if (IntegerAttr padding = op.getPaddingAttr())
    ids = ids.compare(Comparison::eq, Expr::splat(builder, y.type(), padding))
              .select(ids.like(-1), ids);
  std::string letters = EinsumSpec::leadingLetters(ids.rank());
  return ScatterAddOp::create(builder, x.type(),
                              EinsumSpec::join("*h", letters, letters + "h"), g,
                              Value(ids));
}

} // namespace distopt::nn

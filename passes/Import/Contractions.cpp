#include "ForeignOp.h"
#include "distopt/Exec/Scalars.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

/// The result has the batch dims, then the lhs's other dims, then the rhs's.
static Value dotGeneral(ForeignOp op) {
  Type element = op.type().getElementType();
  Expr lhs = op.operand(0).convert(element),
       rhs = op.operand(1).convert(element);
  std::string left, right, result;
  for (int64_t dim = 0; dim < lhs.rank(); ++dim)
    left += static_cast<char>('a' + dim);
  for (int64_t dim = 0; dim < rhs.rank(); ++dim)
    right += static_cast<char>('A' + dim);
  for (StringRef kind : {"batching", "contracting"}) {
    auto dimsOf = [&](const char *side, Expr operand) {
      return op.dims("dot_dimension_numbers",
                     concat(side, kind.str(), "_dimensions"), operand.rank());
    };
    for (auto [own, other] :
         llvm::zip(dimsOf("lhs_", lhs), dimsOf("rhs_", rhs))) {
      right[other] = left[own];
      if (kind == "batching")
        result += left[own];
    }
  }
  for (char letter : left + right)
    if (StringRef(left).contains(letter) != StringRef(right).contains(letter))
      result += letter;
  return MatmulOp::create(op.builder, op.type(),
                          concat(left, ",", right, "->", result), lhs, rhs);
}

static std::optional<Reduction> reductionOf(ForeignOp op) {
  bool ofBools = op.operand(0).elementType().isInteger(1);
  std::string body = op.body();
  auto is = [&](const char *name) {
    return body == concat(name, "(0,1) return(2)") ||
           body == concat(name, "(1,0) return(2)");
  };
  if (is("maximum") || (ofBools && (is("or") || is("add"))))
    return Reduction::Max;
  if (is("minimum") || (ofBools && is("and")))
    return Reduction::Min;
  return is("add") ? std::optional(Reduction::Sum) : std::nullopt;
}

static bool isConstant(Value value, TypedAttr expected) {
  SplatElementsAttr known;
  return matchPattern(value, m_Constant(&known)) &&
         known.getSplatValue<Attribute>() == expected;
}

static Expr startingFrom(Expr initial, Reduction reduction, Expr total) {
  if (isConstant(initial, exec::identityOf(reduction, total.elementType())))
    return total;
  Value start = initial.broadcast(total.shape());
  if (reduction == Reduction::Sum)
    return total.apply<AddOp>(start);
  return reduction == Reduction::Max ? total.apply<MaxOp>(start)
                                     : total.apply<MinOp>(start);
}

/// Whether the op reduces values with their positions, as `jnp.argmax` does if
/// the better value is `GT`, and `jnp.argmin` if it is `LT`.
static bool findsPosition(ForeignOp op, const Shape &dims, const char *better,
                          Reduction reduction) {
  if (op.op->getNumOperands() != 4 ||
      op.body() !=
          concat(better,
                 "(0,2) NE(0,0) or(4,5) EQ(0,2) LT(1,3) and(7,8) or(6,9) "
                 "select(6,0,2) select(10,1,3) return(11,12)"))
    return false;
  Value positions = op.operand(1);
  if (auto convert = positions.getDefiningOp<ConvertOp>())
    positions = convert.getInput();
  auto iota = positions.getDefiningOp<IotaOp>();
  return iota && dims == Shape(1, iota.getDim()) &&
         isConstant(op.operand(2),
                    exec::identityOf(reduction, op.operand(0).elementType())) &&
         isConstant(op.operand(3),
                    exec::scalarAttr(op.operand(1).elementType(), 0));
}

static SmallVector<Value, 1> reduce(ForeignOp op) {
  Expr x = op.operand(0);
  Shape dims = op.dims("dimensions", x.rank());
  std::ranges::sort(dims);
  if (std::optional<Reduction> reduction = reductionOf(op))
    return {
        startingFrom(op.operand(1), *reduction, x.reduce(*reduction, dims))};

  bool isLargest = findsPosition(op, dims, "GT", Reduction::Max);
  if (!isLargest && !findsPosition(op, dims, "LT", Reduction::Min))
    throw Error("is supported only as a sum, a maximum, a minimum, or the "
                "position of one");
  Expr key = x;
  if (!isLargest)
    key = isa<FloatType>(x.elementType()) ? -x : x.apply<NotOp>();
  Expr position = x.with(ArgmaxOp::create(
      op.builder, op.type().clone(op.builder.getI64Type()), key, dims[0]));
  return {x.reduce(isLargest ? Reduction::Max : Reduction::Min, dims),
          position.convert(op.type(1).getElementType())};
}

/// A running sum is a window as long as its dim, padded on one side.
static Expr reduceWindow(ForeignOp op) {
  Expr x = op.operand(0);
  Shape ones(x.rank(), 1), sizes = x.shape();
  bool isPlainSum =
      reductionOf(op) == Reduction::Sum &&
      llvm::all_of(
          std::array{"window_strides", "base_dilations", "window_dilations"},
          [&](const char *name) {
            return op.integers(name, x.rank(), 1) == ones;
          });
  for (int64_t dim = 0; isPlainSum && dim < x.rank(); ++dim) {
    for (bool backward : {false, true}) {
      Shape window = ones, padding(2 * x.rank(), 0);
      window[dim] = sizes[dim];
      padding[2 * dim + (backward ? 1 : 0)] = sizes[dim] - 1;
      if (op.integers("window_dimensions", x.rank()) != window ||
          op.integers("padding", 2 * x.rank(), 0) != padding ||
          !isConstant(op.operand(1), exec::scalarAttr(x.elementType(), 0)))
        continue;
      Expr sums = (backward ? x.reverse(dim) : x)
                      .apply<CumsumOp>(static_cast<uint64_t>(dim));
      return backward ? sums.reverse(dim) : sums;
    }
  }
  throw Error("is supported only as a cumulative sum");
}

void addContractionConverters(Converters &converters) {
  addConverter(converters, "dot_general", dotGeneral);
  addConverter(converters, "reduce_window", reduceWindow);
  converters["stablehlo.reduce"] = reduce;
}

} // namespace distopt

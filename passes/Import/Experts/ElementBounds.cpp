#include "ElementBounds.h"

#include "passes/Analysis/TensorExpression.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

#include "distopt/Support/Limits.h"

using namespace mlir;
using distopt::dist::numElementsOf;
using distopt::dist::shapeOf;

namespace distopt {

constexpr Bounds kTruth{0, 1};

static bool isConstant(Bounds number) {
  return number.slope == 0 && number.least == number.most;
}

static Bounds negated(Bounds number) {
  return {-number.most, -number.least, -number.slope};
}

static Bounds spanning(std::initializer_list<double> numbers) {
  if (llvm::any_of(numbers,
                   [](double number) { return !std::isfinite(number); }))
    return {};
  return {std::ranges::min(numbers), std::ranges::max(numbers)};
}

Bounds ElementBounds::flattened(Bounds number) const {
  Bounds moved = spanning({number.slope * first, number.slope * last});
  return {number.least + moved.least, number.most + moved.most};
}

Bounds ElementBounds::sum(Bounds left, Bounds right) const {
  Bounds total{left.least + right.least, left.most + right.most,
               left.slope + right.slope};
  return first == last ? flattened(total) : total;
}

Bounds ElementBounds::product(Bounds left, Bounds right) const {
  if (isConstant(left))
    std::swap(left, right);
  if (!isConstant(right)) {
    left = flattened(left);
    right = flattened(right);
  }
  Bounds all = spanning({left.least * right.least, left.least * right.most,
                         left.most * right.least, left.most * right.most});
  all.slope = left.slope * right.least;
  return all;
}

/// A whole quotient is rounded towards zero.
Bounds ElementBounds::quotient(Bounds left, Bounds right, bool isWhole) const {
  if (!isConstant(right) || right.least <= 0)
    return {};
  double divisor = right.least;
  if (!isWhole || std::fmod(left.slope, divisor) != 0 ||
      flattened(left).least < 0)
    left = flattened(left);
  auto divide = [&](double number) {
    if (!isWhole)
      return number / divisor;
    return left.slope == 0 ? std::trunc(number / divisor)
                           : std::floor(number / divisor);
  };
  return {divide(left.least), divide(left.most), left.slope / divisor};
}

Bounds ElementBounds::remainder(Bounds left, Bounds right) const {
  if (!isConstant(right) || right.least <= 0 || flattened(left).least < 0)
    return {};
  Bounds whole = quotient(left, right, /*isWhole=*/true);
  return whole.least == whole.most ? sum(left, negated(product(whole, right)))
                                   : Bounds{0, right.least - 1};
}

Bounds ElementBounds::either(Bounds left, Bounds right) const {
  if (left.slope != right.slope) {
    left = flattened(left);
    right = flattened(right);
  }
  return {std::min(left.least, right.least), std::max(left.most, right.most),
          left.slope};
}

Bounds ElementBounds::compare(nn::Comparison comparison, Bounds left,
                              Bounds right) const {
  using enum nn::Comparison;
  Bounds gap = flattened(sum(left, negated(right)));
  bool mayBeLess = gap.least < 0, mayBeMore = gap.most > 0,
       mayBeEqual = gap.least <= 0 && gap.most >= 0;
  bool ifLess = comparison == lt || comparison == le || comparison == ne,
       ifMore = comparison == gt || comparison == ge || comparison == ne,
       ifEqual = comparison == eq || comparison == le || comparison == ge;
  auto mayGive = [&](bool answer) {
    return (mayBeLess && ifLess == answer) || (mayBeMore && ifMore == answer) ||
           (mayBeEqual && ifEqual == answer);
  };
  return {mayGive(false) ? 0.0 : 1.0, mayGive(true) ? 1.0 : 0.0};
}

/// An integer that may overflow, and a float that may not be finite, are
/// unknown.
Bounds ElementBounds::inType(Bounds number, Type element) const {
  Bounds flat = flattened(number);
  if (auto type = dyn_cast<FloatType>(element)) {
    auto rounded = [&](double exact) {
      return FloatAttr::get(type, exact).getValueAsDouble();
    };
    return spanning({rounded(flat.least), rounded(flat.most)});
  }
  double limit =
      std::ldexp(1, static_cast<int>(element.getIntOrFloatBitWidth()) - 1);
  Bounds all = element.isInteger(1) ? kTruth : Bounds{-limit, limit - 1};
  return flat.least >= all.least && flat.most <= all.most ? number : all;
}

double upperBoundOf(Size size) {
  constexpr int64_t kMostElements = 1 << 30;
  if (!size.isStatic())
    assumeAtMost(size, kMostElements);
  return static_cast<double>(size.isStatic() ? size.value() : kMostElements);
}

Bounds ElementBounds::indexAlong(Bounds position, const Sizes &shape,
                                 int64_t dim) const {
  if (!Sizes(ArrayRef(shape).drop_front(std::max<int64_t>(dim, 1))).isStatic())
    return {0, upperBoundOf(shape[dim]) - 1};
  double stride =
      upperBoundOf(distopt::product(ArrayRef(shape).drop_front(dim + 1)));
  Bounds major = quotient(position, Bounds::of(stride), /*isWhole=*/true);
  return dim == 0 ? major
                  : remainder(major, Bounds::of(upperBoundOf(shape[dim])));
}

Bounds ElementBounds::ofPointwise(Operation *op,
                                  ArrayRef<Bounds> operands) const {
  Bounds x = operands.front(), y = operands.back();
  Type type = getElementTypeOrSelf(op->getResult(0));
  bool isWhole = type.isInteger();
  auto extreme = [&](Bounds low, Bounds high) {
    if (compare(nn::Comparison::le, low, high).least == 1)
      return high;
    if (compare(nn::Comparison::ge, low, high).least == 1)
      return low;
    low = flattened(low);
    high = flattened(high);
    return Bounds{std::max(low.least, high.least),
                  std::max(low.most, high.most)};
  };
  auto logical = [&](Bounds answer) {
    return type.isInteger(1) ? answer : Bounds();
  };
  if (isa<nn::SelectOp>(op))
    return isConstant(x) ? operands[x.least == 1 ? 1 : 2]
                         : either(operands[1], y);
  // An unknown float may be NaN.
  if (llvm::is_contained(operands, Bounds()))
    return {};
  return TypeSwitch<Operation *, Bounds>(op)
      .Case([&](nn::AddOp) { return sum(x, y); })
      .Case([&](nn::SubOp) { return sum(x, negated(y)); })
      .Case([&](nn::NegOp) { return negated(x); })
      .Case([&](nn::MulOp) { return product(x, y); })
      .Case([&](nn::DivOp) { return quotient(x, y, isWhole); })
      .Case([&](nn::RemOp) { return isWhole ? remainder(x, y) : Bounds(); })
      .Case([&](nn::MaxOp) { return extreme(x, y); })
      .Case([&](nn::MinOp) { return negated(extreme(negated(x), negated(y))); })
      .Case([&](nn::OrOp) { return logical(extreme(x, y)); })
      .Case([&](nn::AndOp) { return logical(product(x, y)); })
      .Case([&](nn::NotOp) { return logical(sum(Bounds::of(1), negated(x))); })
      .Case([&](nn::CompareOp typed) {
        return compare(typed.getComparison(), x, y);
      })
      .Case([&](nn::ConvertOp) {
        if (type.isInteger(1))
          return compare(nn::Comparison::ne, x, Bounds::of(0));
        return isWhole
                   ? Bounds{std::trunc(x.least), std::trunc(x.most), x.slope}
                   : x;
      })
      .Default(Bounds());
}

/// The slope is that of the first step, and the bounds take up the rest.
Bounds ElementBounds::ofTable(DenseIntElementsAttr table,
                              Bounds position) const {
  if (Bounds flat = flattened(position);
      table.getElementType().isInteger(1) || flat.least < 0 ||
      flat.most >= static_cast<double>(table.size()))
    return {};
  auto elementAt = [values = table.value_begin<APInt>()](double place) {
    return (*(values + static_cast<ptrdiff_t>(place))).signedRoundToDouble();
  };
  auto steps = static_cast<int64_t>(position.slope == 0 ? 0 : last - first);
  double start = position.least + position.slope * first;
  Bounds found{
      HUGE_VAL, -HUGE_VAL,
      steps == 0 ? 0 : elementAt(start + position.slope) - elementAt(start)};
  for (double step : llvm::seq(steps + 1))
    for (double offset :
         llvm::seq(static_cast<int64_t>(position.most - position.least) + 1)) {
      double rest = elementAt(start + position.slope * step + offset) -
                    found.slope * (first + step);
      found.least = std::min(found.least, rest);
      found.most = std::max(found.most, rest);
    }
  return found;
}

Bounds ElementBounds::evaluate(Operation *op, Bounds position, bool isAsked) {
  Value result = op->getResult(0);
  Sizes shape = shapeOf(result);
  if (auto constant = dyn_cast<nn::ConstantOp>(op);
      constant && constant.getValue().isSplat()) {
    auto value = constant.getValue().getSplatValue<Attribute>();
    if (auto number = dyn_cast<FloatAttr>(value))
      return Bounds::of(number.getValueAsDouble());
    APInt bits = cast<IntegerAttr>(value).getValue();
    return Bounds::of(bits.roundToDouble(/*isSigned=*/bits.getBitWidth() > 1));
  }
  if (DenseIntElementsAttr table; matchPattern(result, m_Constant(&table)))
    return ofTable(table, position);
  if (auto iota = dyn_cast<nn::IotaOp>(op))
    return indexAlong(position, shape, iota.getDim());
  if (isPointwise(op))
    return ofPointwise(
        op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
          return evaluate(operand, position, isAsked);
        }));
  if (op->getNumOperands() == 0)
    return {};

  Value input = op->getOperand(0);
  auto slice = dyn_cast<nn::SliceOp>(op);
  bool keepsOrder = slice ? llvm::all_of(slice.getSteps(),
                                         [](int64_t step) { return step > 0; })
                          : isa<nn::ReshapeOp, nn::BroadcastOp, nn::ReduceOp,
                                dist::ConstraintOp>(op);
  if (keepsOrder && numElementsOf(input) == numElementsOf(result))
    return evaluate(input, position, isAsked);
  auto below = [](Size size) { return Bounds{0, upperBoundOf(size) - 1}; };
  return TypeSwitch<Operation *, Bounds>(op)
      .Case([&](nn::BroadcastOp typed) {
        Bounds own = Bounds::of(0);
        for (int64_t dim : typed.getDims()) {
          if (!shape[dim].isStatic() && own != Bounds::of(0))
            return ofAll(input);
          own = sum(product(own, Bounds::of(upperBoundOf(shape[dim]))),
                    indexAlong(position, shape, dim));
        }
        return evaluate(input, own, /*isAsked=*/false);
      })
      .Case<nn::SliceOp, nn::TransposeOp>([&](auto) { return ofAll(input); })
      .Case([&](nn::GatherOp) { return either(ofAll(input), Bounds::of(0)); })
      .Case([&](nn::ArgsortOp typed) { return below(shape[typed.getDim()]); })
      .Case([&](nn::ArgmaxOp typed) {
        return below(shapeOf(input)[typed.getDim()]);
      })
      .Case([&](nn::ReduceOp typed) {
        return typed.getReduction() == Reduction::Sum ? Bounds() : ofAll(input);
      })
      .Case([&](nn::ConcatOp) {
        Bounds all = ofAll(input);
        for (Value other : op->getOperands().drop_front())
          all = either(all, ofAll(other));
        return all;
      })
      .Default(Bounds());
}

Bounds ElementBounds::evaluate(Value tensor, Bounds position, bool isAsked) {
  if (auto given = assumed.find(tensor); isAsked && given != assumed.end())
    return given->second;
  std::tuple key(tensor.getAsOpaquePointer(), position, isAsked);
  if (auto found = known.find(key); found != known.end())
    return found->second;
  Operation *op = tensor.getDefiningOp();
  return known[key] =
             inType(op && op->getNumResults() == 1 && numElementsOf(tensor) != 0
                        ? evaluate(op, position, isAsked)
                        : Bounds(),
                    getElementTypeOrSelf(tensor));
}

Bounds ElementBounds::at(Value tensor, Bounds position) {
  return evaluate(tensor, position, /*isAsked=*/true);
}

Bounds ElementBounds::ofAll(Value tensor) {
  constexpr auto kMostPositions = static_cast<double>(limits::kTensorElements);
  return evaluate(tensor,
                  {0, numElementsOf(tensor).isStatic()
                          ? upperBoundOf(numElementsOf(tensor)) - 1
                          : kMostPositions},
                  /*isAsked=*/false);
}

} // namespace distopt

// Value range analysis by interval arithmetic. The input is a tensor and a box
// of its indices. The box is mapped back through views and elementwise ops as
// far as iotas and constants, and the bounds are computed on the way forward
// again. Any other op may have any value of its type.
//
// For example, on the box of rows [256, 384) and columns [384, 512):
//
//   %rows = nn.iota along 0                          // [256, 383]
//   %columns = nn.iota along 1                       // [384, 511]
//   %mask = nn.compare ge %rows, %columns            // [0, 0]
//   %masked = nn.select %mask, %scores, %minus_inf   // [-inf, -inf]
//   %weights = nn.exp %masked                        // [0, 0]

#include "Bounds.h"

#include "passes/Analysis/OpRules.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using distopt::nn::Comparison;

namespace distopt {
namespace {

constexpr Bounds kFalse{0, 0}, kTrue{1, 1}, kEither{0, 1};

Bounds hull(Bounds a, Bounds b) {
  return {std::min(a.least, b.least), std::max(a.most, b.most)};
}

Bounds negated(Bounds a) { return {-a.most, -a.least}; }
Bounds opposite(Bounds truth) { return {1 - truth.most, 1 - truth.least}; }

Bounds sum(Bounds a, Bounds b) {
  if (a.is(-HUGE_VAL) || b.is(-HUGE_VAL))
    return {-HUGE_VAL, -HUGE_VAL};
  Bounds total{a.least + b.least, a.most + b.most};
  return std::isnan(total.least) || std::isnan(total.most) ? Bounds() : total;
}

Bounds product(Bounds a, Bounds b) {
  auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  auto [least, most] =
      std::minmax({times(a.least, b.least), times(a.least, b.most),
                   times(a.most, b.least), times(a.most, b.most)});
  return {least, most};
}

Bounds quotient(Bounds a, Bounds b) {
  if (b.least <= 0 && b.most >= 0)
    return product(a, Bounds());
  std::array corners{a.least / b.least, a.least / b.most, a.most / b.least,
                     a.most / b.most};
  if (llvm::any_of(corners, [](double x) { return std::isnan(x); }))
    return {};
  auto [least, most] = std::ranges::minmax(corners);
  return {least, most};
}

/// Widens the bounds of a function such as exp, which kernels only approximate.
Bounds roughly(Bounds a) {
  constexpr double kError = 1e-5;
  return product(a, {1 - kError, 1 + kError});
}

/// Returns bounds that hold whether a kernel rounds the value to its type or
/// keeps it wider.
Bounds roundedOutward(Bounds a, FloatType type) {
  auto rounded = [&](double value, llvm::RoundingMode way) {
    APFloat number(value);
    bool isInexact = false;
    bool overflows =
        (number.convert(type.getFloatSemantics(), way, &isInexact) &
         APFloat::opOverflow) != 0;
    return overflows ? value : number.convertToDouble();
  };
  return {rounded(a.least, llvm::RoundingMode::TowardNegative),
          rounded(a.most, llvm::RoundingMode::TowardPositive)};
}

Bounds isLess(Bounds a, Bounds b) {
  if (a.most < b.least)
    return kTrue;
  return a.least >= b.most ? kFalse : kEither;
}

Bounds compared(Comparison comparison, Bounds a, Bounds b) {
  Bounds less = isLess(a, b), greater = isLess(b, a);
  Bounds unequal{std::max(less.least, greater.least),
                 std::max(less.most, greater.most)};
  switch (comparison) {
  case Comparison::lt:
    return less;
  case Comparison::gt:
    return greater;
  case Comparison::le:
    return opposite(greater);
  case Comparison::ge:
    return opposite(less);
  case Comparison::ne:
    return unequal;
  case Comparison::eq:
    break;
  }
  return opposite(unequal);
}

Bounds rangeOf(Type element) {
  auto integer = dyn_cast<IntegerType>(element);
  if (!integer)
    return {};
  double half = std::ldexp(1, static_cast<int>(integer.getWidth()) - 1);
  return integer.getWidth() == 1 ? kEither : Bounds{-half, half - 1};
}

/// `of` gives the bounds of an operand, by its number.
Bounds ofElementwise(Operation *op, function_ref<Bounds(unsigned)> of) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  bool isFloat = isa<FloatType>(type), isBool = type.isInteger(1);
  auto ascending = [&](double (*function)(double)) {
    return Bounds{function(of(0).least), function(of(0).most)};
  };
  Bounds least{std::min(of(0).least, of(op->getNumOperands() - 1).least),
               std::min(of(0).most, of(op->getNumOperands() - 1).most)};
  Bounds most{std::max(of(0).least, of(op->getNumOperands() - 1).least),
              std::max(of(0).most, of(op->getNumOperands() - 1).most)};
  return TypeSwitch<Operation *, Bounds>(op)
      .Case([&](nn::AddOp) { return sum(of(0), of(1)); })
      .Case([&](nn::SubOp) { return sum(of(0), negated(of(1))); })
      .Case([&](nn::NegOp) { return negated(of(0)); })
      .Case([&](nn::MulOp) { return product(of(0), of(1)); })
      .Case([&](nn::DivOp) {
        return isFloat ? quotient(of(0), of(1)) : Bounds();
      })
      .Case([&](nn::ExpOp) { return roughly(ascending(std::exp)); })
      .Case([&](nn::TanhOp) { return roughly(ascending(std::tanh)); })
      .Case([&](nn::SqrtOp) {
        return of(0).least >= 0 ? ascending(std::sqrt) : Bounds();
      })
      .Case([&](nn::MinOp) { return least; })
      .Case([&](nn::MaxOp) { return most; })
      .Case([&](nn::AndOp) { return isBool ? least : Bounds(); })
      .Case([&](nn::OrOp) { return isBool ? most : Bounds(); })
      .Case([&](nn::NotOp) { return isBool ? opposite(of(0)) : Bounds(); })
      .Case([&](nn::CompareOp compare) {
        // Among floats only masks are analysed, and a mask is compared with
        // zero.
        bool isExact =
            !isa<FloatType>(getElementTypeOrSelf(compare.getLhs())) ||
            of(0).is(0) || of(1).is(0);
        return isExact ? compared(compare.getComparison(), of(0), of(1))
                       : kEither;
      })
      .Case([&](nn::SelectOp) {
        return of(0).is(1) ? of(1) : of(0).is(0) ? of(2) : hull(of(1), of(2));
      })
      .Case<nn::ConvertOp, nn::ConvertPiecesOp>([&](auto) {
        if (isBool)
          return compared(Comparison::ne, of(0), kFalse);
        return isFloat ? of(0) : ascending(std::trunc);
      })
      .Default(Bounds());
}

/// A box of the view's operand that holds the elements of `box`.
Box boxInOperand(Operation *view, const Box &box) {
  const Rule &rule = ruleOf(view);
  Box mapped;
  for (auto [factors, size] :
       llvm::zip(rule.operands[0], dist::shapeOf(view->getOperand(0)))) {
    auto same = llvm::find(rule.results[0], factors);
    mapped.push_back(same == rule.results[0].end()
                         ? Interval{0, size}
                         : box[same - rule.results[0].begin()]);
  }
  return mapped;
}

} // namespace

void BoundsAnalysis::assume(DenseMap<Value, Bounds> given) {
  assumed = std::move(given);
  known.clear();
}

Bounds BoundsAnalysis::of(Value tensor, const Box &box) {
  constexpr int kMostDepth = 48;
  if (auto given = assumed.find(tensor); given != assumed.end())
    return given->second;
  Bounds range = rangeOf(getElementTypeOrSelf(tensor));
  if (!tensor.getDefiningOp() || depth == kMostDepth)
    return range;
  auto [entry, isNew] = known.try_emplace({tensor.getAsOpaquePointer(), box});
  if (isNew) {
    llvm::SaveAndRestore deeper(depth, depth + 1);
    Bounds found = ofResult(tensor.getDefiningOp(), box);
    // Integers wrap around, and a double holds only the smaller ones.
    constexpr double kExact = 0x1p53;
    if (auto real = dyn_cast<FloatType>(getElementTypeOrSelf(tensor)))
      entry->second = roundedOutward(found, real);
    else if (found.least >= std::max(range.least, -kExact) &&
             found.most <= std::min(range.most, kExact))
      entry->second = found;
    else
      entry->second = range;
  }
  return entry->second;
}

Bounds BoundsAnalysis::ofResult(Operation *op, const Box &box) {
  if (auto iota = dyn_cast<nn::IotaOp>(op))
    return {static_cast<double>(box[iota.getDim()].offset),
            static_cast<double>(box[iota.getDim()].end() - 1)};
  if (auto constant = dyn_cast<nn::ConstantOp>(op))
    return ofLiteral(cast<DenseElementsAttr>(constant.getValue()), box);
  if (isa<nn::ReshapeOp, nn::TransposeOp, nn::BroadcastOp>(op))
    return of(op->getOperand(0), boxInOperand(op, box));
  if (auto slice = dyn_cast<nn::SliceOp>(op)) {
    Box mapped;
    for (auto [own, start, step] :
         llvm::zip(box, slice.getStarts(), slice.getSteps())) {
      auto [low, high] = std::minmax(
          {start + own.offset * step, start + (own.end() - 1) * step});
      mapped.push_back({low, high - low + 1});
    }
    return of(slice.getInput(), mapped);
  }
  if (!op->hasTrait<OpTrait::SameOperandsAndResultShape>())
    return {};
  return ofElementwise(
      op, [&](unsigned operand) { return of(op->getOperand(operand), box); });
}

Bounds BoundsAnalysis::ofLiteral(DenseElementsAttr literal, const Box &box) {
  auto at = [&](int64_t position) {
    if (isa<FloatType>(literal.getElementType())) {
      double value = literal.getValues<APFloat>()[position].convertToDouble();
      return std::isnan(value) ? Bounds() : Bounds{value, value};
    }
    APInt bits = literal.getValues<APInt>()[position];
    double value = bits.roundToDouble(/*isSigned=*/bits.getBitWidth() > 1);
    return Bounds{value, value};
  };
  if (literal.isSplat())
    return at(0);
  auto [entry, isNew] = literals.try_emplace(
      {literal.getAsOpaquePointer(), box}, Bounds{HUGE_VAL, -HUGE_VAL});
  Shape sizes, strides = rowMajorStrides(literal.getType().getShape());
  for (Interval indices : box)
    sizes.push_back(indices.size);
  if (isNew)
    forEachIndex(sizes, [&](const Shape &index) {
      int64_t position = 0;
      for (auto [own, indices, stride] : llvm::zip(index, box, strides))
        position += (indices.offset + own) * stride;
      entry->second = hull(entry->second, at(position));
    });
  return entry->second;
}

} // namespace distopt

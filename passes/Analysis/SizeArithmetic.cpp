// Evaluates the integer ops with which a program computes shapes.
//
// For example, where `%x` has the shape [6, 4], the value
// `concat(reshape(size(%x, 0) / 2), [8])` is [3, 8].

#include "SizeArithmetic.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace distopt {
namespace {

using Number = std::optional<Size>;

/// A comparison is a formula too, whose value is 0 or 1.
Size compareSizes(nn::Comparison comparison, Size left, Size right) {
  Size less = clamped(right - left, 0, 1), more = clamped(left - right, 0, 1);
  return std::array{1 - less - more, less + more, less,
                    1 - more,        more,        1 - less}[static_cast<size_t>(
      comparison)];
}

/// Evaluates an elementwise op on small numbers, with 0 and 1 for booleans.
Number combine(Operation *op, const Sizes &x) {
  if (!llvm::all_of(x, [](Size size) {
        return !size.isStatic() || llvm::isInt<32>(size);
      }))
    return std::nullopt;
  bool isLogical = getElementTypeOrSelf(op->getResult(0)).isInteger(1);
  // Division rounds toward zero.
  auto quotient = [&]() -> Number {
    if (x[1] == 0 || (!x.isStatic() && !isKnownLess(0, x[1])))
      return std::nullopt;
    return x.isStatic() ? x[0] / x[1]
                        : maxOf(x[0], 0) / x[1] - maxOf(-x[0], 0) / x[1];
  };
  return TypeSwitch<Operation *, Number>(op)
      .Case([&](nn::ConvertOp) {
        return isLogical ? minOf(absOf(x[0]), 1) : x[0];
      })
      .Case([&](nn::NegOp) { return -x[0]; })
      .Case([&](nn::AddOp) { return x[0] + x[1]; })
      .Case([&](nn::SubOp) { return x[0] - x[1]; })
      .Case([&](nn::MulOp) { return x[0] * x[1]; })
      .Case([&](nn::DivOp) { return quotient(); })
      .Case([&](nn::RemOp) {
        return quotient() ? x[0] - *quotient() * x[1] : Number();
      })
      .Case([&](nn::MaxOp) { return maxOf(x[0], x[1]); })
      .Case([&](nn::MinOp) { return minOf(x[0], x[1]); })
      .Case([&](nn::AndOp) -> Number {
        if (x.isStatic())
          return x[0].value() & x[1].value();
        return isLogical ? x[0] * x[1] : Number();
      })
      .Case([&](nn::OrOp) -> Number {
        if (x.isStatic())
          return x[0].value() | x[1].value();
        return isLogical ? maxOf(x[0], x[1]) : Number();
      })
      .Case([&](nn::SelectOp) { return x[0] * x[1] + (1 - x[0]) * x[2]; })
      .Case([&](nn::CompareOp compare) {
        return compareSizes(compare.getComparison(), x[0], x[1]);
      })
      .Default([](Operation *) { return std::nullopt; });
}

class Evaluator {
public:
  explicit Evaluator(function_ref<Sizes(Value)> shapeOf) : shapeOf(shapeOf) {}

  std::optional<Sizes> evaluate(Value value) {
    constexpr int64_t kMostElements = 64, kMostDepth = 256;
    if (!value.getDefiningOp() || !getElementTypeOrSelf(value).isInteger() ||
        !isKnownAtMost(dist::numElementsOf(value), kMostElements) ||
        depth == kMostDepth)
      return std::nullopt;
    llvm::SaveAndRestore deeper(depth, depth + 1);
    if (!known.contains(value))
      known.try_emplace(value, compute(value.getDefiningOp()));
    return known.at(value);
  }

private:
  std::optional<Sizes> compute(Operation *op) {
    if (auto size = dyn_cast<nn::SizeOp>(op)) {
      Size found = shapeOf(size.getInput())[size.getDim()];
      return found == kDynamic ? std::nullopt : std::optional(Sizes{found});
    }
    Sizes all;
    if (auto constant = dyn_cast<nn::ConstantOp>(op)) {
      for (const APInt &element : constant.getValue().getValues<APInt>())
        all.push_back(element.getBitWidth() == 1 ? element.getZExtValue()
                                                 : element.getSExtValue());
      return all;
    }
    for (Value operand : op->getOperands()) {
      std::optional<Sizes> elements = evaluate(operand);
      if (!elements)
        return std::nullopt;
      llvm::append_range(all, *elements);
    }
    int64_t count = product(dist::shapeOf(op->getResult(0)));
    if (isa<nn::BroadcastOp>(op) && all.size() == 1)
      return Sizes(count, all[0]);
    if (isa<nn::ReshapeOp>(op) ||
        (isa<nn::ConcatOp>(op) && cast<nn::ConcatOp>(op).getDim() == 0))
      return all;
    Sizes results;
    for (int64_t i = 0; i < count; ++i) {
      Sizes operands;
      for (size_t at = i; at < all.size(); at += count)
        operands.push_back(all[at]);
      Number result = combine(op, operands);
      if (!result)
        return std::nullopt;
      results.push_back(*result);
    }
    return results;
  }

  function_ref<Sizes(Value)> shapeOf;
  DenseMap<Value, std::optional<Sizes>> known;
  int64_t depth = 0;
};

} // namespace

std::optional<Sizes> evaluateSizes(Value value,
                                   function_ref<Sizes(Value)> shapeOf) {
  return Evaluator(shapeOf).evaluate(value);
}

std::optional<Sizes> evaluateSizes(Value value) {
  return evaluateSizes(value, [](Value each) { return dist::shapeOf(each); });
}

} // namespace distopt

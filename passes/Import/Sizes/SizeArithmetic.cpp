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

using Number = std::optional<int64_t>;

/// Evaluates an elementwise op on small numbers, with 0 and 1 for booleans.
Number combine(Operation *op, ArrayRef<int64_t> x) {
  if (!llvm::all_of(x, llvm::isInt<32>))
    return std::nullopt;
  return TypeSwitch<Operation *, Number>(op)
      .Case([&](nn::ConvertOp) { return x[0]; })
      .Case([&](nn::NegOp) { return -x[0]; })
      .Case([&](nn::AddOp) { return x[0] + x[1]; })
      .Case([&](nn::SubOp) { return x[0] - x[1]; })
      .Case([&](nn::MulOp) { return x[0] * x[1]; })
      .Case([&](nn::DivOp) { return x[1] == 0 ? Number() : x[0] / x[1]; })
      .Case([&](nn::RemOp) { return x[1] == 0 ? Number() : x[0] % x[1]; })
      .Case([&](nn::MaxOp) { return std::max(x[0], x[1]); })
      .Case([&](nn::MinOp) { return std::min(x[0], x[1]); })
      .Case([&](nn::AndOp) { return x[0] & x[1]; })
      .Case([&](nn::OrOp) { return x[0] | x[1]; })
      .Case([&](nn::SelectOp) { return x[0] != 0 ? x[1] : x[2]; })
      .Case([&](nn::CompareOp compare) {
        std::array holds{x[0] == x[1], x[0] != x[1],  (x[0] < x[1]),
                         x[0] <= x[1], (x[0] > x[1]), x[0] >= x[1]};
        return holds[static_cast<size_t>(compare.getComparison())] ? 1 : 0;
      })
      .Default([](Operation *) { return std::nullopt; });
}

class Evaluator {
public:
  explicit Evaluator(function_ref<Shape(Value)> shapeOf) : shapeOf(shapeOf) {}

  std::optional<Shape> evaluate(Value value) {
    constexpr int64_t kMostElements = 64, kMostDepth = 256;
    if (!value.getDefiningOp() || !getElementTypeOrSelf(value).isInteger() ||
        product(dist::shapeOf(value)) > kMostElements || depth == kMostDepth)
      return std::nullopt;
    llvm::SaveAndRestore deeper(depth, depth + 1);
    if (!known.contains(value))
      known.try_emplace(value, compute(value.getDefiningOp()));
    return known.at(value);
  }

private:
  std::optional<Shape> compute(Operation *op) {
    if (auto size = dyn_cast<nn::SizeOp>(op)) {
      int64_t found = shapeOf(size.getInput())[size.getDim()];
      return found == kDynamic ? std::nullopt : std::optional(Shape{found});
    }
    Shape all;
    if (auto constant = dyn_cast<nn::ConstantOp>(op)) {
      for (const APInt &element : constant.getValue().getValues<APInt>())
        all.push_back(element.getBitWidth() == 1 ? element.getZExtValue()
                                                 : element.getSExtValue());
      return all;
    }
    for (Value operand : op->getOperands()) {
      std::optional<Shape> elements = evaluate(operand);
      if (!elements)
        return std::nullopt;
      llvm::append_range(all, *elements);
    }
    int64_t count = product(dist::shapeOf(op->getResult(0)));
    if (isa<nn::BroadcastOp>(op) && all.size() == 1)
      return Shape(count, all[0]);
    if (isa<nn::ReshapeOp>(op) ||
        (isa<nn::ConcatOp>(op) && dist::shapeOf(op->getResult(0)).size() == 1))
      return all;
    Shape results;
    for (int64_t i = 0; i < count; ++i) {
      Shape operands;
      for (size_t at = i; at < all.size(); at += count)
        operands.push_back(all[at]);
      Number result = combine(op, operands);
      if (!result)
        return std::nullopt;
      results.push_back(*result);
    }
    return results;
  }

  function_ref<Shape(Value)> shapeOf;
  DenseMap<Value, std::optional<Shape>> known;
  int64_t depth = 0;
};

} // namespace

std::optional<Shape> evaluateSizes(Value value,
                                   function_ref<Shape(Value)> shapeOf) {
  return Evaluator(shapeOf).evaluate(value);
}

} // namespace distopt

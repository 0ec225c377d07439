// Recognises the ends of a grouped matmul's groups as the running sum of a
// histogram of the sorted keys. A histogram is a scatter of ones, or a sum of
// one-hot rows; or the ends count the keys up to each group. Its bins are some
// function of the keys, as in PyTorch's `histc`:
//
//   bin = min(int(float(key) * 4 / 3), 3), counted if 0 <= float(key) <= 3
//
// That function is evaluated for each group's key, and on the two intervals of
// keys that lie outside.

#include "Histograms.h"

#include "ElementBounds.h"
#include "distopt/NN/EinsumSpec.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using distopt::dist::numElementsOf;
using distopt::dist::shapeOf;

namespace distopt {
namespace {

/// Each element of `bins` adds its element of `weights`, or else 1, to a bin.
struct Histogram {
  Value bins, weights;
};

Value beforeCasts(Value tensor) {
  while (isa_and_present<nn::ConvertOp, nn::ReshapeOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

/// Returns the op that computes `counts`, before any casts and reshapes; or
/// null if they pass through a type so narrow that it may round or wrap them.
Operation *sourceOfCounts(Value counts) {
  if (getElementTypeOrSelf(counts).getIntOrFloatBitWidth() < 32)
    return nullptr;
  Operation *op = counts.getDefiningOp();
  return isa_and_present<nn::ConvertOp, nn::ReshapeOp>(op)
             ? sourceOfCounts(op->getOperand(0))
             : op;
}

/// Returns the number that a key is compared with for group 0, if the
/// comparison then selects that group's keys; or with `isRunning`, the keys up
/// to that group's.
std::optional<double> firstBoundOf(nn::Comparison comparison, bool isKeyLeft,
                                   bool isRunning) {
  using enum nn::Comparison;
  if (comparison == (!isRunning ? eq : isKeyLeft ? le : ge))
    return 0;
  return isRunning && comparison == (isKeyLeft ? lt : gt) ? std::optional(1.0)
                                                          : std::nullopt;
}

std::optional<Histogram> ofComparisons(nn::ReduceOp sum, bool isRunning) {
  auto compare = beforeCasts(sum.getInput()).getDefiningOp<nn::CompareOp>();
  Sizes shape = shapeOf(sum.getInput());
  if (sum.getReduction() != Reduction::Sum || !compare ||
      shapeOf(sum).size() != 1 ||
      llvm::is_contained(sum.getDims(), std::ssize(shape) - 1) ||
      shapeOf(compare).back() != shape.back() || !shape.back().isStatic())
    return std::nullopt;
  auto groups = upperBoundOf(shape.back());
  for (unsigned side : {0, 1}) {
    auto bins = compare->getOperand(side).getDefiningOp<nn::BroadcastOp>();
    std::optional<double> first =
        firstBoundOf(compare.getComparison(), side == 0, isRunning);
    if (!first || !bins ||
        (isRunning && !getElementTypeOrSelf(bins).isInteger()) ||
        variesAlong(bins, bins.getType().getRank() - 1) ||
        numElementsOf(bins.getInput()) * shape.back() != product(shape))
      continue;
    ElementBounds rows(0, upperBoundOf(numElementsOf(bins.getInput())) - 1);
    if (llvm::all_of(llvm::seq(shape.back().value()), [&](double group) {
          return rows.at(compare->getOperand(1 - side),
                         {group, group, groups}) == Bounds::of(group + *first);
        }))
      return Histogram{bins.getInput()};
  }
  return std::nullopt;
}

std::optional<Histogram> histogramOf(Value counts) {
  Operation *source = sourceOfCounts(counts);
  if (auto sum = dyn_cast_if_present<nn::AddOp>(source);
      sum && ElementBounds().ofAll(sum.getLhs()) == Bounds::of(0))
    return histogramOf(sum.getRhs());
  if (auto sum = dyn_cast_if_present<nn::ReduceOp>(source))
    return ofComparisons(sum, /*isRunning=*/false);
  auto scatter = dyn_cast_if_present<nn::ScatterAddOp>(source);
  if (!scatter)
    return std::nullopt;
  nn::EinsumSpec spec(scatter.getSpec());
  if (spec.lhs != "*" || spec.rhs != spec.result)
    return std::nullopt;
  return Histogram{scatter.getIndices()[0], scatter.getInput()};
}

/// Returns what `largestIdOf` does, if the histogram counts the values of the
/// tensors in `alike`, which all hold the same keys in the same order.
std::optional<int64_t> countsKeys(const Histogram &histogram,
                                  ArrayRef<Value> alike, Bounds range,
                                  int64_t groups) {
  auto last = static_cast<double>(groups - 1);
  auto goesTo = [&](Bounds keys, std::optional<double> bin) {
    if (keys.most < range.least || keys.least > range.most)
      return true;
    ElementBounds bounds;
    for (Value tensor : alike)
      bounds.assume(tensor, {std::max(keys.least, range.least),
                             std::min(keys.most, range.most)});
    Bounds any{0, upperBoundOf(numElementsOf(histogram.bins)) - 1};
    Bounds found = bounds.at(histogram.bins, any),
           weight = histogram.weights ? bounds.at(histogram.weights, any)
                                      : Bounds::of(1);
    if (!bin)
      return found.least > last || weight == Bounds::of(0);
    return found == Bounds::of(*bin) && weight == Bounds::of(1);
  };
  if (!llvm::all_of(llvm::seq(groups),
                    [&](double key) { return goesTo(Bounds::of(key), key); }) ||
      !goesTo({-HUGE_VAL, -1}, 0))
    return std::nullopt;
  if (goesTo({last + 1, HUGE_VAL}, std::nullopt))
    return groups;
  // The last bin of `histc` also takes its upper limit.
  return goesTo({last + 1, HUGE_VAL}, last) ? std::optional(groups - 1)
                                            : std::nullopt;
}

} // namespace

Value beforeReshapes(Value integers) {
  Operation *op = integers.getDefiningOp();
  if (!isa_and_present<nn::ReshapeOp, nn::ConvertOp>(op))
    return integers;
  Value input = op->getOperand(0);
  bool keepsValues =
      getElementTypeOrSelf(input).isInteger() &&
      (isa<nn::ReshapeOp>(op) ||
       ElementBounds().ofAll(input) == ElementBounds().ofAll(integers));
  return keepsValues ? beforeReshapes(input) : integers;
}

std::optional<int64_t> largestIdOf(Value ends, nn::ArgsortOp sort) {
  std::optional<Histogram> histogram;
  Operation *source = sourceOfCounts(ends);
  if (auto sums = dyn_cast_if_present<nn::CumsumOp>(source);
      sums && shapeOf(sums) == shapeOf(ends))
    histogram = histogramOf(sums.getInput());
  else if (auto sum = dyn_cast_if_present<nn::ReduceOp>(source))
    histogram = ofComparisons(sum, /*isRunning=*/true);
  Value keys = beforeReshapes(sort.getKeys()[0]);
  if (!histogram || numElementsOf(histogram->bins) != numElementsOf(keys))
    return std::nullopt;
  Bounds range = ElementBounds().ofAll(keys);
  int64_t groups = numElementsOf(ends);
  if (std::optional<int64_t> largest =
          countsKeys(*histogram, keys, range, groups))
    return largest;
  // A histogram does not depend on the order, so any sort of the keys will do.
  llvm::MapVector<Value, SmallVector<Value>> byOrder;
  for (auto gather : sort->getBlock()->getOps<nn::GatherOp>())
    if (shapeOf(gather.getInput()) == shapeOf(sort) &&
        shapeOf(gather) == shapeOf(sort) && gather.getIndices().size() == 1 &&
        gather.getIndices()[0].getDefiningOp<nn::ArgsortOp>() &&
        beforeReshapes(gather.getInput()) == keys)
      byOrder[gather.getIndices()[0]].push_back(gather);
  for (const auto &[order, sorted] : byOrder)
    if (std::optional<int64_t> largest =
            countsKeys(*histogram, sorted, range, groups))
      return largest;
  return std::nullopt;
}

} // namespace distopt

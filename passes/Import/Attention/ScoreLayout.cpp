#include "ScoreLayout.h"

#include "distopt/NN/EinsumSpec.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {

static StringRef lettersOfTensor(nn::MatmulOp op, unsigned number) {
  nn::EinsumSpec spec(op.getSpec());
  return std::array{spec.lhs, spec.rhs, spec.result}[number];
}

static Sizes shapeOfTensor(nn::MatmulOp op, unsigned number) {
  return shapeOf(number == 2 ? op.getResult() : op->getOperand(number));
}

/// The dims from the largest stride to the smallest.
static SmallVector<int64_t> majorFirst(const Sizes &strides) {
  SmallVector<int64_t> order = nn::otherDims(std::ssize(strides), {});
  std::ranges::stable_sort(order, std::greater<>(), [&](int64_t dim) {
    return strides[dim].magnitude();
  });
  return order;
}

static Expr undoOrder(Expr merged, ArrayRef<int64_t> order, const Sizes &own) {
  Sizes ordered;
  Shape inverse(order.size());
  for (auto [position, dim] : llvm::enumerate(order)) {
    ordered.push_back(own[dim]);
    inverse[dim] = static_cast<int64_t>(position);
  }
  return merged.reshape(ordered).transpose(inverse);
}

std::optional<ScoreLayout> ScoreLayout::of(nn::MatmulOp product,
                                           unsigned keySide) {
  Sizes shape = shapeOf(product);
  SmallVector<int64_t> shared, ofQueries, ofKeys;
  for (auto [dim, letter] : llvm::enumerate(lettersOfTensor(product, 2))) {
    bool inKeys = lettersOfTensor(product, keySide).contains(letter),
         inQueries = lettersOfTensor(product, 1 - keySide).contains(letter);
    if ((inKeys && inQueries) || shape[dim] != 1)
      (!inKeys     ? ofQueries
       : inQueries ? shared
                   : ofKeys)
          .push_back(static_cast<int64_t>(dim));
  }
  if (ofQueries.empty() || ofKeys.size() != 1 || distopt::product(shape) == 0)
    return std::nullopt;
  auto backward = llvm::reverse(ofQueries);
  int64_t rows = *std::ranges::max_element(
      backward, {}, [&](int64_t dim) { return shape[dim].magnitude(); });
  llvm::erase(ofQueries, rows);

  ScoreLayout layout{.queries = shape[rows], .keys = shape[ofKeys[0]]};
  for (int64_t dim : shared)
    layout.batch.push_back(shape[dim]);
  if (layout.batch.size() > 1) {
    layout.keyHeads = layout.batch.back();
    layout.batch.pop_back();
  }
  for (int64_t dim : ofQueries)
    layout.groupSize *= shape[dim];
  SmallVector<int64_t> order = shared;
  order.append(ofQueries);
  order.append({rows, ofKeys[0]});
  layout.productStrides.resize(shape.size());
  Size stride = 1;
  for (int64_t dim : llvm::reverse(order)) {
    layout.productStrides[dim] = shape[dim] == 1 ? Size() : stride;
    stride *= shape[dim];
  }
  return layout;
}

std::optional<int64_t> ScoreLayout::keyDimOf(const ScoreStrides &strides) {
  auto found = llvm::find(strides, 1);
  return found == strides.end() ? std::nullopt
                                : std::optional(found - strides.begin());
}

std::optional<ScoreStrides>
ScoreLayout::throughView(Operation *view, const ScoreStrides &operand) {
  Sizes from = shapeOf(view->getOperand(0)), to = shapeOf(view->getResult(0));
  ScoreStrides strides(to.size());
  if (auto transpose = dyn_cast<nn::TransposeOp>(view)) {
    for (auto [stride, dim] : llvm::zip(strides, transpose.getPermutation()))
      stride = operand[dim];
    return strides;
  }
  if (auto broadcast = dyn_cast<nn::BroadcastOp>(view)) {
    for (auto [stride, dim] : llvm::zip(operand, broadcast.getDims()))
      strides[dim] = stride;
    // Only a value for each row may be repeated, and only along the keys.
    for (int64_t dim : nn::otherDims(std::ssize(to), broadcast.getDims())) {
      if (to[dim] != 1 && keyDimOf(strides))
        return std::nullopt;
      strides[dim] = to[dim] != 1 ? 1 : 0;
    }
    return strides;
  }
  // A reshape may split a dim, and merge dims that follow one another.
  Size next = 0, left = 0;
  auto dim = std::ssize(from);
  for (auto [size, stride] : llvm::reverse(llvm::zip_equal(to, strides))) {
    if (size == 1)
      continue;
    for (bool isFirst = left == 0 || left == 1; isFirst || left % size != 0;
         isFirst = false) {
      --dim;
      while (dim >= 0 && from[dim] == 1)
        --dim;
      if (dim < 0 || (!isFirst && operand[dim] != next * left))
        return std::nullopt;
      next = isFirst ? operand[dim] : next;
      left = isFirst ? from[dim] : left * from[dim];
    }
    stride = next;
    next *= size;
    left /= size;
  }
  std::optional<int64_t> before = keyDimOf(operand), after = keyDimOf(strides);
  if (before && (!after || to[*after] != from[*before]))
    return std::nullopt;
  return strides;
}

Expr ScoreLayout::asScores(Expr tensor, const ScoreStrides &strides) const {
  Sizes shape = batch;
  shape.insert(shape.end(), {keyHeads * groupSize, queries});
  shape.push_back(product(tensor.shape()) / product(shape));
  return tensor.transpose(majorFirst(strides)).reshape(shape);
}

Expr ScoreLayout::fromScores(Expr scores, const Sizes &shape,
                             const ScoreStrides &strides) {
  return undoOrder(scores, majorFirst(strides), shape);
}

Expr ScoreLayout::Side::restore(Expr arranged, const Sizes &own) const {
  return undoOrder(arranged, order, own);
}

std::optional<ScoreLayout::Side>
ScoreLayout::sideOf(nn::MatmulOp op, unsigned scores,
                    const ScoreStrides &strides, unsigned other) const {
  Sizes own = shapeOfTensor(op, other), sortKeys;
  Size shared = 1;
  bool hasKeys = false, hasQueries = false;
  for (auto [letter, size] : llvm::zip(lettersOfTensor(op, other), own)) {
    size_t dim = lettersOfTensor(op, scores).find(letter);
    // The width sorts last. A dim of size 1 stays behind its neighbour.
    Size stride = dim == StringRef::npos ? Size(-1) : strides[dim];
    sortKeys.push_back(size != 1          ? stride
                       : sortKeys.empty() ? Size(INT64_MAX)
                                          : sortKeys.back());
    shared *= dim == StringRef::npos ? Size(1) : size;
    hasKeys |= stride == 1;
    hasQueries |= stride.magnitude() >= keys.magnitude() &&
                  stride.magnitude() < (groupSize * queries * keys).magnitude();
  }
  Side side{hasKeys, majorFirst(sortKeys), batch};
  side.shape.insert(
      side.shape.end(),
      {hasKeys ? keyHeads : keyHeads * groupSize, hasKeys ? keys : queries});
  if (hasKeys == hasQueries || shared != product(side.shape))
    return std::nullopt;
  // The widths of two tensors must agree in their order, which one dim ensures.
  if (llvm::count_if(llvm::zip(sortKeys, own), [](auto dim) {
        return std::get<0>(dim) == -1 && std::get<1>(dim) != 1;
      }) > 1)
    return std::nullopt;
  side.shape.push_back(product(own) / shared);
  return side;
}

} // namespace distopt

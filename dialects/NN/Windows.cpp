// The verifier, sharding rule and gradient of `nn.windows`.
//
// Where the windows' positions are sharded, a rank fetches the range of the
// input that its windows cover, which is a halo exchange. Take windows of 3
// that start at -1 and step by 1, over an input [8{x}] with x = 2. Rank 1 has
// the positions 4 to 7, which cover the indices 3 to 8. It fetches element 3
// from rank 0, fills index 8 with the op's value, and then slides over those 6
// elements from 0.
//
// The gradient adds each window's elements back where they came from.

#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

IndexMap WindowsOp::getIndexMap() {
  IndexMap map;
  for (Size size : shapeOf(getInput()))
    map.push_back({size});
  int64_t window = std::ssize(map);
  for (auto [dim, start, step, spacing] :
       llvm::zip(getDims(), getStarts(), getSteps(), getSpacings()))
    map[dim] = {map[dim].size, start, step, 1, window++, spacing};
  return map;
}

LogicalResult WindowsOp::verify() {
  Sizes input = shapeOf(getInput()), result = shapeOf(getResult());
  if (!llvm::all_equal({getDims().size(), getStarts().size(), getSteps().size(),
                        getSpacings().size(), result.size() - input.size()}) ||
      otherDims(std::ssize(input), getDims()).size() + getDims().size() !=
          input.size())
    return emitOpError(
        "needs distinct dims of its input, and for each a start, "
        "a step, a spacing and one more dim in its result");
  if (getValue().getType() != getType().getElementType())
    return emitOpError("needs a value of type ") << getType().getElementType();
  constexpr int64_t kLargest = int64_t{1} << 30;
  for (auto [map, size] : llvm::zip(getIndexMap(), result)) {
    if (!map.window && map.size != size)
      return emitOpError("cannot change the size of a dim without windows");

    if (std::min(map.step, map.spacing) < 1 || map.start < -kLargest ||
        std::max({map.start.value(), map.step, map.spacing}) > kLargest)
      return emitOpError("needs steps and spacings of at least 1, and has a "
                         "limit of 2^30 on those and on its starts");
  }
  return success();
}

Rule WindowsOp::getRule() {
  return Rule::mapped({getIndexMap()}, shapeOf(getResult()),
                      linearityWhenFilledWith(getValue()));
}

void WindowsOp::localize(LocalContext &context) {
  if (Value covered = context.fetch(getValue())) {
    getInputMutable().set(covered);
    setStarts(Shape(getDims().size(), 0));
  }
}

Value WindowsOp::buildGradient(ImplicitLocOpBuilder &builder, unsigned,
                               Value gradient) {
  IndexMap map = getIndexMap();
  std::string all = EinsumSpec::leadingLetters(getType().getRank());
  std::string table = all.substr(0, map.size()), letters;
  Sizes shape;
  for (auto [dim, size] : llvm::enumerate(shapeOf(getResult()))) {
    if (dim < map.size() && !map[dim].window)
      continue;
    letters += all[dim];
    shape.push_back(size);
  }
  auto indexOn = [&](int64_t dim) {
    return Expr::iota(builder, shape, letters.find(all[dim]));
  };
  SmallVector<Value> indices;
  for (auto [dim, own] : llvm::enumerate(map)) {
    if (!own.window)
      continue;
    table[dim] = '*';
    indices.push_back(indexOn(dim) * own.step +
                      indexOn(*own.window) * own.spacing + own.start);
  }
  if (indices.empty())
    return gradient;
  return ScatterAddOp::create(builder, getInput().getType(),
                              EinsumSpec::join(table, letters, all), gradient,
                              indices);
}

} // namespace distopt::nn

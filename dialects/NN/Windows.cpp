#include "EinsumSpec.h"
#include "distopt/Exec/KernelBuilder.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using distopt::dist::shapeOf;

namespace distopt::nn {

/// Where the input lies in the result.
static IndexMap mapOf(WindowsOp op) {
  IndexMap map;
  for (int64_t size : shapeOf(op.getInput()))
    map.push_back({size});
  int64_t window = std::ssize(map);
  for (auto [dim, start, step, spacing] :
       llvm::zip(op.getDims(), op.getStarts(), op.getSteps(), op.getSpacings()))
    map[dim] = {map[dim].size, start, step, 1, window++, spacing};
  return map;
}

LogicalResult WindowsOp::verify() {
  Shape input = shapeOf(getInput()), result = shapeOf(getResult());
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
  for (auto [map, size] : llvm::zip(mapOf(*this), result)) {
    if (!map.window && map.size != size)
      return emitOpError("cannot change the size of a dim without windows");
    if (map.window &&
        (dist::isDynamic(*this, map.size) || dist::isDynamic(*this, size)))
      return emitOpError("cannot slide along a dynamic dim");
    if (std::min(map.step, map.spacing) < 1 || map.start < -kLargest ||
        std::max({map.start, map.step, map.spacing}) > kLargest)
      return emitOpError("needs steps and spacings of at least 1, and has a "
                         "limit of 2^30 on those and on its starts");
  }
  return success();
}

Rule WindowsOp::getRule() {
  return Rule::mapped({mapOf(*this)}, shapeOf(getResult()),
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
  IndexMap map = mapOf(*this);
  std::string all = EinsumSpec::leadingLetters(getType().getRank());
  std::string table = all.substr(0, map.size()), letters;
  Shape shape;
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

Value WindowsOp::buildElement(exec::KernelBuilder &kernel,
                              const exec::Indices &at) {
  ImplicitLocOpBuilder &body = kernel.body();
  Shape shape = shapeOf(getResult());
  exec::Indices from;
  Value isInside = exec::buildConstant(body, body.getI1Type(), 1);
  for (auto [dim, map] : llvm::enumerate(mapOf(*this))) {
    exec::Index &index = from.emplace_back(at[dim]);
    if (!map.window)
      continue;
    index = index * map.step + at[*map.window] * map.spacing + map.start;
    int64_t last = map.start + (shape[dim] - 1) * map.step +
                   (shape[*map.window] - 1) * map.spacing;
    if (map.start >= 0 && last < map.size)
      continue;
    Value position = kernel.valueOf(index);
    index = exec::Index::of(exec::buildClamp(body, position, map.size - 1));
    Value fits =
        arith::CmpIOp::create(body, arith::CmpIPredicate::ult, position,
                              exec::buildInteger(body, map.size));
    isInside = body.createOrFold<arith::AndIOp>(fits, isInside);
  }
  return body.createOrFold<arith::SelectOp>(
      isInside, kernel.element(getInput(), from),
      exec::buildConstant(body, getValue()));
}

} // namespace distopt::nn

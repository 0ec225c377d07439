#include "SizeSolver.h"

#include "../Bodies.h"
#include "../Entry.h"
#include "SizeArithmetic.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace distopt {

SizeSolver::SizeSolver(func::FuncOp function) : function(function) {
  for (Operation *op : opsIn(function))
    relate(op);
}

Shape SizeSolver::shapeOf(Value value) const {
  Shape shape = dist::shapeOf(value);
  for (auto [dim, size] : llvm::enumerate(shape))
    if (dist::isDynamic(function, size))
      size = known.lookup_or({value, dim}, kDynamic);
  return shape;
}

//===----------------------------------------------------------------------===//
// What the ops say
//===----------------------------------------------------------------------===//

void SizeSolver::relateAlike(Operation *op, ValueRange values) {
  for (size_t dim = 0; dim < dist::shapeOf(values[0]).size(); ++dim) {
    Equality &equality = equalities.emplace_back(Equality{op, {}});
    for (Value value : values)
      equality.dims.emplace_back(value, dim);
  }
}

/// Dims that are one and the same factor are equal.
void SizeSolver::relateByRule(ShardableOpInterface op) {
  Rule rule = op.getRule();
  std::map<int, Equality> byFactor;
  auto add = [&](ValueRange values, ArrayRef<Rule::TensorMap> tensors) {
    for (auto [value, tensor] : llvm::zip(values, tensors))
      for (auto [dim, factors] : llvm::enumerate(tensor))
        if (factors.size() == 1 && !rule.factors[factors[0]].isMapped())
          byFactor[factors[0]].dims.emplace_back(value, dim);
  };
  add(op->getOperands(), rule.operands);
  add(op->getResults(), rule.results);
  for (auto &[factor, equality] : byFactor)
    equalities.push_back({op, equality.dims});
}

void SizeSolver::relate(Operation *op) {
  if (isa<nn::ReshapeOp, nn::ConcatOp, nn::WithShapeOp>(op))
    others.push_back(op);
  if (op->hasTrait<OpTrait::SameOperandsAndResultType>()) {
    SmallVector<Value> all(op->getOperands());
    llvm::append_range(all, op->getResults());
    relateAlike(op, all);
  } else if (auto control = dyn_cast<ControlOpInterface>(op)) {
    for (Tie tie : tiesOf(control)) {
      for (OpOperand *source : tie.sources)
        tie.targets.push_back(source->get());
      relateAlike(op, tie.targets);
    }
  } else if (auto composite = dyn_cast<CompositeOpInterface>(op)) {
    Operation *before = op->getPrevNode();
    dist::InheritingBuilder builder(op);
    relateAlike(op, {op->getResult(0), composite.decompose(builder)});
    for (Operation *made = op->getPrevNode(); made != before;
         made = made->getPrevNode())
      relate(made);
  } else if (auto shardable = dyn_cast<ShardableOpInterface>(op)) {
    relateByRule(shardable);
  }
}

//===----------------------------------------------------------------------===//
// Solving
//===----------------------------------------------------------------------===//

LogicalResult SizeSolver::learn(Dim dim, int64_t size, Operation *from) {
  int64_t present = shapeOf(dim.first)[dim.second];
  if (present == kDynamic && size >= 0)
    known[dim] = size;
  else if (present != size)
    return emitError(from->getLoc())
           << "with the shapes given, " << describe(from) << " needs a dim of "
           << size << ", where it has one of " << present;
  return success();
}

LogicalResult SizeSolver::give(Value value, const Shape &shape) {
  for (auto [dim, size] : llvm::enumerate(shape))
    if (failed(learn({value, dim}, size, function)))
      return failure();
  return success();
}

LogicalResult SizeSolver::solve(const Equality &equality) {
  int64_t size = kDynamic;
  for (auto [value, dim] : equality.dims)
    size = std::max(size, shapeOf(value)[dim]);
  for (Dim dim : equality.dims)
    if (size != kDynamic && failed(learn(dim, size, equality.op)))
      return failure();
  return success();
}

LogicalResult SizeSolver::solve(nn::ReshapeOp op) {
  std::array<Value, 2> sides{op.getInput(), op.getResult()};
  for (int turn = 0; turn < 2; ++turn, std::swap(sides[0], sides[1])) {
    Shape whole = shapeOf(sides[0]), rest = shapeOf(sides[1]);
    if (llvm::is_contained(whole, kDynamic) || llvm::count(rest, kDynamic) != 1)
      continue;
    size_t dim = llvm::find(rest, kDynamic) - rest.begin();
    rest[dim] = 1;
    if (product(rest) > 0)
      return learn({sides[1], dim}, product(whole) / product(rest), op);
  }
  return success();
}

LogicalResult SizeSolver::solve(nn::ConcatOp op) {
  int64_t total = 0;
  for (Value input : op.getInputs()) {
    if (shapeOf(input)[op.getDim()] == kDynamic)
      return success();
    total += shapeOf(input)[op.getDim()];
  }
  return learn({op.getResult(), op.getDim()}, total, op);
}

std::optional<Shape> SizeSolver::promisedBy(nn::WithShapeOp op) const {
  return evaluateSizes(op.getShape(),
                       [&](Value value) { return shapeOf(value); });
}

LogicalResult SizeSolver::solve(nn::WithShapeOp op) {
  for (auto [dim, size] : llvm::enumerate(promisedBy(op).value_or(Shape())))
    if (failed(learn({op.getResult(), dim}, size, op)))
      return failure();
  return success();
}

LogicalResult SizeSolver::solve() {
  for (size_t before = 0; before != known.size() + 1;) {
    before = known.size() + 1;
    for (const Equality &equality : equalities)
      if (failed(solve(equality)))
        return failure();
    for (Operation *op : others)
      if (failed(TypeSwitch<Operation *, LogicalResult>(op)
                     .Case<nn::ReshapeOp, nn::ConcatOp, nn::WithShapeOp>(
                         [&](auto typed) { return solve(typed); })))
        return failure();
    // What users decide spreads as fast as what producers do.
    std::ranges::reverse(equalities);
  }
  for (Operation *op : others)
    if (auto promise = dyn_cast<nn::WithShapeOp>(op);
        promise && !promisedBy(promise))
      return emitError(
          op->getLoc(),
          "this shape does not follow from those of the arguments");
  return success();
}

} // namespace distopt

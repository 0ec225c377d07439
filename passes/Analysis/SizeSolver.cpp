// Propagates the sizes of dynamic dims until nothing changes.
//
// Most ops only say that some dims are equal. A reshape, a concatenation and an
// `nn.with_shape` relate sizes by arithmetic. For example, if an argument
// `tensor<?x4xf32>` is given the shape [6, 4], then its reshape to
// `tensor<?x8xf32>` has 3 rows, and so has a broadcast that is added to the
// reshape.
//
// Where two formulas must be equal, a symbol is replaced. So `n` and `m + 1`
// make `n` into `m + 1`, and `n` and `2 * floordiv(n, 2)` make it `2 *
// n.over2`.

#include "SizeSolver.h"

#include "Bodies.h"
#include "Diagnostics.h"
#include "SizeArithmetic.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace distopt {

SizeSolver::SizeSolver(func::FuncOp function) : function(function) {
  for (Operation *op : opsIn(function))
    relate(op);
}

Sizes SizeSolver::declaredShapeOf(Value value) const {
  return dist::shapeOf(value).resized([&](Size size) {
    return dist::isDynamic(function, size) ? Size(kDynamic) : size;
  });
}

Sizes SizeSolver::shapeOf(Value value) const {
  Sizes shape = declaredShapeOf(value);
  for (auto [dim, size] : llvm::enumerate(shape))
    size = known.lookup_or({value, dim}, size);
  return shape;
}

//===----------------------------------------------------------------------===//
// What the ops say
//===----------------------------------------------------------------------===//

void SizeSolver::relate(Operation *op) {
  if (isa<nn::ReshapeOp, nn::ConcatOp, nn::WithShapeOp, dist::ToLocalOp,
          dist::FromLocalOp>(op))
    others.push_back(op);
  SmallVector<DimGroup> groups = equalDimsOf(op);
  // A composite whose types tie nothing has the ties of its parts.
  if (auto composite = dyn_cast<CompositeOpInterface>(op);
      composite && composite.isComposite() && groups.empty()) {
    Operation *before = op->getPrevNode();
    dist::InheritingBuilder builder(op);
    Value parts = composite.decompose(builder);
    for (size_t dim = 0; dim < dist::shapeOf(parts).size(); ++dim)
      groups.push_back({{op->getResult(0), dim}, {parts, dim}});
    for (Operation *made = op->getPrevNode(); made != before;
         made = made->getPrevNode())
      relate(made);
  }
  for (const DimGroup &group : groups)
    equalities.push_back({op, group});
}

//===----------------------------------------------------------------------===//
// Solving
//===----------------------------------------------------------------------===//

/// Returns what to put in place of `symbol` so that `difference` is 0.
static std::optional<Size> rootOf(Size difference, const std::string &name) {
  Size symbol = Size::symbol(name), start = difference.replaced(symbol, 0);
  if (Size slope = (difference - start) / symbol;
      slope.isStatic() && slope * symbol + start == difference &&
      divides(slope, start))
    return -start / slope;
  // Otherwise the roots may be evenly spaced, as those of a remainder are.
  constexpr int64_t kWidestSpacing = 4096;
  SymbolValues values;
  for (const std::string &other : difference.symbols())
    values[other] = 1;
  Shape roots;
  for (int64_t &value = values[name];
       value <= 2 * kWidestSpacing && roots.size() < 2; ++value)
    if (difference.evaluate(values) == 0)
      roots.push_back(value);
  if (roots.size() < 2)
    return std::nullopt;
  int64_t spacing = roots[1] - roots[0];
  Size spaced =
      (Size::symbol(concat(name, ".over", spacing)) - 1) * spacing + roots[0];
  return difference.replaced(symbol, spaced) == 0 ? std::optional(spaced)
                                                  : std::nullopt;
}

std::optional<Replacement> replacementThatEquates(Size one, Size other) {
  std::set<std::string> names = (one - other).symbols();
  // A replacement that is surely a size leaves no condition to check.
  for (bool mustBePositive : {true, false})
    for (const std::string &name : llvm::reverse(names))
      if (std::optional<Size> root = rootOf(one - other, name);
          root && !isKnownLess(*root, 1) &&
          (!mustBePositive || isKnownLess(0, *root)))
        return Replacement{Size::symbol(name), *root};
  return std::nullopt;
}

bool SizeSolver::unify(Size one, Size other) {
  std::optional<Replacement> found = replacementThatEquates(one, other);
  if (!found)
    return one == other;
  for (auto &[dim, size] : known)
    size = size.replaced(found->symbol, found->by);
  ++changes;
  return true;
}

LogicalResult SizeSolver::learn(TensorDim dim, Size size, Operation *from) {
  Size present = shapeOf(dim.first)[dim.second];
  if (present == kDynamic && !isKnownLess(size, 0)) {
    known[dim] = size;
    ++changes;
  } else if (present == kDynamic || !unify(present, size)) {
    return emitError(from->getLoc())
           << "with the shapes given, " << describe(from) << " needs a dim of "
           << size << ", where it has one of " << present;
  }
  return success();
}

LogicalResult SizeSolver::give(Value value, const Sizes &shape) {
  for (auto [dim, size] : llvm::enumerate(shape))
    if (failed(learn({value, dim}, size, function)))
      return failure();
  return success();
}

LogicalResult SizeSolver::solve(const Equality &equality) {
  auto sizeAt = [&](TensorDim dim) { return shapeOf(dim.first)[dim.second]; };
  const TensorDim *source = llvm::find_if(
      equality.dims, [&](TensorDim dim) { return sizeAt(dim) != kDynamic; });
  for (TensorDim dim : equality.dims)
    if (source != equality.dims.end() &&
        failed(learn(dim, sizeAt(*source), equality.op)))
      return failure();
  return success();
}

LogicalResult SizeSolver::solve(nn::ReshapeOp op) {
  std::array<Value, 2> sides{op.getInput(), op.getResult()};
  for (int turn = 0; turn < 2; ++turn, std::swap(sides[0], sides[1])) {
    Sizes solved = shapeOf(sides[0]), rest = shapeOf(sides[1]);
    if (llvm::is_contained(solved, kDynamic) || llvm::count(rest, kDynamic) > 1)
      continue;
    // The op's verifier refuses sizes that cannot be made to fit.
    if (!llvm::is_contained(rest, kDynamic)) {
      unify(product(solved), product(rest));
      break;
    }
    size_t dim = llvm::find(rest, kDynamic) - rest.begin();
    rest[dim] = 1;
    if (product(rest) != 0)
      return learn({sides[1], dim}, product(solved) / product(rest), op);
  }
  return success();
}

LogicalResult SizeSolver::solve(nn::ConcatOp op) {
  Size total = 0;
  for (Value input : op.getInputs()) {
    if (shapeOf(input)[op.getDim()] == kDynamic)
      return success();
    total += shapeOf(input)[op.getDim()];
  }
  return learn({op.getResult(), op.getDim()}, total, op);
}

LogicalResult SizeSolver::solveShards(Operation *op, Value global, Value local,
                                      dist::ShardingAttr blocks) {
  for (auto [dim, sharding] : llvm::enumerate(blocks.getValue().dims)) {
    int64_t shards = 1;
    for (const Factor &factor : sharding.factors)
      shards *= sizeOf(factor.axes);
    Size all = shapeOf(global)[dim], own = shapeOf(local)[dim];
    if (own != kDynamic
            ? failed(learn({global, dim}, own * shards, op))
            : all != kDynamic && failed(learn({local, dim}, all / shards, op)))
      return failure();
  }
  return success();
}

std::optional<Sizes> SizeSolver::promisedBy(nn::WithShapeOp op) const {
  return evaluateSizes(op.getShape(),
                       [&](Value value) { return shapeOf(value); });
}

LogicalResult SizeSolver::solve(nn::WithShapeOp op) {
  // Each dim is evaluated anew, since learning one may replace a symbol.
  for (size_t dim = 0; dim < shapeOf(op).size(); ++dim)
    if (std::optional<Sizes> promised = promisedBy(op);
        promised && failed(learn({op.getResult(), dim}, (*promised)[dim], op)))
      return failure();
  return success();
}

LogicalResult SizeSolver::solve() {
  for (int64_t before = -1; std::exchange(before, changes) != changes;) {
    for (const Equality &equality : equalities)
      if (failed(solve(equality)))
        return failure();
    for (Operation *op : others)
      if (failed(TypeSwitch<Operation *, LogicalResult>(op)
                     .Case<nn::ReshapeOp, nn::ConcatOp, nn::WithShapeOp>(
                         [&](auto typed) { return solve(typed); })
                     .Case([&](dist::ToLocalOp region) {
                       return solveShards(op, region.getInput(), region,
                                          region.getBlocks());
                     })
                     .Case([&](dist::FromLocalOp region) {
                       return solveShards(op, region, region.getInput(),
                                          region.getBlocks());
                     })))
        return failure();
    // Alternating the order spreads sizes to producers as fast as to users.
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

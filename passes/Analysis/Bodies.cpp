#include "Bodies.h"

#include "distopt/NN/NN.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// Returns the blocks that `bodiesOf` describes. The ops of a large program lie
/// all over memory, so they are visited in the one walk that finds the blocks.
static SmallVector<Block *> walkBodies(Operation *op,
                                       function_ref<void(Block &)> onBody,
                                       function_ref<void(Operation &)> onOp) {
  SmallVector<Block *> bodies;
  auto enter = [&](Operation &outer) {
    if (outer.getNumRegions() > 0 &&
        isa<func::FuncOp, ControlOpInterface, nn::CustomGradientOp>(outer))
      for (Region &region : outer.getRegions())
        llvm::append_range(bodies, llvm::make_pointer_range(region));
  };
  enter(*op);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows in the loop.
  for (size_t next = 0; next < bodies.size(); ++next) {
    onBody(*bodies[next]);
    for (Operation &inner : *bodies[next]) {
      onOp(inner);
      enter(inner);
    }
  }
  return bodies;
}

SmallVector<Block *> bodiesOf(Operation *op) {
  return walkBodies(op, [](Block &) {}, [](Operation &) {});
}

SmallVector<Operation *> opsIn(Operation *op) {
  SmallVector<Operation *> ops;
  walkBodies(
      op, [](Block &) {}, [&](Operation &each) { ops.push_back(&each); });
  return ops;
}

SmallVector<Value> valuesIn(Operation *op) {
  SmallVector<Value> values;
  walkBodies(
      op, [&](Block &body) { llvm::append_range(values, body.getArguments()); },
      [&](Operation &each) { llvm::append_range(values, each.getResults()); });
  return values;
}

void deriveType(func::FuncOp function) {
  Block &body = function.front();
  function.setFunctionType(
      FunctionType::get(function.getContext(), body.getArgumentTypes(),
                        body.getTerminator()->getOperandTypes()));
}

SmallVector<TiedValues> tiedValuesOf(ControlOpInterface op) {
  SmallVector<TiedValues> groups;
  for (OpOperand &operand : op->getOpOperands())
    groups.push_back({{&operand}, {}});
  size_t firstArgument = groups.size() - op->getRegion(0).getNumArguments();
  size_t firstResult = op.isLoop() ? firstArgument : groups.size();
  groups.resize(std::max(groups.size(), firstResult + op->getNumResults()));
  for (Region &region : op->getRegions()) {
    for (BlockArgument argument : region.getArguments())
      groups[firstArgument + argument.getArgNumber()].targets.push_back(
          argument);
    for (OpOperand &given : region.front().getTerminator()->getOpOperands())
      groups[firstResult + given.getOperandNumber()].sources.push_back(&given);
  }
  for (OpResult result : op->getResults())
    groups[firstResult + result.getResultNumber()].targets.push_back(result);
  return groups;
}

/// Sets one entry of a list with a sharding for each of `values`. If the list
/// is new, the others start out replicated.
static void setEntry(Operation *op, StringRef name, ValueRange values,
                     unsigned number, const Layout &layout) {
  MeshAttr mesh = getMesh(op);
  SmallVector<Attribute> list;
  if (auto known = op->getAttrOfType<ArrayAttr>(name))
    list.assign(known.begin(), known.end());
  for (Value value : values.drop_front(list.size()))
    list.push_back(ShardingAttr::get(mesh, Layout::replicated(shapeOf(value))));
  list[number] = ShardingAttr::get(mesh, layout);
  op->setDiscardableAttr(name, ArrayAttr::get(op->getContext(), list));
}

void setLayout(const TiedValues &tied, const Layout &layout) {
  for (OpOperand *source : tied.sources)
    setEntry(source->getOwner(), kNeeds, source->getOwner()->getOperands(),
             source->getOperandNumber(), layout);
  if (!tied.hasResult())
    return;
  auto result = cast<OpResult>(tied.targets.back());
  setEntry(result.getOwner(), kSharding, result.getOwner()->getResults(),
           result.getResultNumber(), layout);
}

} // namespace distopt

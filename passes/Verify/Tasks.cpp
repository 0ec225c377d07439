#include "Tasks.h"

#include "Soundness.h"
#include "States.h"
#include "passes/Analysis/Bodies.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

static LogicalResult verifyTaskValue(Value value, const Mesh &mesh) {
  if (!getSharding(value))
    return emitError(value.getLoc(), "this has no sharding");
  return verifyPlace(value.getLoc(), getPlace(value), mesh);
}

/// Returns the sharding that an op takes its operand to have, or null if the op
/// takes any.
static ShardingAttr expectedOf(OpOperand &operand, SymbolTable &symbols) {
  Operation *op = operand.getOwner();
  unsigned number = operand.getOperandNumber();
  if (auto task = dyn_cast<TaskOp>(op))
    return getSharding(
        symbols.lookup<func::FuncOp>(task.getCallee()).getArgument(number));
  if (auto remesh = dyn_cast<RemeshOp>(op); remesh && remesh.getSourceAttr())
    return remesh.getSourceAttr();
  if (auto end = dyn_cast<func::ReturnOp>(op)) {
    TensorAttrs result(end.getParentOp(), number);
    if (std::optional<int64_t> updated = result.updates())
      return getRealSharding(end.getParentOp().getArgument(*updated));
    if (auto home = result.get<ShardingAttr>(kHome))
      return home;
  }
  if (isa<StartOp>(op))
    return getSharding(op->getResult(number));
  if (isa<AccumulateOp>(op) && number == 1)
    return getSharding(op->getResult(0));
  return op->hasTrait<Relayout>() ? nullptr : getNeed(operand);
}

static bool hasSharding(Value value, ShardingAttr sharding) {
  ShardingAttr own = getRealSharding(value);
  return sharding && sharding.getMeshAttr() == own.getMeshAttr() &&
         layoutOf(sharding, value.getType()) == layoutOf(own, value.getType());
}

static LogicalResult verifyEnds(Operation *op, SymbolTable &symbols,
                                const Mesh &mesh) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (failed(verifyPlace(op->getLoc(), getPlace(operand), mesh)))
      return failure();
    ShardingAttr expected = expectedOf(operand, symbols);
    if ((expected || !op->hasTrait<Relayout>()) &&
        !hasSharding(operand.get(), expected))
      return op->emitError() << "operand " << operand.getOperandNumber()
                             << " is not as this op needs it";
  }
  if (auto task = dyn_cast<TaskOp>(op))
    for (OpResult result : task.getResults())
      if (TensorAttrs declared(symbols.lookup<func::FuncOp>(task.getCallee()),
                               result.getResultNumber());
          !hasSharding(result, declared.sharding()))
        return op->emitError() << "result " << result.getResultNumber()
                               << " is not as the task's function gives it";
  return success();
}

/// A constant that starts an accumulator is partial, which no rule explains.
static bool followsARule(Operation *op) {
  if (op->hasTrait<OpTrait::ConstantLike>())
    return getLayout(op->getResult(0)).partial.empty();
  return !isa<TaskOp, StartOp, RemeshOp>(op) &&
         !op->hasTrait<OpTrait::IsTerminator>();
}

LogicalResult verifyTasks(ModuleOp module) {
  if (failed(requireOutlinedEntry(module)))
    return failure();
  const Mesh &mesh = getMesh(module).getValue();
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      return function.emitError("a task's function needs a body");
    for (Value value : valuesIn(function))
      if (failed(verifyTaskValue(value, mesh)))
        return failure();
  }
  SymbolTable symbols(module);
  SoundnessCheck soundness(mesh);
  for (auto function : module.getOps<func::FuncOp>())
    for (Operation *op : opsIn(function))
      if (failed(verifyEnds(op, symbols, mesh)) ||
          (followsARule(op) && failed(soundness.verify(op))))
        return failure();
  return success();
}

} // namespace distopt

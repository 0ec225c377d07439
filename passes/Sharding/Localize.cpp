#include "Localize.h"

#include "LocalOp.h"
#include "MergeBucket.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/OpRules.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

static GlobalTensorInfo recordGlobalTensors(func::FuncOp function) {
  GlobalTensorInfo globals;
  for (Value value : valuesIn(function))
    globals.layouts[value] = &layoutOf(getRealSharding(value), value.getType());
  for (Operation *op : opsIn(function))
    if (const Rule &rule = ruleOf(op);
        !rule.maps.empty() &&
        rule.fetches(layoutsOf(op->getOperands()), layoutsOf(op->getResults())))
      globals.maps[op] = rule.maps;
  return globals;
}

static Type localTypeOf(Value value, func::FuncOp function,
                        const Coordinates &at) {
  MeshAttr mesh = getMesh(function);
  ShardingAttr sharding = getRealSharding(value);
  const Layout &layout = layoutOf(sharding, value.getType());
  MeshAttr own = sharding.getMeshAttr();
  Sizes shape = own == mesh ? layout.localShape(mesh.getValue(), at)
                            : layout.localShapeOf(own.getValue(),
                                                  mesh.getValue().rankAt(at));

  return withShape(value.getType(), shape);
}

void localize(func::FuncOp function, const Coordinates &at) {
  MeshAttr mesh = getMesh(function);
  GlobalTensorInfo globals = recordGlobalTensors(function);
  Memo<Type> localTypes;
  for (Value value : valuesIn(function))
    value.setType(
        localTypes.get({getRealSharding(value), value.getType()},
                       [&] { return localTypeOf(value, function, at); }));
  deriveType(function);

  // The ops are visited in reverse, so that an op's operands are still the
  // values that `globals` knows.
  SmallVector<Operation *> ops = opsIn(function);
  for (Operation *op : llvm::reverse(ops)) {
    for (StringRef name : {kSharding, kNeeds, kLocal, kRule})
      op->removeDiscardableAttr(name);
    LocalOp local(op, mesh, at, globals);
    if (auto shardable = dyn_cast<ShardableOpInterface>(op))
      shardable.localize(local);
    if (Value other =
            local.replacement ? local.replacement : localizeTransform(local)) {
      op->getResult(0).replaceAllUsesWith(other);
      op->erase();
    }
  }
  for (StartOp start : llvm::to_vector(function.getOps<StartOp>()))
    mergeBucket(start);
}

} // namespace distopt

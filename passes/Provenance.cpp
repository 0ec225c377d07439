#include "Provenance.h"

using namespace mlir;

namespace distopt {

Rule ruleOf(Operation *op) {
  if (auto shardable = dyn_cast<ShardableOpInterface>(op))
    return shardable.getRule();
  auto shapes = [](ValueRange values) {
    std::vector<Shape> all;
    for (Value value : values)
      all.push_back(dist::shapeOf(value));
    return all;
  };
  return Rule::replicated(shapes(op->getOperands()), shapes(op->getResults()));
}

Provenance::Provenance(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments())
    sources[argument].set(
        static_cast<size_t>(dist::TensorAttrs(argument).role()));
  for (Operation &op : function.front().without_terminator()) {
    std::bitset<kHeavy + 1> all;
    for (Value operand : op.getOperands())
      all |= sources.lookup(operand);
    if (!all[kHeavy] && ruleOf(&op).heavy)
      all.set(kHeavy);
    for (Value result : op.getResults())
      sources[result] = all;
  }
}

} // namespace distopt

#include "Provenance.h"

#include "Bodies.h"

using namespace mlir;

namespace distopt {

static bool isHeavy(Operation *op) {
  return ruleOf(op).heavy || llvm::any_of(opsIn(op), [](Operation *inner) {
           return ruleOf(inner).heavy;
         });
}

Provenance::Provenance(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    dist::TensorAttrs attrs(argument);
    // The model reads a parameter's copy in its place.
    Role role =
        attrs.get<StringAttr>(dist::kCopyOf) ? Role::Parameter : attrs.role();
    sources[argument].set(static_cast<size_t>(role));
  }
  for (Operation &op : function.front().without_terminator()) {
    std::bitset<kHeavy + 1> all;
    for (Value operand : op.getOperands())
      all |= sources.lookup(operand);
    if (!all[kHeavy] && isHeavy(&op))
      all.set(kHeavy);
    for (Value result : op.getResults())
      sources[result] = all;
  }
}

} // namespace distopt

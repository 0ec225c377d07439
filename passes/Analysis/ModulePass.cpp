#include "ModulePass.h"

using namespace mlir;

namespace distopt {

PassStatistics::PassStatistics(ModuleOp module, StringRef pass)
    : remark(remark::analysis(
          UnknownLoc::get(module.getContext()),
          remark::RemarkOpts::name("Statistics").category(pass))) {
  if (remark)
    module.walk(
        [&](Operation *op) { --opCounts[op->getName().getStringRef()]; });
}

void PassStatistics::report(ModuleOp module) {
  if (!remark)
    return;
  int64_t ops = 0;
  module.walk([&](Operation *op) {
    ++ops;
    ++opCounts[op->getName().getStringRef()];
  });
  remark << remark::metric("ops", ops);
  for (auto [name, value] : figures)
    remark << remark::metric(name, value);
  for (auto [name, change] : opCounts)
    if (change != 0)
      remark << remark::metric(name, (change > 0 ? "+" : "") +
                                         std::to_string(change));
}

} // namespace distopt

// Marks the modules that the plan names for activation checkpointing. Each
// module's ops get one group number in `dist.recompute`. The pass in
// passes/Recompute/RecomputeMarked.cpp later copies them into the backward
// pass.

#include "Strategies.h"
#include "distopt/Plan/Pattern.h"
#include "passes/Analysis/Bodies.h"

using namespace mlir;

namespace distopt {

LogicalResult markRecomputed(const Model &model) {
  if (model.plan.recomputed.empty())
    return success();
  // The model may have groups of its own, whose numbers the plan's avoid.
  DenseSet<Attribute> taken;
  for (Operation *op : opsIn(model.function))
    if (Attribute group = op->getDiscardableAttr(dist::kRecompute))
      taken.insert(group);
  int64_t next = 0;
  auto newGroup = [&] {
    Attribute group;
    do
      group = Builder(model.function).getI64IntegerAttr(next++);
    while (taken.contains(group));
    return group;
  };

  std::map<std::string, Attribute, std::less<>> groups;
  for (const std::string &pattern : model.plan.recomputed) {
    FailureOr<std::vector<std::string>> modules = model.matchModules(pattern);
    if (failed(modules))
      return failure();
    for (const std::string &module : *modules)
      if (!groups.contains(module))
        groups[module] = newGroup();
  }
  // If matched modules are nested, the outermost module gives the group.
  for (Operation *op : opsIn(model.function))
    for (std::string_view path = moduleOf(op); !path.empty();
         path = parentOf(path))
      if (auto group = groups.find(path); group != groups.end())
        op->setDiscardableAttr(dist::kRecompute, group->second);
  return success();
}

} // namespace distopt

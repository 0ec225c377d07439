#include "Steps.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;

namespace distopt {

/// The ops with which the stages after the first begin.
using Starts = SetVector<Operation *>;

static Starts splitLayers(const Model &model, func::FuncOp function) {
  const Plan &plan = model.plan;
  const std::string &prefix = *plan.layerPrefix;
  std::set<int64_t> seen;
  SmallVector<Operation *> firstOps;
  for (Operation &op : function.front())
    if (std::optional<int64_t> layer = layerNumber(moduleOf(&op), prefix))
      if (seen.insert(*layer).second)
        firstOps.push_back(&op);

  if (firstOps.empty()) {
    std::set<std::string> prefixes;
    for (const std::string &module : model.modules)
      if (layerNumber(module, parentOf(module)))
        prefixes.emplace(parentOf(module));
    throw model.error("pp_config.split_spec is ", inQuotes(prefix),
                      ", which is not the prefix of any numbered layers",
                      suggest(prefix, {prefixes.begin(), prefixes.end()}));
  }
  int64_t layers = std::ssize(firstOps), stages = plan.degree("pp");
  if (layers < stages)
    throw model.error("mesh.pp is ", stages, ", but ", inQuotes(prefix),
                      " has only ", layers, " layers");
  // The last stage also has the loss, so spare layers go to the first ones.
  Starts starts;
  for (int64_t stage = 1; stage < stages; ++stage)
    starts.insert(
        firstOps[stage * (layers / stages) + std::min(stage, layers % stages)]);
  return starts;
}

static Starts splitAtModules(const Model &model, func::FuncOp function) {
  const Plan &plan = model.plan;
  const std::set<std::string> &modules = model.modules;
  Starts starts;
  for (const Plan::SplitPoint &point : plan.splitPoints) {
    bool matched = false;
    for (const std::string &module : modules) {
      if (!matches(point.pattern, module))
        continue;
      auto inside = llvm::filter_to_vector(
          llvm::make_pointer_range(function.front().without_terminator()),
          [&](Operation *op) { return isWithin(moduleOf(op), module); });
      if (inside.empty())
        continue;
      matched = true;
      starts.insert(point.atEnd ? inside.back()->getNextNode()
                                : inside.front());
    }
    if (!matched)
      throw model.error(
          inQuotes(point.pattern), " matches no module that has ops",
          suggestPattern(point.pattern, {modules.begin(), modules.end()}));
  }
  if (std::ssize(starts) + 1 != plan.degree("pp"))
    throw model.error("pp_config.split_spec makes ", starts.size() + 1,
                      " stages, but mesh.pp is ", plan.degree("pp"));
  return starts;
}

void insertSplitPoints(const Model &model) {
  if (model.plan.degree("pp") == 1)
    return;
  for (Operation *start : model.plan.layerPrefix
                              ? splitLayers(model, model.function)
                              : splitAtModules(model, model.function)) {
    OpBuilder builder(start);
    dist::SplitPointOp::create(builder, start->getLoc());
  }
}

} // namespace distopt

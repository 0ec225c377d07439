// Pipeline parallelism: inserts a `dist.split_point` wherever
// `pp_config.split_spec` starts a new chunk. The spec either names modules, or
// gives the prefix of numbered layers, which are then divided evenly. For
// example, 10 layers in 4 chunks are divided as 3, 3, 2, 2.

#include "Strategies.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;

namespace distopt {

/// The ops with which the chunks after the first begin.
using Starts = SetVector<Operation *>;

static std::string describeChunks(const Plan &plan) {
  int64_t stages = plan.degree("pp");
  return concat("mesh.pp is ", stages,
                plan.chunks == stages
                    ? ""
                    : concat(", with ", plan.chunks, " chunks in all"));
}

static FailureOr<Starts> splitLayers(const Model &model) {
  const Plan &plan = model.plan;
  func::FuncOp function = model.function;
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
    return model.error("pp_config.split_spec is ", inQuotes(prefix),
                       ", which is not the prefix of any numbered layers",
                       suggest(prefix, {prefixes.begin(), prefixes.end()}));
  }
  int64_t layers = std::ssize(firstOps), chunks = plan.chunks;
  if (layers < chunks)
    return model.error(describeChunks(plan), ", but ", inQuotes(prefix),
                       " has only ", layers, " layers that have ops");
  // The last chunk also has the loss, so spare layers go to the first chunks.
  Starts starts;
  for (int64_t chunk = 1; chunk < chunks; ++chunk)
    starts.insert(
        firstOps[chunk * (layers / chunks) + std::min(chunk, layers % chunks)]);
  return starts;
}

static FailureOr<Starts> splitAtModules(const Model &model) {
  const Plan &plan = model.plan;
  func::FuncOp function = model.function;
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
      return model.error(
          inQuotes(point.pattern), " matches no module that has ops",
          suggestPattern(point.pattern, {modules.begin(), modules.end()}));
  }
  return starts;
}

FailureOr<int64_t> countSplitsAtModules(const Model &model) {
  FailureOr<Starts> starts = splitAtModules(model);
  if (failed(starts))
    return failure();
  return std::ssize(*starts);
}

LogicalResult insertSplitPoints(const Model &model) {
  const Plan &plan = model.plan;
  func::FuncOp function = model.function;
  if (plan.degree("pp") == 1)
    return success();
  FailureOr<Starts> starts =
      plan.layerPrefix ? splitLayers(model) : splitAtModules(model);
  if (failed(starts))
    return failure();
  for (Operation *start : *starts) {
    OpBuilder builder(start);
    dist::SplitPointOp::create(builder, start->getLoc());
  }
  int64_t chunks =
      1 + llvm::count_if(function.getOps<dist::SplitPointOp>(),
                         [](auto op) { return !op.getBackward(); });
  bool hasSpec = plan.layerPrefix || !plan.splitPoints.empty();
  if (chunks == 1 && !hasSpec)
    return model.error(
        "pp_config.split_spec must say where to split the model, since ",
        describeChunks(plan), " and the model has no dist.split_point");
  if (chunks != plan.chunks)
    return model.error(hasSpec ? "pp_config.split_spec makes "
                               : "the model's split points make ",
                       chunks, " chunks, but ", describeChunks(plan));
  return success();
}

} // namespace distopt

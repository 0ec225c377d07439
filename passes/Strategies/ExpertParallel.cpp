// Expert parallelism: dim 0 of each expert weight counts the experts, and is
// sharded over `ep`. The weight's uses are pinned to that sharding, so the
// weights stay in place and the tokens move. Token dispatch and combine are not
// written here. A routed matmul has them in its rule, and for experts of a
// fixed capacity they are the all-to-alls that resharding finds:
//
//   w:        [experts{ep}, in, out], pinned
//   tokens:   [experts, rows{ep}, capacity, in]
//   dispatch: [experts{ep}, rows, capacity, in]     all-to-all
//   matmul:   [experts{ep}, rows, capacity, out]
//   combine:  [experts, rows{ep}, capacity, out]    all-to-all

#include "Strategies.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/Provenance.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// Shards dim 0 over `axes`. If a style shards dim 0 too, the style's axes
/// divide the experts that each rank of `axes` holds.
static Layout byExperts(Layout layout, const Axes &axes) {
  Axes all = subtract(axes, layout.usedAxes());
  llvm::append_range(all, layout.dims[0].axes());
  layout.dims[0] = DimLayout({{layout.dims[0].size(), all}});
  return layout;
}

/// Returns whether an op for which `holds` takes the weight, or the same stack
/// in another form, such as a cast or the sum with an adapter.
static bool reaches(OpOperand &use, const Provenance &provenance,
                    function_ref<bool(OpOperand &)> holds) {
  Operation *op = use.getOwner();
  if (holds(use))
    return true;
  return op->getNumResults() == 1 && provenance.isWeight(op->getResult(0)) &&
         llvm::equal(ArrayRef(shapeOf(op->getResult(0))).take_front(),
                     ArrayRef(shapeOf(use.get())).take_front()) &&
         llvm::any_of(op->getUses(), [&](OpOperand &next) {
           return reaches(next, provenance, holds);
         });
}

static bool isRoutedStack(OpOperand &use) {
  auto routed = dyn_cast<nn::RoutedMatmulOp>(use.getOwner());
  return routed && routed.getExperts() == use.get();
}

/// Each rank looks its tokens' biases up in all experts' rows, which are few.
static bool isLookedUpBias(OpOperand &use) {
  return use.getOwner()->hasTrait<LooksUp>() && shapeOf(use.get()).size() <= 2;
}

std::vector<std::string> inferExperts(const Model &model) {
  Provenance provenance(model.function);
  std::map<std::string, std::vector<std::string>> byPattern;
  for (const auto &[name, weight] : model.weights)
    if (llvm::any_of(weight.getUses(), [&](OpOperand &use) {
          return reaches(use, provenance, isRoutedStack);
        }))
      byPattern[generalize(name)].push_back(name);
  std::vector<std::string> patterns;
  for (const auto &[pattern, names] : byPattern)
    if (Model::Matches all = model.match(pattern);
        all.modules.empty() && all.weights.size() == names.size())
      patterns.push_back(pattern);
    else
      llvm::append_range(patterns, names);
  return patterns;
}

LogicalResult shardExperts(Model &model) {
  Axes axes = model.plan.find({"ep"});
  PlanEntry entry{"ep_config.experts keeps each expert on its ranks", axes,
                  PlanEntry::MovesAnywhere};
  FailureOr<SetVector<BlockArgument>> weights =
      model.matchWeights(model.plan.experts);
  if (failed(weights))
    return failure();
  if (weights->empty())
    return success();
  Provenance provenance(model.function);
  DenseSet<OpOperand *> lookups;
  for (BlockArgument weight : *weights)
    for (OpOperand &use : weight.getUses())
      if (reaches(use, provenance, isLookedUpBias))
        lookups.insert(&use);
  for (BlockArgument weight : *weights) {
    Sizes shape = shapeOf(weight);
    if (shape.empty())
      return model.error("ep_config.experts takes dim 0 of ",
                         inQuotes(TensorAttrs(weight).name()),
                         " to count experts, but it has no dims");
    entry.attachTo(weight);
    model.annotate(weight, kSharding,
                   byExperts(model.storedLayout(weight), axes));
    for (OpOperand *use : usesOf(weight)) {
      if (lookups.contains(use))
        continue;
      auto pin = dyn_cast<ConstraintOp>(use->getOwner());
      if (!pin || !pin.getPinned()) {
        pin = model.constrainUses(use, Sharding::of(Layout::replicated(shape)),
                                  entry);
        pin.setPinned(true);
      }
      setLayouts(pin, model.mesh, byExperts(getLayout(pin), axes));
    }
  }
  return success();
}

} // namespace distopt

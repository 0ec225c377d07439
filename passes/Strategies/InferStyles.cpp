// Infers the styles of tensor parallelism for a plan that gives none.
//
// The linear layers divide a model's activations into regions, such as the
// residual stream, the inside of each attention and MLP, and the logits.
// Sharding a region's features makes the layers into the region colwise, and
// the layers out of it rowwise. No layer can be both, so two neighbouring
// regions cannot both be sharded. Regions are taken greedily, in the order of
// their benefit: the weight elements that they shard for each feature that they
// must reduce.
//
// For example, take an MLP of width 1024 with a residual connection:
//
//   x + down(gelu(up(x)))      up: [4096, 1024]   down: [1024, 4096]
//
// Either region shards both weights. The inside of the MLP reduces 1024
// features in each pass, and the residual stream would reduce 4096. So the
// inside is sharded: `up` is colwise and `down` is rowwise, as in Megatron.

#include "FeatureDim.h"
#include "Strategies.h"
#include "distopt/Plan/Pattern.h"

#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

using Kind = WeightStyle::Kind;

/// A linear layer or an embedding.
struct Layer {
  Operation *op = nullptr;
  /// The weight's name. A tied weight has the name that it has in the module of
  /// `op`.
  std::string name;
  Value input;
  int64_t inputs = 0, outputs = 0, elements = 0;

  bool isLookUp() const { return op->hasTrait<LooksUp>(); }
  Value output() const { return op->getResult(0); }
};

struct Region {
  SmallVector<const Layer *> into, outOf;
  bool isSharded = false;

  double benefit() const {
    double weights = 0, reduced = 0;
    DenseSet<Value> shared;
    for (const Layer *layer : into) {
      weights += layer->isLookUp() ? 0 : layer->elements;
      reduced += shared.insert(layer->input).second ? layer->inputs : 0;
    }
    for (const Layer *layer : outOf) {
      weights += layer->elements;
      reduced += layer->outputs;
    }
    return weights / reduced;
  }
};

/// If a layer's result is only sliced into equal parts along its features, as
/// the result of a fused QKV projection is, returns the number of parts.
/// Otherwise returns 1.
int64_t partsOf(const Layer &layer) {
  Value value = layer.output();
  Sizes shape = shapeOf(value);
  SmallVector<OpOperand *> chain;
  while (value.hasOneUse() &&
         (isViewOrCast(*value.user_begin()) || isSum(*value.user_begin()))) {
    chain.push_back(&*value.use_begin());
    value = value.user_begin()->getResult(0);
  }
  int64_t parts = value.getNumUses();
  if (parts < 2 || shape.back() != layer.outputs ||
      layer.outputs % parts != 0 ||
      !llvm::all_of(
          value.getUsers(),
          [&](Operation *user) {
            return isa<nn::SliceOp>(user) &&
                   parts * product(shapeOf(user->getResult(0))) ==
                       product(shape);
          }))
    return 1;

  // If the heads are the outer factor and the parts lie within each head, a
  // plain sharding is right.
  Layout layout = Layout::replicated(shape);
  layout.dims.back() = layout.dims.back().with({{.size = parts}});
  for (OpOperand *use : chain) {
    const Rule &rule = ruleOf(use->getOwner());
    Assignment assignment = rule.unsharded();
    rule.tryShard(assignment, rule.operands[use->getOperandNumber()], layout,
                  Rule::Kind::Parallel);
    layout = Rule::layoutOf(rule.results[0], assignment);
  }
  for (auto [dim, size] :
       llvm::zip(layout.dims, shapeOf(value.user_begin()->getResult(0))))
    if (size.magnitude() < dim.size().magnitude() && !dim.isUnsharded())
      return parts;
  return 1;
}

class StyleFinder {
public:
  explicit StyleFinder(const Model &model)
      : model(model), function(model.function), provenance(function) {
    for (const auto &[name, weight] : model.weights)
      for (OpOperand &use : weight.getUses())
        addLayer(name, use);
    findRegions();
  }

  std::vector<WeightStyle> run() {
    auto all = llvm::to_vector(
        llvm::make_pointer_range(llvm::make_second_range(regions)));
    llvm::stable_sort(
        all, [](Region *a, Region *b) { return a->benefit() > b->benefit(); });
    for (Region *region : all)
      region->isSharded = canShard(*region);

    llvm::MapVector<StringRef, WeightStyle> styles;
    for (Operation &op : function.front())
      if (auto layer = layers.find(&op); layer != layers.end())
        if (std::optional<WeightStyle> style = styleOf(layer->second))
          styles.insert({layer->second.name, *style});
    return inPatterns(llvm::to_vector(llvm::make_second_range(styles)));
  }

private:
  void addLayer(const std::string &name, OpOperand &use) {
    Sizes shape = shapeOf(use.get());
    if (shape.size() < 2 || model.givenLayout(cast<BlockArgument>(use.get())))
      return;
    std::optional<FeatureDim> in = findFeatureDim(use, /*ofInput=*/true,
                                                  provenance),
                              out = findFeatureDim(use, /*ofInput=*/false,
                                                   provenance);
    Operation *op = in && out ? in->operand->getOwner() : nullptr;
    if (!op || in->operand->getOperandNumber() > 1)
      return;
    bool isLookup = op->hasTrait<LooksUp>() && op->getNumOperands() == 2;
    if (!isLookup && !isContraction(op))
      return;
    Layer layer{op,
                name,
                op->getOperand(1 - in->operand->getOperandNumber()),
                shape[in->dim],
                shape[out->dim],
                product(shape)};
    if (provenance.isWeight(layer.input))
      return;
    if (isWithin(moduleOf(op), parentOf(name)) || !layers.contains(op))
      layers[op] = layer;
  }

  void findRegions() {
    for (Operation &op : function.front()) {
      if (layers.contains(&op)) {
        activations.insert(Value(op.getResult(0)).getImpl());
        continue;
      }
      if (auto custom = dyn_cast<nn::CustomGradientOp>(op)) {
        for (auto [value, result] :
             llvm::zip(custom.getValues(), custom.getResults()))
          if (activations.contains(value.getImpl()))
            activations.unionSets(value.getImpl(), Value(result).getImpl());
        continue;
      }
      // Scalars and losses join no regions, even if the model adds them up.
      for (Value result : op.getResults())
        for (Value operand : op.getOperands())
          if (activations.contains(operand.getImpl()) &&
              !shapeOf(result).empty() && !isa<nn::CrossEntropyOp>(op))
            activations.unionSets(operand.getImpl(), result.getImpl());
    }
    for (Operation &op : function.front()) {
      auto found = layers.find(&op);
      if (found == layers.end())
        continue;
      const Layer &layer = found->second;
      regions[leaderOf(layer.output())].into.push_back(&layer);
      if (const void *source = leaderOf(layer.input))
        regions[source].outOf.push_back(&layer);
    }
  }

  /// Returns the key of the value's region, or null if the value depends on no
  /// layer.
  const void *leaderOf(Value value) const {
    return activations.contains(value.getImpl())
               ? activations.getLeaderValue(value.getImpl())
               : nullptr;
  }
  const Region *regionOf(Value value) const {
    const auto *found = regions.find(leaderOf(value));
    return found == regions.end() ? nullptr : &found->second;
  }
  bool isSharded(Value value) const {
    return regionOf(value) && regionOf(value)->isSharded;
  }

  bool canShard(const Region &region) const {
    int64_t ranks = model.plan.degree("mp");
    return !llvm::all_of(region.into, std::mem_fn(&Layer::isLookUp)) &&
           llvm::all_of(region.into,
                        [&](const Layer *layer) {
                          return layer->outputs >= ranks &&
                                 !isSharded(layer->input) &&
                                 regionOf(layer->input) != &region;
                        }) &&
           llvm::none_of(region.outOf, [&](const Layer *layer) {
             return isSharded(layer->output());
           });
  }

  /// Returns the name that the layer's style goes by. That is the module's
  /// name, which covers the bias too, or the weight's name if the module has
  /// other layers.
  std::string targetOf(const Layer &layer) const {
    std::string module(parentOf(layer.name));
    bool isAlone =
        !module.empty() &&
        llvm::all_of(model.weightsIn(module), [&](const std::string &other) {
          return other == layer.name || parentOf(other) != module ||
                 shapeOf(model.weights.at(other)) == Sizes{layer.outputs};
        });
    return isAlone ? module : layer.name;
  }

  std::optional<WeightStyle> styleOf(const Layer &layer) const {
    if (layer.isLookUp()) {
      // A table of positions or of token types is too small to be worth
      // sharding.
      bool isVocabulary =
          provenance.dependsOn(layer.input, Role::Input) &&
          layer.inputs >= std::max(layer.outputs, model.plan.degree("mp"));
      if (!isVocabulary || isSharded(layer.output()))
        return std::nullopt;
    } else if (isSharded(layer.output())) {
      return WeightStyle{targetOf(layer), Kind::Colwise, partsOf(layer)};
    } else if (!isSharded(layer.input)) {
      return std::nullopt;
    }
    return WeightStyle{targetOf(layer), Kind::Rowwise};
  }

  /// Replaces the numbers in names by `*`, if everything that the resulting
  /// pattern matches has the same style.
  std::vector<WeightStyle> inPatterns(ArrayRef<WeightStyle> styles) const {
    std::map<std::tuple<std::string, Kind, int64_t>, size_t> counts;
    for (const WeightStyle &style : styles)
      ++counts[{generalize(style.pattern), style.kind, style.parts}];
    std::map<std::string, size_t> matched;
    for (const auto &[key, count] : counts) {
      Model::Matches all = model.match(std::get<0>(key));
      matched[std::get<0>(key)] = all.modules.size() + all.weights.size();
    }
    std::vector<WeightStyle> merged;
    std::set<std::string> written;
    for (WeightStyle style : styles) {
      if (std::string pattern = generalize(style.pattern);
          counts[{pattern, style.kind, style.parts}] == matched[pattern])
        style.pattern = pattern;
      if (written.insert(style.pattern).second)
        merged.push_back(style);
    }
    return merged;
  }

  const Model &model;
  func::FuncOp function;
  Provenance provenance;
  DenseMap<Operation *, Layer> layers;
  llvm::EquivalenceClasses<const void *> activations;
  llvm::MapVector<const void *, Region> regions;
};

} // namespace

std::vector<WeightStyle> inferStyles(const Model &model) {
  return StyleFinder(model).run();
}

} // namespace distopt

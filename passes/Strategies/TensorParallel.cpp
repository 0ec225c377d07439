// Megatron's tensor parallelism: applies the plan's styles to the weights that
// their patterns match. A colwise (column-parallel) style shards a layer's
// output features over `mp`, and a rowwise (row-parallel) style shards its
// input features. Each use of the weight gets a pinned constraint, so the layer
// must take the weight in that sharding.
//
//   up:   [hidden{mp}, width]    colwise, and its bias is [hidden{mp}]
//   down: [width, hidden{mp}]    rowwise, and its bias is replicated
//   h = matmul "mk,nk->mn" x, up       [rows, hidden{mp}]
//   y = matmul "mk,nk->mn" h, down     [rows, width], partial over mp
//
// The activations' shardings and the all-reduce of `y` are left to later
// passes. A fused QKV projection has three parts, and is sharded as 3 *
// hidden{mp}, so that each rank has its own heads of each part.

#include "FeatureDim.h"
#include "Strategies.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

using Kind = WeightStyle::Kind;

std::string describe(const WeightStyle &style) {
  return style.name() +
         (style.parts > 1 ? concat(" in ", style.parts, " parts") : "");
}

/// Returns the module that a weight belongs to. Under a parametrization, such
/// as weight norm, PyTorch keeps `a.weight` as
/// `a.parametrizations.weight.original`.
std::string_view ownerOf(std::string_view weight) {
  std::string_view holder = parentOf(parentOf(weight));
  return holder.ends_with(".parametrizations") ? parentOf(holder)
                                               : parentOf(weight);
}

class StyleApplier {
public:
  explicit StyleApplier(Model &model)
      : model(model), provenance(model.function) {}

  FailureOr<std::vector<ParallelLayer>> run() {
    for (const WeightStyle &style : model.plan.weightStyles)
      if (failed(match(style)))
        return failure();
    std::vector<ParallelLayer> layers;
    // A weight that the model writes reaches its layer by several paths.
    DenseSet<OpOperand *> reached;
    for (auto &[use, styled] : styledUses) {
      // A tied weight is stored as its first styled use wants it.
      auto weight = cast<BlockArgument>(use->get());
      PlanEntry entry{
          concat(inQuotes(styled.style->pattern), " is ", styled.style->name()),
          model.plan.find({"mp"})};
      if (!model.givenLayout(weight)) {
        model.annotate(weight, kSharding, styled.layout);
        entry.attachTo(weight);
      }
      model.constrainUses(use, Sharding::of(styled.layout), entry)
          .setPinned(true);
      if (styled.operand && reached.insert(styled.operand).second)
        layers.push_back(layerOf(*styled.operand, styled.style->kind, entry));
    }
    return layers;
  }

private:
  struct StyledUse {
    const WeightStyle *style = nullptr;
    Layout layout;
    /// The operand by which the layer takes the weight. Null for a bias, and
    /// for a weight that stays replicated.
    OpOperand *operand = nullptr;
    /// Whether the use is in the module that the style names the weight by.
    bool isOwn = true;
  };

  bool isBias(const std::string &name) const {
    auto rankOf = [&](const std::string &each) {
      return shapeOf(model.weights.at(each)).size();
    };
    return rankOf(name) == 1 &&
           llvm::any_of(
               model.weightsIn(std::string(parentOf(name))),
               [&](const std::string &other) { return rankOf(other) > 1; });
  }

  LogicalResult match(const WeightStyle &style) {
    FailureOr<Model::Matches> matched = model.matchSome(style.pattern);
    if (failed(matched))
      return failure();
    for (const std::string &name : matched->weights) {
      bool suits = false;
      if (failed(styleWeight(style, name, suits)))
        return failure();
      if (!suits && !isBias(name))
        return unsuitable(style, name);
    }
    for (const std::string &module : matched->modules) {
      bool suits = style.kind == Kind::Replicate;
      for (const std::string &name : model.weightsIn(module))
        if ((style.kind == Kind::Replicate || ownerOf(name) == module) &&
            failed(styleWeight(style, name, suits)))
          return failure();
      if (!suits)
        return unsuitable(style, module);
    }
    return success();
  }

  LogicalResult unsuitable(const WeightStyle &style,
                           const std::string &name) const {
    return model.error(
        inQuotes(style.pattern), " is ", style.name(), ", but ", inQuotes(name),
        style.kind == Kind::Expertwise
            ? " is not a stack of experts' weights"
            : " is not a linear layer or an embedding, or the weight of one");
  }

  FailureOr<DimLayout> shardFeatures(const WeightStyle &style,
                                     const std::string &name,
                                     int64_t features) const {
    if (features % style.parts != 0)
      return model.error(inQuotes(style.pattern), " is ", describe(style),
                         ", but ", inQuotes(name), " has ", features,
                         " features, which make no equal parts");
    return DimLayout(
        {{style.parts, {}}, {features / style.parts, model.plan.find({"mp"})}});
  }

  /// Records the layout that the style gives to each use of the weight, and
  /// sets `suits` if the style suits the weight.
  LogicalResult styleWeight(const WeightStyle &style, const std::string &name,
                            bool &suits) {
    BlockArgument weight = model.weights.at(name);
    Sizes shape = shapeOf(weight);
    Uses uses = usesOf(weight);
    // Each name of a tied weight stands for the uses inside its own module. A
    // name without such uses stands for the uses that have no other style.
    auto isElsewhere = [&](OpOperand *use) {
      return !isWithin(moduleOf(use->getOwner()), parentOf(name));
    };
    bool hasOwnUses = !llvm::all_of(uses, isElsewhere);
    if (hasOwnUses)
      llvm::erase_if(uses, isElsewhere);

    // An op that computes on weights alone beside the layer, such as a norm,
    // gets no constraint and takes the weight as it is stored. So does a custom
    // backward pass.
    auto reachesLayer = [&](OpOperand *use) {
      return findFeatureDim(*use, style.kind == Kind::Rowwise, provenance)
          .has_value();
    };
    if ((style.kind == Kind::Colwise || style.kind == Kind::Rowwise) &&
        llvm::any_of(uses, reachesLayer))
      llvm::erase_if(uses, [&](OpOperand *use) {
        Operation *user = use->getOwner();
        bool isBeside = isa<nn::CustomGradientOp>(user) ||
                        (user->getNumResults() == 1 &&
                         provenance.isWeight(user->getResult(0)));
        return isBeside && !reachesLayer(use);
      });

    suits |= uses.empty() || style.kind == Kind::Replicate;
    for (OpOperand *use : uses) {
      std::optional<FeatureDim> features;
      if (style.kind == Kind::Expertwise) {
        if (shape.size() > 1)
          features.emplace();
      } else if (style.kind != Kind::Replicate)
        features = findFeatureDim(*use, /*ofInput=*/style.kind == Kind::Rowwise,
                                  provenance);
      suits |= features.has_value();
      // A bias has the output features.
      if (!features && style.kind == Kind::Colwise && shape.size() == 1)
        features.emplace();
      StyledUse styled{&style, Layout::replicated(shape), nullptr, hasOwnUses};
      if (features) {
        FailureOr<DimLayout> sharded =
            shardFeatures(style, name, shape[features->dim]);
        if (failed(sharded))
          return failure();
        styled.layout.dims[features->dim] = *sharded;
        styled.operand = features->operand;
      }
      StyledUse &recorded = styledUses.insert({use, styled}).first->second;
      if (hasOwnUses && !recorded.isOwn)
        recorded = styled;
      const WeightStyle &other = *recorded.style;
      if (recorded.isOwn == hasOwnUses && describe(other) != describe(style))
        return model.error(inQuotes(other.pattern), " makes ", inQuotes(name),
                           " ", describe(other), ", and ",
                           inQuotes(style.pattern), " makes it ",
                           describe(style));
    }
    return success();
  }

  ParallelLayer layerOf(OpOperand &weight, Kind kind, PlanEntry entry) const {
    Operation *op = weight.getOwner();
    if (kind == Kind::Rowwise)
      return {op};
    if (!op->hasTrait<LooksUp>())
      return {op, &op->getOpOperand(weight.getOperandNumber() == 0 ? 1 : 0)};

    // A colwise matmul leaves its features sharded for the rowwise matmul that
    // follows. A lookup has no such partner, so its result is gathered;
    // otherwise the sharding would propagate through the model.
    Value rows = op->getResult(0);
    Sharding sharding =
        Sharding::unsharded(shapeOf(rows).size(), /*open=*/true);
    if (rows.use_empty() || sharding.dims.empty())
      return {op};
    sharding.dims.back().open = false;
    entry.implies = PlanEntry::MovesHere;
    return {model.constrainResult(usesOf(rows), sharding, entry)};
  }

  Model &model;
  Provenance provenance;
  llvm::MapVector<OpOperand *, StyledUse> styledUses;
};

} // namespace

FailureOr<std::vector<ParallelLayer>> applyStyles(Model &model) {
  return StyleApplier(model).run();
}

} // namespace distopt

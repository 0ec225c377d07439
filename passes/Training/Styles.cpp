#include "../Provenance.h"
#include "PlanSteps.h"
#include "distopt/NN/Signature.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

std::optional<size_t> dimWith(const Rule::TensorMap &tensor, int factor) {
  auto found = llvm::find(tensor, std::vector{factor});
  if (found == tensor.end())
    return std::nullopt;
  return found - tensor.begin();
}

/// The dim of a weight that holds a layer's input features, which its op sums
/// over or looks up, or else the output features, which only the result shares.
/// A cast or a transpose on the way to that op is looked through.
std::optional<size_t> featureDim(OpOperand &use, bool ofInput) {
  Operation *op = use.getOwner();
  Rule rule = ruleOf(op);
  const Rule::TensorMap &weight = rule.operands[use.getOperandNumber()];
  if (op->getNumOperands() == 1 && op->getNumResults() == 1) {
    for (OpOperand &next : op->getUses())
      if (std::optional<size_t> dim = featureDim(next, ofInput))
        if (const std::vector<int> &factors = rule.results[0][*dim];
            factors.size() == 1)
          return dimWith(weight, factors[0]);
    return std::nullopt;
  }

  std::optional<size_t> input, output;
  for (int factor = 0; factor < std::ssize(rule.factors); ++factor) {
    std::optional<size_t> dim = dimWith(weight, factor);
    auto holders = llvm::count_if(rule.operands, [&](const auto &operand) {
      return dimWith(operand, factor).has_value();
    });
    if (dim && rule.factors[factor].kind == Rule::Kind::Reduced)
      input = input.value_or(*dim);
    else if (dim && rule.factors[factor].kind == Rule::Kind::Parallel &&
             holders == 1)
      output = output.value_or(*dim);
  }
  return ofInput || !input ? input : output;
}

class StyleApplier {
public:
  StyleApplier(const Plan &plan, func::FuncOp function)
      : plan(plan), function(function), mesh(getMesh(function)),
        modules(moduleNames(function)) {
    for (BlockArgument argument : function.getArguments())
      if (TensorAttrs(argument).role() != Role::Input)
        for (const std::string &name : TensorAttrs(argument).names())
          weights.emplace(name, argument);
  }

  void run() {
    for (const WeightStyle &entry : plan.weightStyles)
      match(entry);
    nn::SignatureEditor editor(function);
    for (auto &[use, choice] : choices) {
      // A tied weight is stored as its first styled use wants it.
      NamedAttrList &attrs =
          editor.arguments[cast<BlockArgument>(use->get()).getArgNumber()];
      if (!attrs.get(kSharding))
        attrs.set(kSharding, choice.sharding);
      OpBuilder builder(use->getOwner());
      use->set(ConstraintOp::create(builder, use->getOwner()->getLoc(),
                                    use->get(), choice.sharding,
                                    /*pinned=*/true));
      if (choice.entry->kind == WeightStyle::Kind::Colwise)
        gatherLookup(use->getOwner());
    }
  }

private:
  struct Choice {
    const WeightStyle *entry;
    ShardingAttr sharding;
  };

  void match(const WeightStyle &entry) {
    bool matched = false;
    for (const auto &[name, weight] : weights) {
      if (!matches(entry.pattern, name))
        continue;
      matched = true;
      if (!choose(entry, name) && shapeOf(weight).size() != 1)
        throw unsuitable(entry, name);
    }
    for (const std::string &module : modules) {
      if (!matches(entry.pattern, module))
        continue;
      matched = true;
      bool suits = entry.kind == WeightStyle::Kind::Replicate;
      for (auto each = weights.lower_bound(module + ".");
           each != weights.end() && isWithin(each->first, module); ++each)
        if (entry.kind == WeightStyle::Kind::Replicate ||
            parentOf(each->first) == module)
          suits |= choose(entry, each->first);
      if (!suits)
        throw unsuitable(entry, module);
    }
    if (matched)
      return;
    std::vector<std::string> names(modules.begin(), modules.end());
    llvm::append_range(names, llvm::make_first_range(weights));
    throw errorIn(plan.source, inQuotes(entry.pattern),
                  " matches no module or parameter",
                  suggestPattern(entry.pattern, names));
  }

  Error unsuitable(const WeightStyle &entry, const std::string &name) const {
    return errorIn(
        plan.source, inQuotes(entry.pattern), " is ", entry.name(), ", but ",
        inQuotes(name),
        " is not a linear layer or an embedding, or the weight of one");
  }

  /// Returns whether the style suits the weight.
  bool choose(const WeightStyle &entry, const std::string &name) {
    BlockArgument weight = weights.at(name);
    auto uses = llvm::to_vector(llvm::make_pointer_range(weight.getUses()));
    // Of a tied weight, each name stands for the uses inside its own module.
    auto isElsewhere = [&](OpOperand *use) {
      return !isWithin(moduleOf(use->getOwner()), parentOf(name));
    };
    if (!llvm::all_of(uses, isElsewhere))
      llvm::erase_if(uses, isElsewhere);

    bool suits = uses.empty() || entry.kind == WeightStyle::Kind::Replicate;
    for (OpOperand *use : uses) {
      Sharding sharding =
          Sharding::uncut(shapeOf(weight).size(), /*open=*/false);
      std::optional<size_t> dim;
      if (entry.kind != WeightStyle::Kind::Replicate)
        dim = featureDim(*use,
                         /*ofInput=*/entry.kind == WeightStyle::Kind::Rowwise);
      suits |= dim.has_value();
      // A bias has the output features.
      if (!dim && entry.kind == WeightStyle::Kind::Colwise &&
          sharding.dims.size() == 1)
        dim = 0;
      if (dim)
        sharding.dims[*dim].factors[0].axes = {*mesh.getValue().find("mp")};
      Choice choice{&entry, ShardingAttr::get(mesh, sharding)};
      const WeightStyle *other =
          choices.insert({use, choice}).first->second.entry;
      if (other->kind != entry.kind)
        throw errorIn(plan.source, inQuotes(other->pattern), " makes ",
                      inQuotes(name), " ", other->name(), ", and ",
                      inQuotes(entry.pattern), " makes it ", entry.name());
    }
    return suits;
  }

  /// A colwise matmul leaves its features cut for the rowwise one that follows.
  /// A lookup has no such partner, and its cut would spread through the model.
  void gatherLookup(Operation *op) {
    if (!isa<nn::EmbeddingOp, nn::GatherOp>(op))
      return;
    Value rows = op->getResult(0);
    Sharding sharding = Sharding::uncut(shapeOf(rows).size(), /*open=*/true);
    if (sharding.dims.empty())
      return;
    sharding.dims.back().open = false;
    OpBuilder builder(op->getNextNode());
    auto whole = ConstraintOp::create(builder, op->getLoc(), rows,
                                      ShardingAttr::get(mesh, sharding));
    rows.replaceAllUsesExcept(whole, whole);
  }

  const Plan &plan;
  func::FuncOp function;
  MeshAttr mesh;
  std::set<std::string> modules;
  std::map<std::string, BlockArgument> weights;
  llvm::MapVector<OpOperand *, Choice> choices;
};

} // namespace

void applyStyles(const Plan &plan, func::FuncOp function) {
  StyleApplier(plan, function).run();
}

} // namespace distopt

// How an attention is sharded. The batch, the heads and the queries are
// parallel, and each rank needs all keys of its heads. The query heads are two
// factors, the key head and the place within its group:
//
//   query [b, s, g r, d], key [b, t, g, d], value [b, t, g, e]
//     -> output [b, s, g r, e]
//
// The gradient has the same rule. Its results for the keys lack `s` and `r`, so
// they are partial sums where those are sharded.
//
// Under a method of context parallelism, the op itself shards the queries over
// its axes, and under a ring the keys too.

#include "distopt/NN/Attention.h"

using namespace mlir;

namespace distopt::nn {

static Rule ruleOfShortForm(AttentionOp op) {
  std::vector<Rule::Labelled> operands;
  auto add = [&](Value tensor, int rows, int columns) {
    Sizes shape = dist::shapeOf(tensor);
    auto leading = llvm::seq<int>(2, static_cast<int>(shape.size()));
    operands.push_back({{leading.begin(), leading.end()}, shape});
    llvm::append_values(operands.back().labels, rows, columns);
  };
  add(op.getQuery(), 0, Rule::kUnsharded);
  add(op.getKey(), Rule::kUnsharded, Rule::kUnsharded);
  add(op.getValue(), Rule::kUnsharded, Rule::kUnsharded);
  for (Value mask : op.getExtras())
    add(mask, 0, Rule::kUnsharded);
  Rule rule = Rule::einsum(operands,
                           {operands[0].labels, dist::shapeOf(op.getOutput())},
                           Rule::Linearity::None);
  rule.heavy = true;
  return rule;
}

static Rule ruleOfFullForm(Operation *op) {
  using Kind = Rule::Kind;
  Attention parts = Attention::of(op);
  Rule rule;
  rule.heavy = true;
  Rule::TensorMap batch;
  for (Size size :
       Sizes(ArrayRef(dist::shapeOf(parts[Attention::Query])).drop_back(3)))
    batch.push_back({rule.addFactor(size, Kind::Parallel)});

  std::map<char, std::vector<int>> factors;
  Size heads = parts.sizeOf('h'), keyHeads = parts.sizeOf('g');
  factors['h'] = factors['g'] = {rule.addFactor(keyHeads, Kind::Parallel)};
  if (heads != keyHeads)
    factors['h'].push_back(rule.addFactor(heads / keyHeads, Kind::Parallel));
  for (char letter : {'t', 'd', 'e'})
    factors[letter] = {rule.addFactor(parts.sizeOf(letter), Kind::Unsharded)};
  factors['u'] = factors['t'];
  if (!parts.method) {
    factors['s'] = {rule.addFactor(parts.sizeOf('s'), Kind::Parallel)};
  } else {
    int64_t ranks = sizeOf(parts.axes.getValue());
    int given = rule.addFactor(ranks, Kind::Given, parts.axes.getValue());
    for (char letter :
         StringRef(parts.method == ContextMethod::ring ? "su" : "s"))
      factors[letter] = {
          given, rule.addFactor(parts.sizeOf(letter) / ranks, Kind::Unsharded)};
  }

  auto mapOf = [&](Attention::Role role) {
    Rule::TensorMap tensor = batch;
    for (char letter : Attention::kForms[role].dims.drop_front())
      tensor.push_back(factors.at(letter));
    return tensor;
  };
  llvm::transform(operandRolesOf(op), std::back_inserter(rule.operands), mapOf);
  llvm::transform(parts.resultRoles(), std::back_inserter(rule.results), mapOf);
  return rule;
}

/// A band counts positions in the global sequence. So the op learns where each
/// rank's queries start, or else gets the band as a mask.
static void localizeBand(Operation *op, LocalContext &context) {
  Attention parts = Attention::of(op);
  Value query = parts[Attention::Query];
  auto starts = context.shardStarts(query, parts.batchRank());
  if (parts.band.isOpen() || parts.method || (starts && starts->first.empty()))
    return;
  ImplicitLocOpBuilder &builder = context.builder();
  if (starts) {
    parts.axes = dist::AxesAttr::get(dist::getMesh(op), starts->first);
    parts.offsets = starts->second;
  } else {
    Attention banded = parts;
    banded[Attention::QueryDocuments] = banded[Attention::ValidKeys] = {};
    parts[Attention::Mask] = banded.buildVisibility(
        builder, context.globalIndices(query, parts.batchRank()));
    parts.band = {};
  }
  rebuild(op, parts, builder);
}

Rule AttentionOp::getRule() {
  return getLse() ? ruleOfFullForm(*this) : ruleOfShortForm(*this);
}
Rule AttentionGradientOp::getRule() { return ruleOfFullForm(*this); }

void AttentionOp::localize(LocalContext &context) {
  localizeBand(*this, context);
}
void AttentionGradientOp::localize(LocalContext &context) {
  localizeBand(*this, context);
}

} // namespace distopt::nn

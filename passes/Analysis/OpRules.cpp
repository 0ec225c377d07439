#include "OpRules.h"

using namespace mlir;

namespace distopt {

static Rule ownRuleOf(Operation *op) {
  if (auto shardable = dyn_cast<ShardableOpInterface>(op))
    return shardable.getRule();
  if (auto carried = op->getAttrOfType<dist::RuleAttr>(dist::kRule))
    return carried.getValue();
  auto shapes = [](ValueRange values) {
    std::vector<Sizes> all;
    for (Value value : values)
      all.push_back(dist::shapeOf(value));
    return all;
  };
  return Rule::replicated(shapes(op->getOperands()), shapes(op->getResults()));
}

MemoKey signatureOf(Operation *op) {
  MemoKey key(op->getName().getAsOpaquePointer(), op->getNumOperands(),
              op->getNumResults(),
              dist::getModuleAttr(op, dist::kPlaceholderSize));
  for (Type type : op->getOperandTypes())
    key.add(type);
  for (Type type : op->getResultTypes())
    key.add(type);
  if (op->getPropertiesStorageSize() > 0)
    key.add(op->getPropertiesAsAttribute());
  for (NamedAttribute attr : op->getDiscardableAttrs())
    if (!isa_and_present<dist::DistDialect>(attr.getNameDialect()) ||
        attr.getName() == dist::kLocal || attr.getName() == dist::kRule) {
      key.add(attr.getName());
      key.add(attr.getValue());
    }
  return key;
}

const Rule &ruleOf(Operation *op) {
  auto build = [&] {
    Rule rule = ownRuleOf(op);
    rule.reserve(dist::getLocalAxes(op));
    return rule;
  };
  UniquingMemo<Rule> &rules =
      op->getContext()->getLoadedDialect<dist::DistDialect>()->rules;
  return op->getNumRegions() > 0 ? rules.unique(build())
                                 : rules.get(signatureOf(op), build);
}

bool isContraction(Operation *op) {
  if (auto contraction = dyn_cast<ContractionOpInterface>(op))
    return contraction.isContraction();
  return op->getNumOperands() == 2 && op->getNumResults() == 1 &&
         ruleOf(op).heavy &&
         ruleOf(op).linearity == Rule::Linearity::Separately;
}

bool isSum(Operation *op) {
  if (op->getNumOperands() != 2 || op->getNumResults() != 1)
    return false;
  const Rule &rule = ruleOf(op);
  return rule.linearity == Rule::Linearity::Together &&
         rule.reduction == Reduction::Sum && rule.maps.empty() &&
         llvm::all_equal({rule.operands[0], rule.operands[1], rule.results[0]});
}

std::vector<Layout> layoutsOf(ValueRange values) {
  std::vector<Layout> layouts;
  for (Value value : values)
    layouts.push_back(dist::getLayout(value));
  return layouts;
}

} // namespace distopt

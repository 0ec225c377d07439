// Proves dynamic sizes equal, by a union-find over symbolic terms.
//
// Each dynamic dim starts as a term of its own. An op that needs two dims to be
// equal joins their terms, and so does a shape assertion. Integer arithmetic on
// `nn.size` is evaluated symbolically: equal ops on equal terms give one term,
// and added constants are folded. For example:
//
//   %z = nn.add %x, %y : tensor<?xf32>
//   %n = (size(%x) + 3) - 1
//   %m = size(%y) + 2
//
// The `nn.add` joins the dims of %x, %y and %z, so %n and %m are the same term.
// Nothing else is simplified: 2 * (n / 2) is not equal to n.

#include "EqualSizes.h"

#include "Bodies.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

SmallVector<DimGroup> equalDimsOf(Operation *op) {
  SmallVector<DimGroup> groups;
  // A host's ops may take scalars until they are imported.
  if (!llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      !llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return groups;
  auto addAlike = [&](ValueRange values) {
    for (size_t dim = 0; dim < shapeOf(values[0]).size(); ++dim) {
      DimGroup &group = groups.emplace_back();
      for (Value value : values)
        group.emplace_back(value, dim);
    }
  };
  if (op->hasTrait<OpTrait::SameOperandsAndResultType>()) {
    addAlike(llvm::to_vector(
        llvm::concat<Value>(op->getOperands(), op->getResults())));
  } else if (auto control = dyn_cast<ControlOpInterface>(op)) {
    for (TiedValues tied : tiedValuesOf(control)) {
      for (OpOperand *source : tied.sources)
        tied.targets.push_back(source->get());
      addAlike(tied.targets);
    }
  } else if (auto shardable = dyn_cast<ShardableOpInterface>(op)) {
    // Dims that are one and the same factor are equal.
    Rule rule = shardable.getRule();
    groups.resize(rule.factors.size());
    auto add = [&](ValueRange values, ArrayRef<Rule::TensorMap> tensors) {
      for (auto [value, tensor] : llvm::zip(values, tensors))
        for (auto [dim, factors] : llvm::enumerate(tensor))
          if (factors.size() == 1 && !rule.factors[factors[0]].isMapped())
            groups[factors[0]].emplace_back(value, dim);
    };
    add(op->getOperands(), rule.operands);
    add(op->getResults(), rule.results);
    llvm::erase_if(groups,
                   [](const DimGroup &group) { return group.size() < 2; });
  }
  return groups;
}

void EqualSizes::addConstraintsOf(Operation *op) {
  for (const DimGroup &group : equalDimsOf(op))
    for (auto [tensor, dim] : group)
      classes.join(sizeOf(group[0].first, group[0].second),
                   sizeOf(tensor, dim));
}

void EqualSizes::assume(nn::WithShapeOp assertion) {
  for (auto [dim, size] : llvm::enumerate(shapeOf(assertion)))
    if (isDynamic(assertion, size))
      classes.join(sizeOf(assertion, dim), assertedBy(assertion, dim));
}

EqualSizes::Id EqualSizes::add(Term term) {
  terms.push_back(std::move(term));
  classes.grow(terms.size());
  return terms.size() - 1;
}

EqualSizes::Id EqualSizes::constant(int64_t number) {
  if (!constants.contains(number))
    constants[number] = add({.constant = number});
  return constants.at(number);
}

EqualSizes::Id EqualSizes::sizeOf(Value tensor, size_t dim) {
  if (Size size = shapeOf(tensor)[dim];
      size.isStatic() &&
      !isDynamic(tensor.getParentBlock()->getParentOp(), size))
    return constant(size);
  auto [entry, isNew] = dims.try_emplace({tensor, dim});
  if (isNew)
    entry->second = add({});
  return entry->second;
}

EqualSizes::Id EqualSizes::intern(Operation *op, ArrayRef<Id> operands) {
  auto isAlike = [&](Operation *other) {
    return op && other ? op->getName() == other->getName() &&
                             op->getPropertiesAsAttribute() ==
                                 other->getPropertiesAsAttribute()
                       : op == other;
  };
  for (Id known : applications)
    if (llvm::all_of_zip(terms[known].operands, operands,
                         [&](Id a, Id b) { return areEqual(a, b); }) &&
        isAlike(terms[known].op))
      return known;
  return applications.emplace_back(
      add({.op = op, .operands = llvm::to_vector<2>(operands)}));
}

EqualSizes::Id EqualSizes::offset(Id base, int64_t amount) {
  if (std::optional<int64_t> number = terms[base].constant)
    return constant(*number + amount);
  for (Id known : applications) {
    if (terms[known].op || !areEqual(known, base))
      continue;
    base = terms[known].operands[0];
    amount += *terms[terms[known].operands[1]].constant;
    break;
  }
  return amount == 0 ? base : intern(nullptr, {base, constant(amount)});
}

EqualSizes::Id EqualSizes::apply(Operation *op, ArrayRef<Id> operands) {
  std::optional<int64_t> first = terms[operands.front()].constant,
                         last = terms[operands.back()].constant;
  if (!llvm::isInt<32>(first.value_or(0)) || !llvm::isInt<32>(last.value_or(0)))
    return intern(op, operands);
  if (isa<nn::AddOp, nn::SubOp>(op) && last)
    return offset(operands.front(), isa<nn::AddOp>(op) ? *last : -*last);
  if (isa<nn::AddOp>(op) && first)
    return offset(operands.back(), *first);
  if (isa<nn::MulOp>(op) && (first == 0 || last == 1))
    return operands.front();
  if (isa<nn::MulOp>(op) && (first == 1 || last == 0))
    return operands.back();
  return isa<nn::DivOp>(op) && last == 1 ? operands.front()
                                         : intern(op, operands);
}

SmallVector<EqualSizes::Id> EqualSizes::elementsOf(Value tensor) {
  constexpr int kMostDepth = 256;
  if (auto known = elements.find(tensor); known != elements.end())
    return known->second;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  SmallVector<Id> all;
  if (tensor.getDefiningOp() && depth < kMostDepth)
    all = evaluate(tensor.getDefiningOp());
  while (std::ssize(all) < typicalElementsOf(tensor))
    all.push_back(add({}));
  return elements[tensor] = all;
}

SmallVector<EqualSizes::Id> EqualSizes::evaluate(Operation *op) {
  constexpr int64_t kMostElements = 64;
  if (auto size = dyn_cast<nn::SizeOp>(op))
    return {sizeOf(size.getInput(), size.getDim())};
  if (auto literal = dyn_cast<nn::ConstantOp>(op))
    return llvm::map_to_vector(
        literal.getValue().getValues<APInt>(), [&](const APInt &element) {
          return constant(element.getBitWidth() == 1 ? element.getZExtValue()
                                                     : element.getSExtValue());
        });

  SmallVector<Id> all;
  for (Value operand : op->getOperands()) {
    if (!getElementTypeOrSelf(operand).isInteger() ||
        !isKnownAtMost(numElementsOf(operand), kMostElements))
      return {};
    all.append(elementsOf(operand));
  }
  Value result = op->getResult(0);
  int64_t count = numElementsOf(result);
  if (isa<nn::BroadcastOp>(op) && all.size() == 1)
    return SmallVector<Id>(count, all[0]);
  // Sizes fit in 32 bits.
  if (isa<nn::ReshapeOp>(op) ||
      (isa<nn::ConcatOp>(op) && shapeOf(result).size() == 1) ||
      (isa<nn::ConvertOp>(op) &&
       getElementTypeOrSelf(result).getIntOrFloatBitWidth() >= 32))
    return all;
  if (!isa<ElementOpInterface>(op) || isa<nn::ConvertOp>(op) ||
      !op->hasTrait<OpTrait::SameOperandsAndResultShape>())
    return {};
  SmallVector<Id> results;
  for (int64_t i = 0; i < count; ++i) {
    SmallVector<Id> operands;
    for (size_t at = i; at < all.size(); at += count)
      operands.push_back(all[at]);
    results.push_back(apply(op, operands));
  }
  return results;
}

} // namespace distopt

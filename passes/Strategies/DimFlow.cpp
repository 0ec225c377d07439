// Each input dim starts as a dim set of its own. One forward walk carries the
// sets from an op's operands to the factors of its rule, and from there to its
// results. Two sets that land on the same position of a factor are united. A
// set that reaches no result has been reduced.
//
//   x: [A, B]   y: [C]   w: a parameter of [K, N]
//   h = matmul(x, w)     B meets K, so B is a parameter's dim
//   s = sum(h, dim 1)    s: [A]
//   loss = sum(s * y)    A and C are united, and then reduced

#include "DimFlow.h"

#include "distopt/NN/NN.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// Calls `visit` with each factor of a dim, and the product of those before it.
void forEachFactor(const Rule &rule, const std::vector<int> &dim,
                   function_ref<void(int, Size)> visit) {
  Size major = 1;
  for (int factor : dim) {
    visit(factor, major);
    major *= rule.factors[factor].size;
  }
}

/// Returns whether the op commutes with adding up the partial values in `sums`,
/// and its gradient needs none of their totals.
bool isLinearIn(Operation *op, const DenseSet<Value> &sums,
                const Provenance &provenance) {
  const Rule &rule = ruleOf(op);
  if (rule.linearity == Rule::Linearity::None ||
      rule.reduction != Reduction::Sum)
    return false;
  auto isSum = [&](Value operand) { return sums.contains(operand); };
  auto isCheap = [&](Value operand) { return provenance.isCheap(operand); };
  OperandRange operands = op->getOperands();
  return rule.linearity == Rule::Linearity::Together ||
         llvm::none_of(operands, isSum) ||
         llvm::all_of(operands.drop_front(), isCheap) ||
         (rule.linearity == Rule::Linearity::Separately &&
          llvm::all_of(operands.drop_back(), isCheap));
}

} // namespace

DimFlow::DimFlow(func::FuncOp function)
    : function(function), parents{kParameter} {
  for (BlockArgument argument : function.getArguments()) {
    Role role = TensorAttrs(argument).role();
    if (role == Role::Parameter || role == Role::Frozen)
      ofModel.insert(argument);
    if (role == Role::Input)
      firstDims[argument] = parents.size();
    else if (role != Role::Parameter)
      continue;
    for (auto [dim, size] : llvm::enumerate(shapeOf(argument))) {
      DimSet dims = role == Role::Input ? parents.emplace_back(parents.size())
                                        : kParameter;
      if (size.magnitude() > 1)
        occurrences[argument].push_back({dims, static_cast<int>(dim)});
    }
  }
  usages.resize(parents.size());
  follow(function.front());
  mergeUsages();
}

bool DimFlow::has(Value value, DimSet dims) const {
  return llvm::any_of(occurrences.lookup(value),
                      [&](const Occurrence &occurrence) {
                        return find(occurrence.dims) == dims;
                      });
}

bool DimFlow::isOnlyCompared(DimSet rows, const Provenance &provenance) const {
  if (!usages[rows].hasOwnTower || usages[rows].isMixed)
    return false;
  DenseSet<Value> joint;
  auto isAlone = [&](Value value) {
    return has(value, rows) &&
           llvm::count_if(occurrences.lookup(value),
                          [&](const Occurrence &each) {
                            return leading.contains(find(each.dims));
                          }) == 1;
  };
  for (Operation &op : function->getRegion(0).front()) {
    auto reads = [&](auto holds) {
      return llvm::any_of(op.getOperands(), holds);
    };
    bool readsJoint = reads([&](Value read) { return joint.contains(read); });
    if (!readsJoint && !reads(isAlone))
      continue;
    if (op.getNumRegions() > 0 ||
        (readsJoint && hasRule(&op) && ruleOf(&op).heavy &&
         reads([&](Value read) { return provenance.isWeight(read); })))
      return false;
    for (Value result : op.getResults())
      if (!provenance.isCheap(result) && (readsJoint || !isAlone(result)))
        joint.insert(result);
  }
  return true;
}

bool DimFlow::isOnlySummed(DimSet rows, const Provenance &provenance) const {
  if (usages[rows].isMixed || isReducedWithin(rows, rows))
    return false;
  DenseSet<Value> sums;
  for (Operation &op : function->getRegion(0).front()) {
    bool readsSum = llvm::any_of(
        op.getOperands(), [&](Value read) { return sums.contains(read); });
    if (!readsSum && llvm::none_of(op.getOperands(),
                                   [&](Value read) { return has(read, rows); }))
      continue;
    if (op.getNumRegions() > 0)
      return false;
    for (Value result : op.getResults()) {
      int64_t dimsOfRows = llvm::count_if(
          occurrences.lookup(result), [&](const Occurrence &occurrence) {
            return leading.contains(find(occurrence.dims));
          });
      // A cheap value, such as a count of labels, is computed before the
      // micro-batches.
      if (provenance.isCheap(result) ||
          (!readsSum && dimsOfRows == 1 && has(result, rows)))
        continue;
      if (dimsOfRows > 0 || !isLinearIn(&op, sums, provenance))
        return false;
      sums.insert(result);
    }
  }
  return true;
}

DimFlow::DimSet DimFlow::find(DimSet dims) const {
  while (parents[dims] != dims)
    dims = parents[dims];
  return dims;
}

void DimFlow::unite(DimSet left, DimSet right) {
  DimSet first = find(left), second = find(right);
  parents[std::max(first, second)] = std::min(first, second);
}

void DimFlow::align(Occurrences &occurrences, Occurrence added) {
  auto *there = llvm::find_if(occurrences, [&](const Occurrence &occurrence) {
    return occurrence.position == added.position &&
           occurrence.repeats == added.repeats;
  });
  if (there == occurrences.end()) {
    occurrences.push_back(added);
  } else if (there->dims == kParameter || added.dims == kParameter) {
    there->dims = std::max(there->dims, added.dims);
    usages[there->dims].isOfParameter = true;
  } else {
    unite(there->dims, added.dims);
  }
}

bool DimFlow::readsModel(Operation *op) const {
  return llvm::any_of(op->getOperands(),
                      [&](Value operand) { return ofModel.contains(operand); });
}

void DimFlow::follow(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (readsModel(&op))
      ofModel.insert_range(op.getResults());
    if (llvm::none_of(op.getOperands(), [&](Value operand) {
          return occurrences.contains(operand);
        }))
      continue;
    if (isa<ControlOpInterface>(op))
      followBodies(&op);
    else if (auto custom = dyn_cast<nn::CustomGradientOp>(op))
      pass(custom.getValues(), custom.getResults());
    else if (hasRule(&op))
      follow(&op, ruleOf(&op));
    else if (auto composite = dyn_cast<CompositeOpInterface>(op);
             std::optional<Rule> dims =
                 composite ? composite.relateDims() : std::nullopt)
      follow(&op, *dims);
    else if (op.getNumResults() == 1 &&
             shapeOf(op.getResult(0)) == shapeOf(op.getOperand(0)))
      occurrences.try_emplace(op.getResult(0),
                              occurrences.lookup(op.getOperand(0)));
  }
}

void DimFlow::pass(ValueRange sources, ValueRange targets) {
  for (auto [source, target] : llvm::zip(sources, targets))
    for (const Occurrence &occurrence : occurrences.lookup(source))
      align(occurrences[target], occurrence);
}

void DimFlow::followBodies(Operation *control) {
  for (Region &body : control->getRegions()) {
    pass(control->getOperands().take_back(body.getNumArguments()),
         body.getArguments());
    follow(body.front());
    pass(body.front().getTerminator()->getOperands().take_back(
             control->getNumResults()),
         control->getResults());
  }
}

DimFlow::Occurrences DimFlow::occurrencesOnFactors(Operation *op,
                                                   const Rule &rule) {
  Occurrences found;
  for (auto [operand, tensor] : llvm::zip(op->getOperands(), rule.operands))
    for (const Occurrence &occurrence : occurrences.lookup(operand))
      forEachFactor(
          rule, tensor[occurrence.position], [&](int number, Size major) {
            const Rule::SizedFactor &factor = rule.factors[number];
            // A parameter that is concatenated to rows does not fix the number
            // of rows.
            if (factor.isMapped() && occurrence.dims == kParameter &&
                op->getNumOperands() > 1)
              return;
            if (factor.isMapped() && factor.size == 1)
              usages[occurrence.dims].isIndexed = true;
            if (factor.isMapped() || factor.kind == Rule::Kind::Unsharded)
              usages[occurrence.dims].isMixed = true;
            // The parts of a concatenation follow one another and are not
            // aligned, so the first stands for all.
            if (factor.isMapped() && isa<nn::ConcatOp>(op) &&
                std::ranges::count(found, number, &Occurrence::position) > 0)
              return;
            if (major != 0 && divides(major, occurrence.repeats) &&
                (occurrence.repeats / major).magnitude() <
                    factor.size.magnitude())
              align(found,
                    {occurrence.dims, number, occurrence.repeats / major});
          });
  return found;
}

void DimFlow::follow(Operation *op, const Rule &rule) {
  Occurrences kept, dropped;
  for (const Occurrence &occurrence : occurrencesOnFactors(op, rule)) {
    bool isKept = false;
    for (auto [result, tensor] : llvm::zip(op->getResults(), rule.results))
      for (auto [dim, factors] : llvm::enumerate(tensor))
        forEachFactor(rule, factors, [&](int factor, Size major) {
          if (factor != occurrence.position)
            return;
          occurrences[result].push_back({occurrence.dims, static_cast<int>(dim),
                                         major * occurrence.repeats});
          isKept = true;
        });
    if (occurrence.dims != kParameter)
      (isKept ? kept : dropped).push_back(occurrence);
  }
  noteUsage(op, rule, kept, dropped);
}

void DimFlow::noteUsage(Operation *op, const Rule &rule,
                        const Occurrences &kept, const Occurrences &dropped) {
  bool computes = rule.heavy || readsModel(op);
  std::set<DimSet> remaining;
  for (const Occurrence &occurrence : kept) {
    usages[occurrence.dims].isComputedOn |= computes;
    remaining.insert(occurrence.dims);
  }
  if (rule.heavy)
    matmuls.insert(remaining);
  // A reshape that loses track of a dim reduces nothing.
  if (auto view = dyn_cast<ViewOpInterface>(op); view && view.keepsOrder())
    return;
  for (const Occurrence &occurrence : dropped) {
    usages[occurrence.dims].isComputedOn |= rule.heavy;
    usages[occurrence.dims].isIndexed |=
        op->hasTrait<LooksUp>() ||
        (isa<ViewOpInterface>(op) && op->getNumOperands() > 1);
    for (DimSet outer : remaining)
      reductions.emplace(occurrence.dims, outer);
  }
}

void DimFlow::mergeUsages() {
  for (auto [dims, own] : llvm::enumerate(usages)) {
    Usage &all = usages[find(dims)];
    all.isOfParameter |= own.isOfParameter;
    all.isComputedOn |= own.isComputedOn;
    all.isIndexed |= own.isIndexed;
    all.isMixed |= own.isMixed;
  }
  for (auto [inner, outer] : std::exchange(reductions, {}))
    reductions.emplace(find(inner), find(outer));

  for (auto [input, first] : firstDims)
    if (!shapeOf(input).empty())
      leading.insert(find(first));
  for (const std::set<DimSet> &matmul : matmuls) {
    std::set<DimSet> seen;
    for (DimSet dims : matmul)
      if (leading.contains(find(dims)))
        seen.insert(find(dims));
    if (seen.size() == 1)
      usages[*seen.begin()].hasOwnTower = true;
  }
}

} // namespace distopt

#include "DimFlow.h"

#include "distopt/NN/NN.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// Calls `visit` with each factor of a dim, and the product of those before it.
void forEachFactor(const Rule &rule, const std::vector<int> &dim,
                   function_ref<void(int, int64_t)> visit) {
  int64_t major = 1;
  for (int factor : dim) {
    visit(factor, major);
    major *= rule.factors[factor].size;
  }
}

/// Whether the op commutes with adding up the parts of `sums`, and needs none
/// of them complete for a gradient.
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
      Class dims = role == Role::Input ? parents.emplace_back(parents.size())
                                       : kParameter;
      if (size > 1)
        marks[argument].push_back({dims, static_cast<int>(dim)});
    }
  }
  uses.resize(parents.size());
  follow(function.front());
  settle();
}

bool DimFlow::has(Value value, Class dims) const {
  return llvm::any_of(marks.lookup(value), [&](const Mark &mark) {
    return find(mark.dims) == dims;
  });
}

bool DimFlow::isOnlySummed(Class rows, const Provenance &provenance) const {
  if (uses[rows].isMixed || isReducedWithin(rows, rows))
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
      int64_t dimsOfRows =
          llvm::count_if(marks.lookup(result), [&](const Mark &mark) {
            return leading.contains(find(mark.dims));
          });
      // What is cheap, like a count of labels, is made before micro-batches.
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

DimFlow::Class DimFlow::find(Class dims) const {
  while (parents[dims] != dims)
    dims = parents[dims];
  return dims;
}

void DimFlow::unite(Class left, Class right) {
  Class first = find(left), second = find(right);
  parents[std::max(first, second)] = std::min(first, second);
}

void DimFlow::align(Marks &marks, Mark added) {
  auto *there = llvm::find_if(marks, [&](const Mark &mark) {
    return mark.place == added.place && mark.repeats == added.repeats;
  });
  if (there == marks.end()) {
    marks.push_back(added);
  } else if (there->dims == kParameter || added.dims == kParameter) {
    there->dims = std::max(there->dims, added.dims);
    uses[there->dims].isOfParameter = true;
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
    if (llvm::none_of(op.getOperands(),
                      [&](Value operand) { return marks.contains(operand); }))
      continue;
    if (isa<ControlOpInterface>(op))
      followBodies(&op);
    else if (hasRule(&op))
      follow(&op, ruleOf(&op));
    else if (auto composite = dyn_cast<CompositeOpInterface>(op);
             std::optional<Rule> dims =
                 composite ? composite.relateDims() : std::nullopt)
      follow(&op, *dims);
    else if (op.getNumResults() == 1 &&
             shapeOf(op.getResult(0)) == shapeOf(op.getOperand(0)))
      marks.try_emplace(op.getResult(0), marks.lookup(op.getOperand(0)));
  }
}

void DimFlow::followBodies(Operation *control) {
  auto pass = [&](ValueRange sources, ValueRange targets) {
    for (auto [source, target] : llvm::zip(sources, targets))
      for (const Mark &mark : marks.lookup(source))
        align(marks[target], mark);
  };
  for (Region &body : control->getRegions()) {
    pass(control->getOperands().take_back(body.getNumArguments()),
         body.getArguments());
    follow(body.front());
    pass(body.front().getTerminator()->getOperands().take_back(
             control->getNumResults()),
         control->getResults());
  }
}

DimFlow::Marks DimFlow::marksOnFactors(Operation *op, const Rule &rule) {
  Marks found;
  for (auto [operand, tensor] : llvm::zip(op->getOperands(), rule.operands))
    for (const Mark &mark : marks.lookup(operand))
      forEachFactor(rule, tensor[mark.place], [&](int number, int64_t major) {
        const Rule::SizedFactor &factor = rule.factors[number];
        // A parameter that is joined to rows does not fix their number.
        if (factor.isMapped() && mark.dims == kParameter &&
            op->getNumOperands() > 1)
          return;
        if (factor.isMapped() && factor.size == 1)
          uses[mark.dims].isIndexed = true;
        if (factor.isMapped() || factor.kind == Rule::Kind::Unsharded)
          uses[mark.dims].isMixed = true;
        // The parts of a concatenation follow one another and are not aligned,
        // so the first stands for all.
        if (factor.isMapped() && isa<nn::ConcatOp>(op) &&
            std::ranges::count(found, number, &Mark::place) > 0)
          return;
        if (major > 0 && mark.repeats % major == 0 &&
            mark.repeats / major < factor.size)
          align(found, {mark.dims, number, mark.repeats / major});
      });
  return found;
}

void DimFlow::follow(Operation *op, const Rule &rule) {
  Marks kept, dropped;
  for (const Mark &mark : marksOnFactors(op, rule)) {
    bool isKept = false;
    for (auto [result, tensor] : llvm::zip(op->getResults(), rule.results))
      for (auto [dim, factors] : llvm::enumerate(tensor))
        forEachFactor(rule, factors, [&](int factor, int64_t major) {
          if (factor != mark.place)
            return;
          marks[result].push_back(
              {mark.dims, static_cast<int>(dim), major * mark.repeats});
          isKept = true;
        });
    if (mark.dims != kParameter)
      (isKept ? kept : dropped).push_back(mark);
  }
  noteUses(op, rule, kept, dropped);
}

void DimFlow::noteUses(Operation *op, const Rule &rule, const Marks &kept,
                       const Marks &dropped) {
  bool computes = rule.heavy || readsModel(op);
  std::set<Class> remaining;
  for (const Mark &mark : kept) {
    uses[mark.dims].isComputedOn |= computes;
    remaining.insert(mark.dims);
  }
  if (rule.heavy)
    matmuls.insert(remaining);
  // A reshape that loses track of a dim reduces nothing.
  if (auto view = dyn_cast<ViewOpInterface>(op); view && view.keepsOrder())
    return;
  for (const Mark &mark : dropped) {
    uses[mark.dims].isComputedOn |= rule.heavy;
    uses[mark.dims].isIndexed |=
        op->hasTrait<LooksUp>() ||
        (isa<ViewOpInterface>(op) && op->getNumOperands() > 1);
    for (Class outer : remaining)
      reductions.emplace(mark.dims, outer);
  }
}

void DimFlow::settle() {
  for (auto [dims, own] : llvm::enumerate(uses)) {
    Uses &all = uses[find(dims)];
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
  for (const std::set<Class> &matmul : matmuls) {
    std::set<Class> seen;
    for (Class dims : matmul)
      if (leading.contains(find(dims)))
        seen.insert(find(dims));
    if (seen.size() == 1)
      uses[*seen.begin()].hasOwnTower = true;
  }
}

} // namespace distopt

// `dist-expand-experts` turns each `nn.at_experts` into what one rank does:
//
//   rows = x[order / choices]                      sort by expert
//   rows = dist.dispatch rows by counts            [capacity, width]
//   h = grouped_matmul(rows, up, ends) ...         the body, on those rows
//   back = dist.combine y by counts                [pairs, width]
//   while some rank of the group has rows left:
//     the same for the next round, combined into back
//   y = sum over choices of back[places]
//
// Every rank of a group has the same counts, so all take the same number of
// rounds. Where the tokens do not move, a rank's own pairs are one round.

#include "Routing.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_EXPANDEXPERTS
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Returns `t` or `p` for a value of the body that goes back to the tokens as
/// their rows or their pairs' rows, `*` for a sum over the rows, and `-` for
/// one that is kept.
char kindOf(Value yielded) {
  Operation *op = yielded.getDefiningOp();
  if (auto routed = dyn_cast_if_present<nn::RoutedMatmulOp>(op))
    return nn::EinsumSpec(routed.getSpec()).result[0];
  if (isa_and_present<nn::ScatterAddOp>(op))
    return '*';
  return isa_and_present<nn::KeepOp>(op) ? '-' : 'p';
}

/// Builds the body of a visit for the rows of one round.
class Round {
public:
  /// `number` is null in the first round.
  Round(ImplicitLocOpBuilder &builder, nn::AtExpertsOp visit,
        const Routing &routing, Value number)
      : builder(builder), visit(visit), routing(routing), number(number),
        rows(routing.counts ? visit.getCapacity() : routing.pairs),
        load(number           ? Size()
             : routing.counts ? visit.getLoad()
                              : rows) {}

  /// Returns the values that the body yields, each added to or combined into
  /// its `sofar` if that is not null. Rows come back sorted by expert.
  SmallVector<Value> run(ArrayRef<Value> yielded, ArrayRef<Value> sofar) {
    DenseSet<Value> needed = neededFor(yielded);
    // All tokens start on their way before the first are needed.
    for (BlockArgument argument : visit.getBody()->getArguments())
      if (needed.contains(argument))
        values[argument] = inputFor(argument);
    SmallVector<Value> results(yielded.size());
    for (Operation &op : visit.getBody()->without_terminator()) {
      Value result = op.getResult(0);
      if (!needed.contains(result))
        continue;
      size_t position = llvm::find(yielded, result) - yielded.begin();
      Value start = position < yielded.size() ? sofar[position] : Value();
      builder.setLoc(op.getLoc());
      Value own = values[result] =
          build(&op, kindOf(result) == '*' ? start : Value());
      builder.setLoc(visit.getLoc());
      if (position < yielded.size())
        results[position] = StringRef("tp").contains(kindOf(result))
                                ? combine(own, start)
                                : own;
    }
    return results;
  }

private:
  Value sourceOf(nn::ResumeOp op) const {
    return number ? op.getAgain() : op.getKept();
  }

  DenseSet<Value> neededFor(ArrayRef<Value> yielded) const {
    DenseSet<Value> needed(yielded.begin(), yielded.end());
    for (Operation &op :
         llvm::reverse(visit->getRegion(0).front().without_terminator())) {
      if (!needed.contains(op.getResult(0)))
        continue;
      if (auto resume = dyn_cast<nn::ResumeOp>(op))
        needed.insert(sourceOf(resume));
      else
        needed.insert_range(op.getOperands());
    }
    return needed;
  }

  RankedTensorType typeOfRows(Value like, Size count) const {
    Sizes shape = shapeOf(like);
    shape[0] = count;
    return withShape(like.getType(), shape);
  }

  /// Returns a count of rows from the start of all rounds as one in this round.
  Expr inRound(Value count) {
    Expr own(builder, count);
    if (!routing.counts)
      return own;
    if (number)
      own = (own - (own.with(number) * rows).broadcast(own.shape()))
                .apply<nn::MaxOp>(Value(own.like(0)));
    return own.apply<nn::MinOp>(Value(own.like(rows)));
  }

  Value inputFor(BlockArgument argument) {
    Expr input(builder, visit.getInputs()[argument.getArgNumber()]);
    char kind = visit.getRows()[argument.getArgNumber()];
    if (kind == '-')
      return input;
    Expr sorted = routing.sorted(input, kind);
    if (!routing.counts)
      return sorted;
    return DispatchOp::create(builder, typeOfRows(input, rows), sorted,
                              routing.counts, number, *visit.getAxes(), load);
  }

  Value combine(Value own, Value sofar) {
    if (!routing.counts)
      return own;
    return CombineOp::create(builder, typeOfRows(own, routing.pairs), own,
                             routing.counts, number, sofar, *visit.getAxes(),
                             load);
  }

  /// Returns the tensor with `filler` in the rows that this round lacks.
  Value filled(Value tensor, double filler) {
    Expr own(builder, tensor);
    if (!routing.counts)
      return own;
    return Expr::iota(builder, own.shape(), 0)
        .compare(nn::Comparison::lt,
                 inRound(routing.received).broadcast(own.shape()))
        .select(own, own.like(filler));
  }

  bool isDispatched(Value inner) {
    if (auto resume = inner.getDefiningOp<nn::ResumeOp>())
      inner = resume.getAgain();
    auto argument = dyn_cast_if_present<BlockArgument>(inner);
    return argument && visit.getRows()[argument.getArgNumber()] != '-';
  }

  Value multiply(nn::RoutedMatmulOp op, Value sofar) {
    nn::EinsumSpec parts(op.getSpec());
    auto ofPairs = [](StringRef letters) {
      return letters[0] == 't' ? "p" + letters.drop_front().str()
                               : letters.str();
    };
    RankedTensorType type = op.getType();
    if (parts.result[0] != '*')
      type = typeOfRows(op, rows).clone(getElementTypeOrSelf(op.getLhs()));
    if (!ends)
      ends = inRound(routing.ends);
    auto product = nn::GroupedMatmulOp::create(
        builder, type,
        nn::EinsumSpec::join(ofPairs(parts.lhs), ofPairs(parts.rhs),
                             ofPairs(parts.result)),
        values.at(op.getLhs()), values.at(op.getRhs()), ends, sofar,
        load == rows ? Attribute() : sizeAttr(builder.getContext(), load));
    // Rows of tokens travel as they are, and are widened on their return.
    return parts.result[0] == 'p'
               ? Expr(builder, product).convert(getElementTypeOrSelf(op))
               : Value(product);
  }

  Value build(Operation *op, Value sofar) {
    if (auto routed = dyn_cast<nn::RoutedMatmulOp>(op))
      return multiply(routed, sofar);
    if (auto resume = dyn_cast<nn::ResumeOp>(op))
      return values.at(sourceOf(resume));
    if (isa<nn::KeepOp>(op))
      return values.at(op->getOperand(0));
    Value result = op->getResult(0);
    if (isa<nn::ConstantOp>(op))
      return Expr::splat(builder, typeOfRows(result, rows),
                         Expr(builder, result).splatValue());

    // Undefined rows could be slow to compute on, as subnormal numbers are.
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return isDispatched(operand) ? filled(values.at(operand), 0)
                                   : values.at(operand);
    });
    bool isSum = kindOf(result) == '*';
    if (isSum)
      operands[1] = filled(operands[1], -1);
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    Expr own(builder, copy->getResult(0));
    if (!isSum)
      copy->getResult(0).setType(typeOfRows(result, rows));
    return sofar ? own.with(sofar) + own : own;
  }

  ImplicitLocOpBuilder &builder;
  nn::AtExpertsOp visit;
  const Routing &routing;
  Value number, ends;
  Size rows, load;
  DenseMap<Value, Value> values;
};

/// Returns the addition of a result to an earlier tensor, such as an
/// accumulator, if nothing else uses the result. The sum can then start from
/// that tensor.
nn::AddOp accumulationOf(OpResult result) {
  auto sum =
      result.hasOneUse() ? dyn_cast<nn::AddOp>(*result.user_begin()) : nullptr;
  return sum && isa<BlockArgument>(sum.getLhs()) ? sum : nullptr;
}

/// Takes further rounds until no rank has rows left, and updates `results`.
void addRounds(ImplicitLocOpBuilder &builder, nn::AtExpertsOp visit,
               const Routing &routing, ArrayRef<Value> yielded,
               MutableArrayRef<Value> results) {
  auto isLeft = [&](Expr rounds) -> Value {
    return (rounds * visit.getCapacity())
        .compare(nn::Comparison::lt, routing.mostReceived);
  };
  Expr one = Expr(builder, routing.mostReceived).like(1);
  SmallVector<Value> carried{isLeft(one), one};
  llvm::append_range(carried, results);
  SmallVector<Value> last =
      nn::buildUnlikelyLoop(builder, carried, [&](ValueRange sofar) {
        SmallVector<Value> next =
            Round(builder, visit, routing, sofar[1])
                .run(yielded, SmallVector<Value>(sofar.drop_front(2)));
        Expr rounds = Expr(builder, sofar[1]) + 1;
        next.insert(next.begin(), {isLeft(rounds), rounds});
        return next;
      });
  llvm::copy(llvm::drop_begin(last, 2), results.begin());
}

void expand(ImplicitLocOpBuilder &builder, nn::AtExpertsOp visit,
            const Routing &routing) {
  // The values that are kept come last, since only the first round has them.
  auto used = llvm::filter_to_vector(
      visit.getResults(), [](Value result) { return !result.use_empty(); });
  auto yieldedAs = [&](OpResult result) {
    return visit.getBody()->getTerminator()->getOperand(
        result.getResultNumber());
  };
  size_t summed =
      std::ranges::stable_partition(
          used,
          [&](OpResult result) { return kindOf(yieldedAs(result)) != '-'; })
          .begin() -
      used.begin();
  SmallVector<Value> yielded = llvm::map_to_vector(used, yieldedAs), starts,
                     replaced;
  for (OpResult result : used) {
    nn::AddOp sum =
        kindOf(yieldedAs(result)) == '*' ? accumulationOf(result) : nullptr;
    starts.push_back(sum ? sum.getLhs() : Value());
    replaced.push_back(sum ? sum.getResult() : Value(result));
  }

  SmallVector<Value> results =
      Round(builder, visit, routing, {}).run(yielded, starts);
  if (routing.counts && summed > 0)
    addRounds(builder, visit, routing, ArrayRef(yielded).take_front(summed),
              MutableArrayRef(results).take_front(summed));
  for (auto [old, inner, own] : llvm::zip(replaced, yielded, results)) {
    if (char kind = kindOf(inner); kind == 't' || kind == 'p')
      own = routing.unsorted({builder, own}, kind, getElementTypeOrSelf(old));
    old.replaceAllUsesWith(own);
    if (old.getDefiningOp() != visit)
      old.getDefiningOp()->erase();
  }
  visit.erase();
}

/// Says in the op's location why its tokens move, for the report.
void explain(nn::AtExpertsOp visit) {
  Location place = withoutMetadata(visit.getLoc());
  for (const Axis &axis :
       visit.getAxes() ? visit.getAxes()->getValue() : Axes())
    visit->setLoc(withMetadata(
        visit.getLoc(),
        CauseAttr::get(visit.getContext(), axis.index,
                       nn::RoutedMatmulOp::getOperationName(), place,
                       "tokens go to the ranks of their experts, and back",
                       /*conflict=*/false)));
}

void expandVisits(Block &body) {
  auto visits = llvm::to_vector(body.getOps<nn::AtExpertsOp>());
  if (visits.empty())
    return;
  Coordinates first;
  for (std::vector<Interval> ranks = *getRanks(visits[0]);
       Interval range : ranks)
    first.push_back(range.offset);
  std::map<std::array<const void *, 3>, Routing> routings;
  for (nn::AtExpertsOp visit : visits) {
    explain(visit);
    ImplicitLocOpBuilder builder(visit.getLoc(), visit);
    auto routing =
        routings.try_emplace({visit.getInputs()[0].getAsOpaquePointer(),
                              visit.getExperts().getAsOpaquePointer(),
                              visit.getAxesAttr().getAsOpaquePointer()},
                             builder, visit, first);
    expand(builder, visit, routing.first->second);
  }
  eraseUnused(body, wouldOpBeTriviallyDead);
}

struct ExpandExpertsPass
    : ModulePass<impl::ExpandExpertsBase<ExpandExpertsPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<func::FuncOp>> functions =
        requireLocalFunctions(module);
    if (failed(functions))
      return failure();
    for (func::FuncOp function : *functions)
      for (SmallVector<Block *> bodies = bodiesOf(function);
           Block *body : llvm::reverse(bodies))
        expandVisits(*body);
    return success();
  }
};

} // namespace
} // namespace distopt

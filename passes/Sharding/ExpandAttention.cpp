// `dist-expand-attention` turns a rank's attention under context parallelism
// into local attentions and permutes.
//
// Under a causal mask, later queries see more keys. A *zigzag* evens that out:
// each rank keeps the first half of its shard, and swaps the second half with
// the rank that is as far from the other end. With 8 chunks on 4 ranks:
//
//   rank      0      1      2      3
//   holds    0 1    2 3    4 5    6 7
//   works    0 7    2 5    4 3    6 1      each pair sees 9 chunks of keys
//
// `by zigzag` has all keys on each rank, and makes one call for each half.
//
// `by ring` leaves the keys sharded, zigzagged like the queries, and passes
// them round. Each step's permute is issued before the calls on the keys in
// hand, so the two overlap. The calls' outputs are merged by their
// log-sum-exps. In the backward pass, the keys' gradients travel round with
// them, and then go home. Steps in which the band hides all keys on every rank
// are left out, so a sliding window talks only to its neighbours.
//
// All ranks run one program, so positions are tables with an entry for each
// rank. Sinks are one more term to merge, so no later pass has to know them.

#include "distopt/Exec/Exec.h"
#include "distopt/NN/Attention.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Causes.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/TensorExpression.h"
#include "passes/Verify/States.h"

using namespace mlir;
using distopt::nn::Attention;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_EXPANDATTENTION
#include "distopt/Passes/Passes.h.inc"

namespace {

/// An attention over some of the keys: its output, and its log-sum-exp.
struct PartialSoftmax {
  Expr output, lse;

  /// Returns the log-sum-exp with one more term. Either may be -inf.
  Expr totalWith(Expr other) const {
    Expr largest = lse.apply<nn::MaxOp>(Value(other));
    Expr total = largest + (-(lse - other).apply<nn::AbsOp>())
                               .apply<nn::ExpOp>()
                               .apply<nn::Log1pOp>();
    return largest.compare(nn::Comparison::eq, -HUGE_VAL)
        .select(largest, total);
  }

  /// Returns this part's share of the output whose log-sum-exp is `total`.
  Expr shareOf(Expr total) const {
    Expr weights = (lse - total)
                       .apply<nn::ExpOp>()
                       .onlyWhere(total.compare(nn::Comparison::ne, -HUGE_VAL));
    int64_t rows = lse.rank() - 2;
    return output.convert(lse.elementType()) *
           nn::swapDims(weights, rows).repeat(output.shape(), rows + 2);
  }
};

/// Keeps a running sum from being fused into one kernel at the end, for which
/// all of its terms would have to stay in memory.
Expr stored(Expr sum) {
  Operation *op = Value(sum).getDefiningOp();
  op->setDiscardableAttr(exec::kStored, UnitAttr::get(op->getContext()));
  return sum;
}

void addTo(Value &sum, Expr term) {
  sum = sum ? stored(term.with(sum) + term) : term;
}

class ContextExpander {
public:
  ContextExpander(const Attention &whole, ImplicitLocOpBuilder &builder)
      : whole(whole), builder(builder), ranks(sizeOf(whole.axes.getValue())),
        isRing(whole.method == nn::ContextMethod::ring),
        length(whole.sizeOf('s')), keyLength(whole.sizeOf('u')),
        sequence(whole.batchRank()),
        halves(nn::needsZigzag(whole.band, (ranks * length).typical()) &&
                       length % 2 == 0 && (!isRing || keyLength == length)
                   ? 2
                   : 1),
        keyHalves(isRing ? halves : 1) {}

  /// Returns the op's results, in the compute type.
  SmallVector<Value> run() {
    for (int64_t half = 0; half < halves; ++half)
      queries.push_back(partOfQueries(half));
    Expr keys = toZigzag({builder, whole[Attention::Key]}),
         values = toZigzag({builder, whole[Attention::Value]});
    Shape steps = usefulSteps();
    std::array<Value, 2> sums;
    for (auto [number, step] : llvm::enumerate(steps)) {
      int64_t onward = number + 1 < steps.size() ? steps[number + 1] - step : 0;
      Expr nextKeys = rotate(keys, onward), nextValues = rotate(values, onward);
      SmallVector<Value> gradients = attendTo(keys, values, step);
      for (auto [sum, gradient] : llvm::zip(sums, gradients)) {
        addTo(sum, {builder, gradient});
        sum = rotate({builder, sum}, onward != 0 ? onward : -step);
      }
      keys = nextKeys;
      values = nextValues;
    }
    SmallVector<Value> results;
    for (Attention::Role role : whole.resultRoles())
      results.push_back(role == Attention::Key || role == Attention::Value
                            ? toZigzag({builder, sums[role - Attention::Key]})
                            : joinQueries(role));
    return results;
  }

private:
  /// One half of the queries with their operands, and their results so far.
  struct Queries {
    Attention operands;
    std::map<Attention::Role, Value> results;
  };

  /// The position of a half of a rank's shard, after the swap.
  Size startOf(int64_t rank, int64_t half, Size size) const {
    return half == 0 ? rank * size : (ranks - 1 - rank) * size + size / 2;
  }

  Sizes tableOf(const std::function<Size(int64_t rank)> &entry) const {
    Sizes table;
    llvm::transform(llvm::seq(ranks), std::back_inserter(table), entry);
    return table;
  }

  Sizes keyStarts(int64_t step, int64_t half) const {
    return tableOf([&](int64_t rank) {
      return isRing ? startOf((rank + ranks - step) % ranks, half, keyLength)
                    : Size();
    });
  }

  Sizes offsetsOf(int64_t half, int64_t step, int64_t keyHalf) const {
    Sizes keys = keyStarts(step, keyHalf);
    return tableOf(
        [&](int64_t rank) { return startOf(rank, half, length) - keys[rank]; });
  }

  /// A step that is left out must see nothing at any length that is run.
  bool seesAny(const Sizes &offsets) const {
    auto staysBelow = [](Size size, Size bound) {
      return size.typical() < bound.typical() && size < bound;
    };
    const Band &band = whole.band;
    Size rows = length / halves, columns = keyLength / keyHalves;
    return rows * columns != 0 && band.least <= band.most &&
           llvm::any_of(offsets, [&](Size offset) {
             return !staysBelow(offset + band.most, 1 - rows) &&
                    !staysBelow(columns - 1, offset + band.least);
           });
  }

  /// In step `i`, a rank has the keys of the rank `i` before it.
  Shape usefulSteps() const {
    Shape steps{0};
    for (int64_t step = 1; isRing && step < ranks; ++step)
      if (halves == 2 || seesAny(offsetsOf(0, step, 0)))
        steps.push_back(step);
    return steps;
  }

  Expr permute(Expr tensor, StringRef reason,
               const std::function<int64_t(int64_t)> &sourceOf) const {
    Value moved = tensor.apply<dist::PermuteOp>(
        ArrayRef(tableOf(sourceOf).values()), whole.axes);
    Location place = withoutMetadata(builder.getLoc());
    moved.setLoc(withMetadata(
        place, dist::CauseAttr::get(builder.getContext(),
                                    whole.axes.getValue().front().index,
                                    nn::AttentionOp::getOperationName(), place,
                                    reason, /*conflict=*/false)));
    return tensor.with(moved);
  }

  Expr rotate(Expr tensor, int64_t distance) const {
    if (distance == 0)
      return tensor;
    return permute(
        tensor, "the keys and values go round a ring",
        [&](int64_t rank) { return (rank + ranks - distance) % ranks; });
  }

  Expr swap(Expr tensor) const {
    return permute(tensor, "a zigzag evens out the masked work",
                   [&](int64_t rank) { return ranks - 1 - rank; });
  }

  Expr halfOf(Expr tensor, int64_t dim, int64_t half) const {
    Size size = tensor.shape()[dim] / 2;
    return half == 0 ? tensor.narrow(dim, 0, size)
                     : swap(tensor.narrow(dim, size, size));
  }

  Expr join(ArrayRef<Value> parts, int64_t dim) const {
    Expr first(builder, parts[0]);
    Sizes shape = first.shape();
    shape[dim] *= std::ssize(parts);
    return parts.size() == 1
               ? first
               : first.with(nn::ConcatOp::create(
                     builder, dist::withShape(first.type(), shape), parts,
                     dim));
  }

  /// Zigzags a shard of keys, or undoes that.
  Expr toZigzag(Expr keys) const {
    if (keyHalves == 1)
      return keys;
    return join({halfOf(keys, sequence, 0), halfOf(keys, sequence, 1)},
                sequence);
  }

  Queries partOfQueries(int64_t half) const {
    Attention part = whole;
    part.method.reset();
    for (Attention::Role role : whole.roles()) {
      std::optional<int64_t> rows = whole.dimOf(role, 's');
      if (halves == 1 || !rows)
        continue;
      auto take = [&](Expr tensor, int64_t dim) {
        return halfOf(tensor, dim, half);
      };
      Expr tensor(builder, whole[role]);
      part[role] =
          whole.dimOf(role, 't')
              ? changeAlong(tensor, *rows, length / 2, matrixSizeOf(tensor),
                            take,
                            [&](Value value) { return dependsOnRank(value); })
              : take(tensor, *rows);
    }
    return {part};
  }

  /// Whether a value comes from the rank's own position, and so does not go
  /// with the queries that the rank has swapped in.
  bool dependsOnRank(Value value) const {
    SetVector<Operation *> ops;
    ops.insert(value.getDefiningOp());
    for (size_t next = 0; next < ops.size(); ++next) {
      if (auto offset = dyn_cast_if_present<dist::BlockOffsetOp>(ops[next]);
          offset &&
          overlaps(offset.getAxes().getValue(), whole.axes.getValue()))
        return true;
      if (isa_and_present<ElementOpInterface, ViewOpInterface>(ops[next]))
        for (Value operand : ops[next]->getOperands())
          ops.insert(operand.getDefiningOp());
    }
    return false;
  }

  /// Gives a call the columns of its masks that belong to the keys in hand.
  void takeColumns(Attention &call, const Sizes &starts) const {
    Size size = keyLength / keyHalves;
    for (Attention::Role role : call.roles()) {
      std::optional<int64_t> columns = whole.dimOf(role, 't');
      if (!columns || !isRing)
        continue;
      Expr mask(builder, call[role]);
      call[role] = changeAlong(
          mask, *columns, size, matrixSizeOf(mask),
          [&](Expr tensor, int64_t dim) {
            return tensor.narrowAt(
                dim, nn::entryOfRank(builder, whole.axes, starts), size);
          });
    }
  }

  /// Makes the calls of one step. In the backward pass, returns the gradients
  /// of the keys and of the values in hand.
  SmallVector<Value> attendTo(Expr keys, Expr values, int64_t step) {
    std::array<SmallVector<Value>, 2> gradients;
    Size size = keyLength / keyHalves;
    for (int64_t keyHalf = 0; keyHalf < keyHalves; ++keyHalf) {
      std::array<Value, 2> sums;
      for (auto [half, own] : llvm::enumerate(queries)) {
        Attention call = own.operands;
        call[Attention::Key] = keys.narrow(sequence, keyHalf * size, size);
        call[Attention::Value] = values.narrow(sequence, keyHalf * size, size);
        call.offsets = offsetsOf(static_cast<int64_t>(half), step, keyHalf);
        takeColumns(call, keyStarts(step, keyHalf));
        Operation *op = call.build(builder);
        if (!whole.isBackward()) {
          merge(own,
                {{builder, op->getResult(0)}, {builder, op->getResult(1)}});
          continue;
        }
        addTo(own.results[Attention::Query], {builder, op->getResult(0)});
        for (unsigned side : {0, 1})
          addTo(sums[side], {builder, op->getResult(1 + side)});
        for (auto [role, part] :
             llvm::zip(whole.wanted, op->getResults().drop_front(3)))
          placeColumns(own, role, {builder, part}, keyStarts(step, keyHalf));
      }
      for (auto [all, sum] : llvm::zip(gradients, sums))
        all.push_back(sum);
    }
    if (!whole.isBackward())
      return {};
    return {join(gradients[0], sequence), join(gradients[1], sequence)};
  }

  void merge(Queries &own, PartialSoftmax part) const {
    Value &output = own.results[Attention::Output],
          &lse = own.results[Attention::Lse];
    if (output) {
      PartialSoftmax before{{builder, output}, {builder, lse}};
      Expr total = stored(before.totalWith(part.lse));
      part = {stored(before.shareOf(total) + part.shareOf(total)), total};
    }
    output = part.output;
    lse = part.lse;
  }

  void placeColumns(Queries &own, Attention::Role role, Expr part,
                    const Sizes &starts) const {
    Value &all = own.results[role];
    if (!all)
      all = Expr::splat(
          builder,
          dist::withShape(part.type(), dist::shapeOf(own.operands[role])), 0);
    all = part.with(all).updateAt(
        part.rank() - 1, nn::entryOfRank(builder, whole.axes, starts), part);
  }

  Expr joinQueries(Attention::Role role) {
    SmallVector<Value> parts;
    for (Queries &own : queries)
      parts.push_back(own.results.at(role));
    if (halves == 2)
      parts[1] = swap({builder, parts[1]});
    return join(parts, *whole.dimOf(role, 's'));
  }

  const Attention &whole;
  ImplicitLocOpBuilder &builder;
  int64_t ranks;
  bool isRing;
  /// The queries and the keys that a rank has, and the dim that counts them.
  Size length, keyLength, sequence;
  int64_t halves, keyHalves;
  std::vector<Queries> queries;
};

void expandAttention(Operation *op) {
  Attention parts = Attention::of(op);
  Value sinks = std::exchange(parts[Attention::Sinks], {});
  if (!sinks && !parts.method)
    return;
  dist::InheritingBuilder builder(op);
  SmallVector<Value> results =
      parts.method ? ContextExpander(parts, builder).run()
                   : SmallVector<Value>(parts.build(builder)->getResults());
  if (sinks && !parts.isBackward()) {
    PartialSoftmax keys{{builder, results[0]}, {builder, results[1]}};
    Expr total =
        keys.totalWith(keys.lse.with(sinks)
                           .convert(keys.lse.elementType())
                           .repeat(keys.lse.shape(), keys.lse.rank() - 1));
    results = {keys.shareOf(total), total};
  }
  for (auto [old, result] : llvm::zip(op->getResults(), results))
    old.replaceAllUsesWith(
        Expr(builder, result).convert(getElementTypeOrSelf(old)));
  op->erase();
}

struct ExpandAttentionPass
    : ModulePass<impl::ExpandAttentionBase<ExpandAttentionPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<ModuleOp>> programs =
        requirePrograms(module, /*pruned=*/true);
    if (failed(programs))
      return failure();
    for (ModuleOp program : *programs) {

      for (auto function : program.getOps<func::FuncOp>())
        for (Block *body : bodiesOf(function)) {
          auto ops = nn::attentionsIn(*body);
          llvm::for_each(ops, expandAttention);
          if (!ops.empty())
            eraseUnused(*body, wouldOpBeTriviallyDead);
        }
    }
    return success();
  }
};

} // namespace
} // namespace distopt

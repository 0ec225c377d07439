// A merge sort in which each element finds its own place by a binary search. A
// pass is then one kernel whose iterations are independent, on any back end. An
// element's place in a merged pair of runs is its place in its own run, plus
// the number of elements of the other run that precede it.
//
// For example, the argsort of the keys [30, 10, 20, 0] takes two passes:
//
//   [0] [1] [2] [3]  ->  [1, 0] [3, 2]  ->  [3, 1, 2, 0]
//
// In the second pass, position 1, whose key is 10, is first in its run and
// follows one key of the other run, so it goes to place 0 + 1.

#include "Sort.h"

#include "ExternalModels.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using distopt::exec::Buffer;
using distopt::exec::Index;
using distopt::exec::Indices;
using distopt::exec::KernelBuilder;
using distopt::exec::Lowering;

namespace distopt::nn {

namespace {

/// The kernel that merges each two neighbouring sorted runs of positions.
class MergePass {
public:
  /// `length` is a power of two. Runs of one position need no buffer.
  MergePass(const SortProblem &problem, Lowering &lowering,
            std::optional<Buffer> runs, int64_t length)
      : problem(problem), runs(runs), length(length), kernel(lowering),
        body(kernel.body()), at(kernel.addLoops(dist::shapeOf(problem.type))) {}

  void writeTo(Buffer merged) {
    Value place = kernel.valueOf(at[problem.dim]);
    Value position = positionAt(place);
    Value pairStart = bitsOf(place, -2 * length);
    Value inSecondRun = isLess(integer(0), bitsOf(place, length));
    Value otherStart = arith::SelectOp::create(body, inSecondRun, pairStart,
                                               add(pairStart, integer(length)));
    Value passed = countBefore(keysOf(position), otherStart, inSecondRun);
    Value target = add(pairStart, add(bitsOf(place, length - 1), passed));
    kernel.store(merged, inRow(target), position);
    kernel.launch();
  }

private:
  /// How many positions of the run at `start` come before one with `keys`.
  Value countBefore(ValueRange keys, Value start, Value tiesComeBefore) {
    Value size = integer(dist::shapeOf(problem.type)[problem.dim]);
    Value end = arith::MinSIOp::create(body, add(start, integer(length)), size);
    Value last = add(end, integer(-1)), count = integer(0);
    for (int64_t distance = length; distance > 0; distance /= 2) {
      Value probe = add(start, add(count, integer(distance - 1)));
      Value other = positionAt(arith::MinSIOp::create(body, probe, last));
      Value passes =
          arith::AndIOp::create(body, isLess(probe, end),
                                precedes(keysOf(other), keys, tiesComeBefore));
      count = arith::SelectOp::create(body, passes,
                                      add(count, integer(distance)), count);
    }
    return count;
  }

  Value precedes(ValueRange lhs, ValueRange rhs, Value ifTied) {
    if (lhs.empty())
      return ifTied;
    Value byRest = precedes(lhs.drop_front(), rhs.drop_front(), ifTied);
    Value less = isLess(lhs[0], rhs[0]), greater = isLess(rhs[0], lhs[0]);
    return arith::SelectOp::create(
        body, arith::OrIOp::create(body, less, greater), less, byRest);
  }

  Value isLess(Value lhs, Value rhs) {
    using namespace arith;
    if (Type type = lhs.getType(); !isa<FloatType>(type))
      return CmpIOp::create(
          body, type.isInteger(1) ? CmpIPredicate::ult : CmpIPredicate::slt,
          lhs, rhs);
    Value isNumber = CmpFOp::create(body, CmpFPredicate::OEQ, lhs, lhs);
    Value beforeNan = CmpFOp::create(body, CmpFPredicate::UNE, rhs, rhs);
    Value less = CmpFOp::create(body, CmpFPredicate::OLT, lhs, rhs);
    return arith::SelectOp::create(body, beforeNan, isNumber, less);
  }

  Indices inRow(Value index) {
    Indices moved = at;
    moved[problem.dim] = Index::of(index);
    return moved;
  }
  Value positionAt(Value place) {
    return runs ? kernel.load(*runs, inRow(place)) : place;
  }
  SmallVector<Value> keysOf(Value position) {
    return problem.keysAt(kernel, inRow(position));
  }

  Value integer(Size value) { return exec::buildInteger(body, value); }
  Value add(Value lhs, Value rhs) {
    return arith::AddIOp::create(body, lhs, rhs);
  }
  Value bitsOf(Value value, int64_t mask) {
    return arith::AndIOp::create(body, value, integer(mask));
  }

  const SortProblem &problem;
  std::optional<Buffer> runs;
  int64_t length;
  KernelBuilder kernel;
  ImplicitLocOpBuilder &body;
  Indices at;
};

} // namespace

void sortInto(Buffer order, const SortProblem &problem, Lowering &lowering) {
  std::optional<Buffer> runs;
  int64_t length = 1,
          capacity = capacityFor(dist::shapeOf(problem.type)[problem.dim]);
  for (; 2 * length < capacity; length *= 2) {
    Buffer merged = lowering.allocate(problem.type);
    MergePass(problem, lowering, runs, length).writeTo(merged);
    runs = merged;
  }
  MergePass(problem, lowering, runs, length).writeTo(order);
}

static void lowerOp(ArgsortOp op, Lowering &lowering) {
  auto keysAt = [&](KernelBuilder &kernel, const Indices &at) {
    return kernel.elements(op.getKeys(), at);
  };
  sortInto(lowering.define(op.getResult()), {op.getType(), op.getDim(), keysAt},
           lowering);
}

void attachSort(MLIRContext &context) {
  exec::attach<exec::AsBuffers, ArgsortOp>(context);
}

} // namespace distopt::nn

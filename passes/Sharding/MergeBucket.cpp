// Turns a bucket into one collective on a flat buffer. For an all-reduce or an
// all-gather, the operands are packed one after another. For a reduce-scatter,
// the pieces are interleaved, so that each rank receives its own piece of every
// tensor. With two ranks and two [8, 8] gradients:
//
//   concat           [2, 32], [2, 32] -> [2, 64]
//   reduce_scatter   [2, 64] -> [64]
//   unpack           from 0 and from 32, each [4, 8]

#include "MergeBucket.h"

#include "distopt/Exec/Exec.h"
#include "distopt/NN/Expr.h"
#include "passes/Analysis/Causes.h"

#include <numeric>

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {
namespace {

/// Returns the number of elements in one rank's piece of the call.
Size pieceOf(Operation *call) {
  return std::ranges::min(numElementsOf(call->getOperand(0)),
                          numElementsOf(call->getResult(0)), {},
                          &Size::magnitude);
}

Shape typicalPiecesOf(ArrayRef<Operation *> calls) {
  return Sizes(llvm::map_to_vector(calls, pieceOf)).typical();
}

/// Moves the views that put a call's pieces in order to before `start`, and
/// returns the call.
Operation *prepareCall(StartOp start, OpResult output) {
  Operation *op = *output.user_begin();
  output.replaceAllUsesWith(start.getOperand(output.getResultNumber()));
  for (; isa<ViewOpInterface>(op); op = *op->user_begin())
    op->moveBefore(start);
  return op;
}

/// A rank's piece of the bucket is its pieces of the tensors, one after
/// another.
Value buildOperand(ImplicitLocOpBuilder &builder, ArrayRef<Operation *> calls,
                   int64_t ranks, Size elements) {
  auto inputs = llvm::map_to_vector(
      calls, [](Operation *call) { return call->getOperand(0); });
  auto type = cast<RankedTensorType>(inputs.front().getType());
  if (!isa<ReduceScatterOp>(calls.front()))
    return PackOp::create(builder, withShape(type, {elements}), inputs);
  for (auto [input, call] : llvm::zip(inputs, calls))
    input = Expr(builder, input).reshape({ranks, pieceOf(call)});
  return nn::ConcatOp::create(builder, withShape(type, {ranks, elements}),
                              inputs,
                              /*dim=*/1);
}

Value buildResult(Operation *call, Value bucket, int64_t ranks, Size first) {
  InheritingBuilder builder(call);
  Value own = call->getResult(0);
  if (!isa<AllGatherOp>(call))
    return UnpackOp::create(builder, own.getType(), bucket, first);
  return Expr(builder, bucket)
      .slice({ranks, pieceOf(call)}, {0, first}, {1, 1})
      .reshape(shapeOf(own));
}

/// Copying large tensors into one buffer would cost more than it saves. A
/// library can still run their collectives as one call.
bool isBetterCoalesced(ArrayRef<Operation *> calls) {
  constexpr int64_t kLeastMeanElements = 1 << 16;
  auto elementOf = [](Operation *call) {
    return getElementTypeOrSelf(call->getResult(0));
  };
  auto scatter = dyn_cast<ReduceScatterOp>(calls.front());
  bool sumsFloats = scatter && scatter.getReduction() == Reduction::Sum &&
                    isa<FloatType>(elementOf(scatter));
  if (!isa<AllGatherOp>(calls.front()) && !sumsFloats)
    return false;
  Size elements = 0;
  for (Operation *call : calls)
    elements +=
        numElementsOf(scatter ? call->getOperand(0) : call->getResult(0));
  return elements.typical() >= kLeastMeanElements * std::ssize(calls) ||
         !llvm::all_equal(llvm::map_range(calls, elementOf));
}

void coalesce(StartOp start, ArrayRef<Operation *> calls) {
  SmallVector<Value> inputs;
  SmallVector<Type> types;
  for (Operation *call : calls) {
    inputs.push_back(call->getOperand(0));
    types.push_back(call->getResult(0).getType());
  }
  InheritingBuilder builder(start);
  builder.setLoc(locationOfBucket(calls, typicalPiecesOf(calls)));
  auto merged = CoalescedOp::create(
      builder, types, inputs, isa<ReduceScatterOp>(calls.front()),
      calls.front()->getAttrOfType<AxesAttr>("axes"));
  mergeConflicts(merged, calls);
  for (auto [call, result] : llvm::zip(calls, merged.getOutputs())) {
    call->getResult(0).replaceAllUsesWith(result);
    call->erase();
  }
}

void merge(StartOp start, MutableArrayRef<Operation *> calls) {
  // A bucket has no padding, so odd sizes go last, where they misalign least.
  constexpr int64_t kEnough = 256;
  std::ranges::stable_sort(calls, std::greater<>(), [](Operation *call) {
    return std::gcd(pieceOf(call).knownDivisor(), kEnough);
  });
  Size elements = 0;
  for (Operation *call : calls)
    elements += pieceOf(call);
  int64_t ranks =
      sizeOf(calls.front()->getAttrOfType<AxesAttr>("axes").getValue());

  InheritingBuilder builder(start);
  Value operand = buildOperand(builder, calls, ranks, elements);
  Operation *merged = builder.clone(*calls.front());
  merged->setLoc(locationOfBucket(calls, typicalPiecesOf(calls)));
  mergeConflicts(merged, calls);
  merged->setOperand(0, operand);
  Value bucket = merged->getResult(0);
  bucket.setType(withShape(bucket.getType(), isa<AllGatherOp>(merged)
                                                 ? Sizes{ranks, elements}
                                                 : Sizes{elements}));
  Size first = 0;
  for (Operation *call : calls) {
    call->getResult(0).replaceAllUsesWith(
        buildResult(call, bucket, ranks, first));
    first += pieceOf(call);
    call->erase();
  }
}

} // namespace

void mergeBucket(StartOp start) {
  SmallVector<Operation *> calls;
  for (OpResult output : start->getResults()) {
    Operation *call = prepareCall(start, output);
    // A collective's tensor is empty on all ranks of its group or on none.
    if (isa<ExchangeOp>(call) || pieceOf(call) != 0)
      calls.push_back(call);
  }
  if (calls.size() == 1)
    calls.front()->moveBefore(start);
  else if (!calls.empty() && isBetterCoalesced(calls))
    coalesce(start, calls);
  else if (!calls.empty())
    merge(start, calls);
  start.erase();
}

} // namespace distopt

// Makes each backward pass of an attention compute the scores again, from the
// queries, the keys and the rows' statistics, as FlashAttention does. Then no
// scores are saved, and `nn-block-attention` never has to store them all at
// once.
//
//   forward:   s = matmul(q, k)               [seq, seq]
//              m = max(s); e = exp(s - m)     m is [seq], and is saved
//   backward:  e' = exp(matmul(q, k) - m)     replaces the uses of e
//
// The match follows the data flow, so it also finds a backward pass that
// another framework has written.

#include "BackwardPass.h"
#include "passes/Analysis/AttentionScores.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_RECOMPUTESCORES
#include "distopt/Passes/Passes.h.inc"

namespace {

int64_t sizeOf(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getNumElements();
}

bool isBefore(Operation *a, Operation *b) { return a->isBeforeInBlock(b); }

/// The ops that are computed from one product of queries and keys, and whose
/// results are at least as large as that product.
class Scores {
public:
  explicit Scores(Operation *product) : size(sizeOf(product->getResult(0))) {
    derived.insert(product);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows in the loop.
    for (size_t next = 0; next < derived.size(); ++next)
      for (Operation *user : derived[next]->getUsers())
        (!isContraction(user) && isLarge(user) ? derived : readers)
            .insert(user);
  }

  /// Returns the readers of the scores in each pass after the first, with one
  /// list for each pass. Two readers are in different passes if their places
  /// differ, or if other heavy work lies between them.
  SmallVector<SmallVector<Operation *>> findLateReaders() const {
    if (llvm::none_of(derived, llvm::IsaPred<nn::ExpOp>) ||
        !llvm::all_of(readers, worksOnSlices))
      return {};
    SmallVector<Operation *> sorted(readers.begin(), readers.end());
    llvm::sort(sorted, isBefore);
    SmallVector<SmallVector<Operation *>> passes;
    for (Operation *reader : sorted) {
      if (passes.empty() || areApart(passes.back().back(), reader))
        passes.emplace_back();
      passes.back().push_back(reader);
    }
    // Logits, unlike scores, are not multiplied in their first pass.
    if (passes.empty() || llvm::none_of(passes[0], isContraction))
      return {};
    passes.erase(passes.begin());
    return passes;
  }

  /// Gives the readers of one pass their own copies of the large ops.
  void repeatFor(ArrayRef<Operation *> pass, int64_t number) {
    // The product reads the saved queries and keys.
    Cloner cloner([&](OpOperand &operand, Operation *) {
      return !isContraction(operand.getOwner()) &&
             isLarge(operand.get().getDefiningOp());
    });
    for (Operation *reader : pass)
      for (OpOperand &operand : reader->getOpOperands())
        if (derived.contains(operand.get().getDefiningOp()))
          cloner.useCopy(operand);
    llvm::append_range(copied, cloner.originals());
    // CSE would merge the two products.
    if (Operation *copy = cloner.copyOf(derived.front()))
      copy->setDiscardableAttr(kRecompute,
                               Builder(copy).getI64IntegerAttr(number));
  }

  /// The ops that have a copy.
  SmallVector<Operation *> copied;

private:
  bool isLarge(Operation *op) const {
    return op && worksOnSlices(op) && sizeOf(op->getResult(0)) >= size;
  }

  bool areApart(Operation *first, Operation *second) const {
    if (getPlace(first) != getPlace(second))
      return true;
    for (Operation *op = first->getNextNode(); op != second;
         op = op->getNextNode())
      if (isContraction(op) && !isLarge(op))
        return true;
    return false;
  }

  int64_t size;
  SetVector<Operation *> derived;
  /// The ops that reduce the scores to something smaller, or use them in a
  /// matmul.
  SetVector<Operation *> readers;
};

void recomputeScores(func::FuncOp function) {
  const Mesh &mesh = getMesh(function).getValue();
  Coordinates first(mesh.axes.size());
  // MLIR renumbers a block's ops after each change, so all matches are found
  // before any op is copied.
  SmallVector<std::pair<Scores, SmallVector<SmallVector<Operation *>>>, 0>
      found;
  for (Operation *op : llvm::make_pointer_range(function.front())) {
    if (!isContraction(op) ||
        !matchScores(op, getLayout(op->getResult(0)).localShape(mesh, first)))
      continue;
    Scores scores(op);
    if (auto passes = scores.findLateReaders(); !passes.empty()) {
      remarkDone(op, "dist-recompute-scores")
          << remark::add("the backward pass computes these scores again");
      found.emplace_back(std::move(scores), std::move(passes));
    }
  }

  DenseSet<Operation *> copied;
  for (auto &[scores, passes] : found) {
    for (auto [number, pass] : llvm::enumerate(passes))
      scores.repeatFor(pass, static_cast<int64_t>(number));
    copied.insert_range(scores.copied);
  }
  eraseUnused(function.front(),
              [&](Operation *op) { return copied.contains(op); });
}

struct RecomputeScoresPass
    : ModulePass<impl::RecomputeScoresBase<RecomputeScoresPass>,
                 Sizes::Placeholders> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function =
        requireBackwardPhases(module, State::Complete);
    if (succeeded(function))
      recomputeScores(*function);
    return function;
  }
};

} // namespace
} // namespace distopt

#include "RecomputeScores.h"

#include "passes/Analysis/Provenance.h"
#include "passes/Analysis/Scores.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

int64_t sizeOf(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getNumElements();
}

bool isBefore(Operation *a, Operation *b) { return a->isBeforeInBlock(b); }

/// All that is computed from one product of queries and keys, and is as large.
class Scores {
public:
  explicit Scores(Operation *product) : size(sizeOf(product->getResult(0))) {
    derived.insert(product);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows in the loop.
    for (size_t next = 0; next < derived.size(); ++next)
      for (Operation *user : derived[next]->getUsers())
        (!isa<nn::MatmulOp>(user) && isLarge(user) ? derived : readers)
            .insert(user);
  }

  /// Those of the second pass and later, a list for each. Two passes are apart
  /// in their phase, or by some other heavy work.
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
    if (passes.empty() || llvm::none_of(passes[0], llvm::IsaPred<nn::MatmulOp>))
      return {};
    passes.erase(passes.begin());
    return passes;
  }

  /// Gives the readers of one pass their own copies of the large ops.
  void repeatFor(ArrayRef<Operation *> pass, int64_t number) {
    copies.clear();
    for (Operation *reader : pass)
      for (OpOperand &operand : reader->getOpOperands())
        if (derived.contains(operand.get().getDefiningOp()))
          operand.set(copyOf(operand.get(), reader));
    // CSE would merge the two products.
    if (Operation *copy = copies.lookup(derived.front()))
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
      if (isa<nn::MatmulOp>(op) && !isLarge(op))
        return true;
    return false;
  }

  Value copyOf(Value value, Operation *reader) {
    Operation *op = value.getDefiningOp();
    if (!isLarge(op))
      return value;
    if (!copies.contains(op)) {
      Operation *copy = op->clone();
      if (!isa<nn::MatmulOp>(op))
        for (OpOperand &operand : copy->getOpOperands())
          operand.set(copyOf(operand.get(), reader));
      copies[op] = InheritingBuilder(reader).insert(copy);
      copied.push_back(op);
    }
    return copies.at(op)->getResult(0);
  }

  int64_t size;
  SetVector<Operation *> derived;
  /// The ops that make something smaller of them, or multiply them.
  SetVector<Operation *> readers;
  DenseMap<Operation *, Operation *> copies;
};

} // namespace

void recomputeScores(func::FuncOp function) {
  const Mesh &mesh = getMesh(function).getValue();
  Coordinates first(mesh.axes.size());
  // A block's order is worked out anew after each change, so all are found
  // first.
  SmallVector<std::pair<Scores, SmallVector<SmallVector<Operation *>>>, 0>
      found;
  for (auto op : function.getOps<nn::MatmulOp>()) {
    if (!matchScores(op, getLayout(op).localShape(mesh, first)))
      continue;
    Scores scores(op);
    if (auto passes = scores.findLateReaders(); !passes.empty())
      found.emplace_back(std::move(scores), std::move(passes));
  }

  DenseSet<Operation *> copied;
  for (auto &[scores, passes] : found) {
    for (auto [number, pass] : llvm::enumerate(passes))
      scores.repeatFor(pass, static_cast<int64_t>(number));
    copied.insert_range(scores.copied);
  }
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (op.use_empty() && copied.contains(&op))
      op.erase();
}

} // namespace distopt

// Cancels a mixture's sort against its inverse. Write S(v) for the rows of v in
// the sorted order. The sort's result is S(iota), and one walk over the later
// ops finds the v of each sorted value:
//
//   x[S(i)]                          = S(x[i])
//   f(S(a), S(b))                    = S(f(a, b))      for an op on single rows
//   grouped_matmul(S(a), w, ends)    = S(routed_matmul(a, w, ids))
//
// Where the program leaves the sorted order, it takes the unsorted value:
//
//   S(a)[inverse]                    = a
//   scatter(S(a) to S(iota))         = a
//   scatter_add(S(a) to S(iota / 2)) = the sum of each two rows of a
//   sum of the rows of S(a)          = sum of the rows of a
//
// A program that is differentiated already also enters the order again, by
// scatter_add(a to inverse) = S(a).

#include "Unsort.h"

#include "ElementBounds.h"
#include "Histograms.h"
#include "distopt/NN/EinsumSpec.h"
#include "passes/Analysis/Rows.h"
#include "passes/Analysis/TensorExpression.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using distopt::dist::numElementsOf;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {
namespace {

/// Builds the routed form of a grouped matmul. A transpose of the experts'
/// matrices goes into the spec.
Value buildRouted(ImplicitLocOpBuilder &builder, nn::GroupedMatmulOp op,
                  Value lhs, Value rhs, Value ids) {
  nn::EinsumSpec spec(op.getSpec());
  std::string letters = spec.rhs.str();
  if (auto transpose = rhs.getDefiningOp<nn::TransposeOp>();
      transpose && transpose.getPermutation() == ArrayRef<int64_t>{0, 2, 1}) {
    rhs = transpose.getInput();
    std::swap(letters[1], letters[2]);
  }
  Expr result(builder, nn::RoutedMatmulOp::create(
                           builder, op.getType(),
                           nn::EinsumSpec::join(spec.lhs, letters, spec.result),
                           lhs, rhs, ids));
  return op.getSofar() ? result.with(op.getSofar()) + result : result;
}

/// Returns the indices of a gather or a scatter that moves whole rows, or null.
Value rowIndicesOf(StringRef text, ValueRange indices) {
  nn::EinsumSpec spec(text);
  if (indices.size() != 1 || !spec.lhs.starts_with('*') || spec.rhs.empty() ||
      spec.result != (spec.rhs.take_front() + spec.lhs.drop_front()).str())
    return {};
  bool variesInRows =
      llvm::any_of(llvm::seq<int64_t>(1, std::ssize(spec.rhs)),
                   [&](int64_t dim) { return variesAlong(indices[0], dim); });
  return variesInRows ? Value() : indices[0];
}

class Unsorter {
public:
  explicit Unsorter(nn::ArgsortOp sort)
      : sort(sort), keys(beforeReshapes(sort.getKeys()[0])),
        pairs(numElementsOf(keys)),
        choices(shapeOf(keys).size() > 1 ? shapeOf(keys).back().value() : 1) {}

  bool groupsAnyMatmul() {
    return llvm::any_of(sort->getBlock()->getOps<nn::GroupedMatmulOp>(),
                        [&](nn::GroupedMatmulOp op) { return goesBySort(op); });
  }

  void run() {
    SiblingBuilder builder(sort);
    Expr chosen = Expr(builder, keys)
                      .convert(builder.getI64Type())
                      .reshape({pairs / choices, choices});
    Bounds range = ElementBounds().ofAll(keys);
    if (range.least < 0)
      chosen = chosen.apply<nn::MaxOp>(Value(chosen.like(0)));
    if (auto largest = static_cast<double>(largestId.value_or(0));
        range.most > largest)
      chosen = chosen.apply<nn::MinOp>(Value(chosen.like(largest)));
    ids = chosen;
    unsorted[sort] = Expr::iota(builder, {pairs}, 0);
    for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
             std::next(sort->getIterator()), sort->getBlock()->end())))
      if (op.getNumResults() == 1 && op.getNumOperands() > 0)
        visit(&op);
  }

private:
  bool goesBySort(nn::GroupedMatmulOp op) {
    auto [known, isNew] = largestIds.try_emplace(op.getEnds());
    if (isNew)
      known->second = largestIdOf(op.getEnds(), sort);
    largestId = largestId ? largestId : known->second;
    return known->second && known->second == largestId &&
           shapeOf(op.getLhs())[0] == pairs;
  }

  /// Returns the v for which a tensor of pairs is S(v), or null.
  Value unsortedOf(Value tensor) const {
    return unsorted.lookup_or(tensor,
                              variesAlong(tensor, 0) ? Value() : tensor);
  }

  /// Returns whether the index in each row `r` is `r / divisor`. With `given`,
  /// it is that tensor's element which is `r`.
  bool countsRows(Value indices, int64_t divisor, Value given = {}) const {
    if (!indices || shapeOf(indices)[0] != pairs)
      return false;
    auto step = static_cast<double>(divisor);
    double tokens = std::floor(upperBoundOf(pairs) / step),
           width =
               static_cast<double>((numElementsOf(indices) / pairs).value());
    // The first token is taken apart, since a sign tells it from the others.
    for (auto [first, last] : {std::pair(0.0, 0.0), {1.0, tokens - 1}})
      for (int64_t choice = 0; choice < divisor && first <= last; ++choice) {
        ElementBounds bounds(first, last);
        auto rest = static_cast<double>(choice);
        Bounds position{rest * width, rest * width, step * width};
        if (given)
          bounds.assume(given, {rest, rest, step});
        Bounds index = bounds.at(
            indices, given ? Bounds{0, tokens * step * width - 1} : position);
        if (index != Bounds{0, 0, 1} &&
            (first < last || index != Bounds::of(first)))
          return false;
      }
    return true;
  }

  bool isInverse(Value indices) const {
    return llvm::any_of(inverses, [&](Value inverse) {
      return countsRows(indices, 1, inverse);
    });
  }

  Sizes byToken(Sizes shape) const {
    shape[0] = pairs / choices;
    shape.insert(shape.begin() + 1, choices);
    return shape;
  }

  void visit(Operation *op) {
    bool isDone = TypeSwitch<Operation *, bool>(op)
                      .Case<nn::GroupedMatmulOp, nn::GatherOp, nn::ScatterOp,
                            nn::ScatterAddOp, nn::ArgsortOp>(
                          [&](auto typed) { return rewrite(typed); })
                      .Default(false);
    auto sorted = llvm::find_if(op->getOpOperands(), [&](OpOperand &operand) {
      return unsorted.contains(operand.get());
    });
    if (isDone || sorted == op->getOpOperands().end())
      return;
    if (std::optional<RowOperands> rows = mapsRows(op);
        rows && (*rows)[sorted->getOperandNumber()]) {
      if (Value same = onUnsortedRows(op, *rows))
        unsorted[op->getResult(0)] = same;
    } else if (std::optional<RowOperands> reduced = reducesRows(*sorted)) {
      if (Value same = onUnsortedRows(op, *reduced))
        op->getResult(0).replaceAllUsesWith(same);
    }
  }

  /// Returns the op's result for unsorted operands, or null if one is unknown.
  Value onUnsortedRows(Operation *op, const RowOperands &rows) const {
    SmallVector<Value> operands(op->getOperands());
    for (auto [operand, hasRows] : llvm::zip(operands, rows))
      operand = hasRows ? unsortedOf(operand) : operand;
    if (llvm::is_contained(operands, Value()))
      return {};
    // Front ends guard their indices, and add scatters to zeros.
    if (isa<nn::SelectOp, nn::AddOp>(op)) {
      Bounds first = ElementBounds().ofAll(operands[0]);
      if (first == Bounds::of(0))
        return operands.back();
      if (first == Bounds::of(1) && isa<nn::SelectOp>(op))
        return operands[1];
    }
    Operation *copy = OpBuilder(op).clone(*op);
    copy->setOperands(operands);
    return copy->getResult(0);
  }

  bool rewrite(nn::GroupedMatmulOp op) {
    bool givesMatrices = op.getType().getRank() == 3;
    if (!goesBySort(op))
      return true;
    Value lhs = unsortedOf(op.getLhs()),
          rhs = givesMatrices ? unsortedOf(op.getRhs()) : op.getRhs();
    if (!lhs || !rhs)
      return true;
    SiblingBuilder builder(op);
    Expr routed(builder, buildRouted(builder, op, lhs, rhs, ids));
    Value same = givesMatrices ? routed : routed.take(0, sort);
    if (!givesMatrices)
      unsorted[same] = routed;
    op.replaceAllUsesWith(same);
    op.erase();
    return true;
  }

  bool rewrite(nn::GatherOp op) {
    Value indices = rowIndicesOf(op.getSpec(), op.getIndices());
    if (Value table = unsorted.lookup(op.getInput());
        table && isInverse(indices)) {
      op.replaceAllUsesWith(table);
      return true;
    }
    SiblingBuilder builder(op);
    Expr table(builder, op.getInput());
    Value own = indices ? unsorted.lookup(indices) : Value();
    if (own && table.shape()[0] == pairs && countsRows(own, 1))
      unsorted[op] = table;
    else if (own && table.shape()[0] * choices == pairs &&
             countsRows(own, choices))
      unsorted[op] = table.repeat(byToken(shapeOf(op)), 1).reshape(shapeOf(op));
    return unsorted.contains(op);
  }

  /// Rewrites a scatter of a row to each row, given the indices and the
  /// updates.
  bool rewritePermutation(Value result, Value indices, Value updates) {
    if (!indices || shapeOf(result)[0] != pairs)
      return false;
    if (isInverse(indices)) {
      unsorted[result] = updates;
      return true;
    }
    if (!countsRows(unsorted.lookup(indices), 1))
      return false;
    if (Value own = unsortedOf(updates))
      result.replaceAllUsesWith(own);
    else if (shapeOf(updates).size() == 1 && countsRows(updates, 1))
      inverses.push_back(result);
    return true;
  }

  bool rewrite(nn::ScatterOp op) {
    return op.getKind() == nn::ScatterKind::set &&
           rewritePermutation(op, rowIndicesOf(op.getSpec(), op.getIndices()),
                              op.getUpdates());
  }

  bool rewrite(nn::ScatterAddOp op) {
    Value indices = rowIndicesOf(op.getSpec(), op.getIndices());
    if (rewritePermutation(op, indices, op.getInput()))
      return true;
    if (!indices || shapeOf(op)[0] * choices != pairs ||
        !countsRows(unsorted.lookup(indices), choices) ||
        !unsortedOf(op.getInput()))
      return false;
    SiblingBuilder builder(op);
    Expr rows(builder, unsortedOf(op.getInput()));
    op.replaceAllUsesWith(Value(rows.reshape(byToken(rows.shape())).sum(1)));
    return true;
  }

  bool rewrite(nn::ArgsortOp op) {
    if (shapeOf(op).size() != 1 ||
        !countsRows(unsorted.lookup(op.getKeys()[0]), 1))
      return false;
    inverses.push_back(op);
    return true;
  }

  nn::ArgsortOp sort;
  Value keys, ids;
  Size pairs;
  int64_t choices;
  /// What `largestIdOf` gives for each tensor of ends, and for the first that
  /// goes by this sort.
  DenseMap<Value, std::optional<int64_t>> largestIds;
  std::optional<int64_t> largestId;
  /// Maps each S(v) to its v.
  DenseMap<Value, Value> unsorted;
  /// The tensors that hold each pair's place in the sorted order.
  SmallVector<Value> inverses;
};

} // namespace

void unsort(nn::ArgsortOp sort) {
  if (sort.getKeys().size() != 1 || shapeOf(sort).size() != 1 ||
      numElementsOf(sort) == 0 ||
      !getElementTypeOrSelf(sort.getKeys()[0]).isInteger())
    return;
  if (Unsorter unsorter(sort); unsorter.groupsAnyMatmul())
    unsorter.run();
}

void routeByGroup(nn::GroupedMatmulOp op) {
  SiblingBuilder builder(op);
  Expr ends(builder, op.getEnds());
  Sizes shape{shapeOf(op.getLhs())[0], ends.shape()[0]};
  Expr ids = Expr::iota(builder, shape, 0)
                 .compare(nn::Comparison::ge, ends.repeat(shape, 0))
                 .convert(ends.elementType())
                 .sum(1);
  op.replaceAllUsesWith(buildRouted(builder, op, op.getLhs(), op.getRhs(),
                                    ids.reshape({shape[0], 1})));
  op.erase();
}

} // namespace distopt

// Finds the keys that a mask hides from a band of queries. No kind of mask is
// recognised by its ops. Instead, `BoundsAnalysis` proves that a range of
// columns cannot change any op that reduces the scores: a matmul or a sum gets
// only zeros from it, and a maximum only masked scores. Such ranges are dropped
// from both ends of the row.
//
// For example, take a causal mask over 1024 keys, the rows [256, 384) and a
// granularity of 128. Each range from [896, 1024) down to [384, 512) is masked
// throughout, and [256, 384) is not, so the visible columns are [0, 384). A
// sliding window loses ranges at the start as well.

#include "Masking.h"

#include "distopt/Dist/Annotations.h"

using namespace mlir;

namespace distopt {
namespace {

using Member = ScoreRegion::Member;

/// A mask may add a huge negative number in place of -∞. The results of matmuls
/// are taken to be far smaller than that number in magnitude, and the number
/// far from overflowing.
constexpr Bounds kModerate{-1e20, 1e20};
constexpr double kLeastUnmasked = -1e25, kMostMasked = -1e29;

/// Looks through views and conversions, and stops at any value in `ends`.
Value sourceAmong(Value value, const DenseSet<Value> &ends) {
  while (!ends.contains(value) &&
         isa_and_present<nn::ConvertOp, nn::BroadcastOp, nn::ReshapeOp,
                         nn::TransposeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Returns the values that a softmax subtracts from each row's scores before
/// their exponential, such as the row's maximum. Any other value with one
/// number for each row could be part of a mask.
SmallVector<Value> statisticsOf(const ScoreRegion &region) {
  DenseSet<Value> ofRows;
  for (const Member &member : region.members)
    for (auto [operand, dims] :
         llvm::zip(member.op->getOperands(), member.operands))
      if (dims.row && !dims.column &&
          isa<FloatType>(getElementTypeOrSelf(operand)))
        ofRows.insert(operand);
  SmallVector<Value> statistics;
  for (const Member &member : region.members)
    if (isa<nn::ExpOp>(member.op))
      for (Value rest = member.op->getOperand(0);
           auto difference =
               sourceAmong(rest, ofRows).getDefiningOp<nn::SubOp>();
           rest = difference.getLhs())
        if (Value taken = sourceAmong(difference.getRhs(), ofRows);
            ofRows.contains(taken))
          statistics.push_back(taken);
  return statistics;
}

class MaskedRows {
public:
  MaskedRows(const ScoreRegion &region, Interval rows, int64_t granularity,
             BoundsAnalysis &bounds)
      : region(region), rows(rows), bounds(bounds) {
    // In a row that is masked throughout, a finite mask weighs all columns
    // alike. So the statistics are moderate only if every row sees some column.
    assume(/*statistics=*/kModerate);
    for (int64_t column = 0; column < region.columns && !rowsSeeAColumn;
         column += granularity)
      rowsSeeAColumn = allSee(column);
    if (!rowsSeeAColumn)
      assume(/*statistics=*/Bounds());
  }

  /// Whether `columns` add nothing to any result.
  bool canSkip(Interval columns) {
    return llvm::all_of(region.members, [&](const Member &member) {
      if (member.result.hasBoth() ||
          llvm::none_of(member.operands, std::mem_fn(&ScoreDims::hasBoth)))
        return true;
      auto reduce = dyn_cast<nn::ReduceOp>(member.op);
      if (reduce && reduce.getReduction() != Reduction::Sum)
        return reduce.getReduction() == Reduction::Max &&
               ofOperand(member, 0, columns).most <=
                   (rowsSeeAColumn ? kMostMasked : -HUGE_VAL);
      return llvm::any_of(llvm::seq(member.op->getNumOperands()),
                          [&](unsigned operand) {
                            return ofOperand(member, operand, columns).is(0);
                          });
    });
  }

private:
  void assume(Bounds statistics) {
    DenseMap<Value, Bounds> given;
    for (const Member &member : region.members)
      if (isa<ContractionOpInterface>(member.op))
        given[member.op->getResult(0)] = kModerate;
    for (Value statistic : statisticsOf(region))
      given[statistic] = statistics;
    bounds.assume(std::move(given));
  }

  /// Whether `column` is known to be unmasked in every row.
  bool allSee(int64_t column) {
    auto exponentials =
        llvm::make_filter_range(region.members, [](const Member &member) {
          return isa<nn::ExpOp>(member.op) && member.result.hasBoth();
        });
    return llvm::all_of(exponentials, [&](const Member &member) {
      return ofOperand(member, 0, {column, 1}).least >= kLeastUnmasked;
    });
  }

  Bounds ofOperand(const Member &member, unsigned number, Interval columns) {
    Value operand = member.op->getOperand(number);
    auto [row, column] = member.operands[number];
    if (!row || !column)
      return {};
    Box box;
    for (int64_t size : dist::shapeOf(operand))
      box.push_back({0, size});
    box[*row] = rows;
    box[*column] = columns;
    return bounds.of(operand, box);
  }

  const ScoreRegion &region;
  Interval rows;
  BoundsAnalysis &bounds;
  /// Whether each row is known to have a column that is not masked.
  bool rowsSeeAColumn = false;
};

} // namespace

Interval visibleColumns(const ScoreRegion &region, Interval rows,
                        int64_t granularity, BoundsAnalysis &bounds) {
  MaskedRows masked(region, rows, granularity, bounds);
  int64_t begin = 0, end = region.columns;
  while (begin + granularity < end && masked.canSkip({begin, granularity}))
    begin += granularity;
  for (int64_t last = roundUp(end, granularity) - granularity;
       last > begin && masked.canSkip({last, end - last}); last -= granularity)
    end = last;
  return {begin, end - begin};
}

} // namespace distopt

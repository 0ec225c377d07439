#ifndef DISTOPT_PASSES_EXPERTS_ROUTING_H
#define DISTOPT_PASSES_EXPERTS_ROUTING_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// The order of one rank's pairs by expert, and how many rows each rank has for
/// each expert. All visits by the same ids in one task share it.
class Routing {
public:
  /// Builds the ops at `builder`. The rank is at `at`.
  Routing(mlir::ImplicitLocOpBuilder &builder, nn::AtExpertsOp visit,
          const Coordinates &at);

  /// Returns a row for each pair, sorted by expert, from rows of `kind`, which
  /// is `t` or `p`.
  nn::Expr sorted(nn::Expr rows, char kind) const;
  /// The inverse of `sorted`, which adds up the pairs of each token for `t`.
  nn::Expr unsorted(nn::Expr rows, char kind, mlir::Type element) const;

  /// The rank's own pairs.
  Size pairs = 0;
  /// The row at which each of the rank's experts ends, over all rounds.
  mlir::Value ends;
  /// The rest is set only if tokens move. These are the `counts` of
  /// `dist.dispatch`, the rows that come to this rank, and the most that come
  /// to any rank of its group.
  mlir::Value counts, received, mostReceived;

private:
  int64_t choices = 1;
  /// The pair at each sorted place, and the sorted place of each pair.
  mlir::Value order, places;
};

} // namespace distopt

#endif // DISTOPT_PASSES_EXPERTS_ROUTING_H

#ifndef DISTOPT_SHARDING_SELECTION_H
#define DISTOPT_SHARDING_SELECTION_H

#include "distopt/Sharding/Rule.h"

namespace distopt {

/// An operand as its producer leaves it.
struct Arrival {
  Layout layout;
  /// Whether the op must take its cuts as they are.
  bool pinned = false;
  /// Whether no other op needs it, so that leaving it partial saves, or at
  /// least only postpones, its reduction.
  bool mayStayPartial = true;
};

/// How one op runs.
struct Implementation {
  Assignment assignment;
  std::vector<Layout> operands, results;
};

/// Chooses the implementation that gives the results the cuts that completion
/// chose, as far as the rule allows. Axes that those leave free go to reduced
/// factors on which an operand arrives cut, which makes the results partial.
/// Partial operands of a linear op stay partial where that costs nothing. An op
/// with mapped factors fetches if that moves less.
///
/// With `feedsSum`, the result is only a term of another sum. Whole operands of
/// an addition then become pieces too, so that all terms are reduced together.
Implementation selectImplementation(const Mesh &mesh, const Rule &rule,
                                    const std::vector<Arrival> &operands,
                                    const std::vector<Layout> &results,
                                    bool feedsSum = false);

/// What an axis on a factor is called: `row` if the factor is reduced, `local`
/// if it is given, `column` if the op is heavy and its first operand lacks it,
/// and otherwise `batch`.
std::string_view labelOf(const Rule &rule, int factor);

} // namespace distopt

#endif // DISTOPT_SHARDING_SELECTION_H

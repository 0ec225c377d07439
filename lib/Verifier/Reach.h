#ifndef DISTOPT_LIB_VERIFIER_REACH_H
#define DISTOPT_LIB_VERIFIER_REACH_H

#include "distopt/Program/Walker.h"

#include <set>

namespace distopt {

/// All that a function may touch, in whichever call.
struct Reach {
  /// Nothing, for a function that calls others or picks slots of its own.
  static std::optional<Reach> of(const Function &function);

  /// One for the arena, and one for each argument and each tensor.
  std::vector<std::pair<Address, Extent>> parts;
  /// Those that it records.
  std::set<int> events;
};

} // namespace distopt

#endif // DISTOPT_LIB_VERIFIER_REACH_H

#ifndef DISTOPT_LIB_VERIFIER_FUNCTIONFOOTPRINT_H
#define DISTOPT_LIB_VERIFIER_FUNCTIONFOOTPRINT_H

#include "distopt/Program/Walker.h"

#include <set>

namespace distopt {

/// All the memory that a function may touch, in any of its calls.
struct FunctionFootprint {
  /// Returns nothing for a function that calls others or picks slots of its
  /// own.
  static std::optional<FunctionFootprint> of(const Function &function);

  /// There is one range for the arena, and one for each argument and each
  /// tensor.
  std::vector<std::pair<Address, Extent>> parts;
  /// The events that the function records.
  std::set<int> events;
};

} // namespace distopt

#endif // DISTOPT_LIB_VERIFIER_FUNCTIONFOOTPRINT_H

#ifndef DISTOPT_TEST_COMPILER_RULES_TRIAL_H
#define DISTOPT_TEST_COMPILER_RULES_TRIAL_H

#include "Instances.h"
#include "distopt/Sharding/Mesh.h"

namespace distopt::test {

/// An op under many shardings of its operands and results on one mesh.
struct Trial {
  Instance instance;
  Mesh mesh;
  /// Past this many cases, a sample of them runs.
  int64_t limit = std::numeric_limits<int64_t>::max();
  /// The cases run on this back end, and the reference always runs on one CPU.
  std::string backend = "cpu";

  struct Outcome {
    int64_t numCases = 0;
    /// For each case that does not give one device's results, its shardings and
    /// what is wrong.
    std::vector<std::string> failures;
  };

  /// Several trials may run at the same time.
  Outcome run(const mlir::DialectRegistry &dialects) const;
};

} // namespace distopt::test

#endif // DISTOPT_TEST_COMPILER_RULES_TRIAL_H

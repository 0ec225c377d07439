#ifndef DISTOPT_TEST_COMPILER_RULES_INSTANCES_H
#define DISTOPT_TEST_COMPILER_RULES_INSTANCES_H

#include "mlir/IR/DialectRegistry.h"

#include <string>
#include <vector>

namespace distopt::test {

/// One op, as the only work of a function.
struct Instance {
  std::string opName;
  /// A module whose `@main` gives the op its arguments and returns its results.
  /// It is text, so that each thread can have it in a context of its own.
  std::string program;
  /// Whether the op is elementwise, and an earlier instance has the same rule.
  bool repeatsARule = false;
};

/// The names of the registered ops whose rules are to be tested.
std::vector<std::string>
findOpsWithRules(const mlir::DialectRegistry &dialects);

/// Instances of the ops that `findOpsWithRules` names: elementwise ops are
/// built by trial, and other ops are taken from the tests of their syntax.
std::vector<Instance> findInstances(const mlir::DialectRegistry &dialects);

} // namespace distopt::test

#endif // DISTOPT_TEST_COMPILER_RULES_INSTANCES_H

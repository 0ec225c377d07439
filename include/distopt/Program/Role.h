#ifndef DISTOPT_PROGRAM_ROLE_H
#define DISTOPT_PROGRAM_ROLE_H

#include <cstdint>
#include <optional>
#include <string_view>

namespace distopt {

/// What a tensor is to the program.
enum class Role : uint8_t {
  /// Part of the batch, which is given anew for each step.
  Input,
  /// A weight that the optimizer trains, unless nothing depends on it.
  Parameter,
  /// Part of the model, but not trained: a buffer or a frozen parameter.
  Frozen,
  /// The optimizer's state, or the count of steps.
  State,
  /// A scalar that may change between steps, such as a learning rate.
  Setting,
  /// A literal of the program. The bundle holds its values.
  Constant,
  /// An output that each step writes.
  Result,
};

std::string_view toString(Role role);
std::optional<Role> parseRole(std::string_view name);

/// The distribution from which a tensor that is not supplied is drawn.
struct Initializer {
  double mean = 0;
  double deviation = 0;
  /// The distribution is normal unless this is set.
  bool uniform = false;
};

} // namespace distopt

#endif // DISTOPT_PROGRAM_ROLE_H

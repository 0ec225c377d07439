#ifndef DISTOPT_PLAN_OPTIMIZERCONFIG_H
#define DISTOPT_PLAN_OPTIMIZERCONFIG_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace distopt {

/// Groups of parameters, each with an optimizer of `torch.optim` that has the
/// same settings and defaults, or with an update function of the program's.
struct OptimizerConfig {
  enum class Type : uint8_t { Sgd, Adam, AdamW, Function };

  struct Group {
    Type type = Type::Sgd;
    /// Names of parameters, or patterns of parameters or modules. Without a
    /// list, it takes the parameters that no other group does.
    std::optional<std::vector<std::string>> params;
    double lr = 1e-3;
    double weightDecay = 0;
    bool maximize = false;

    double momentum = 0;
    double dampening = 0;
    bool nesterov = false;

    double beta1 = 0.9;
    double beta2 = 0.999;
    double eps = 1e-8;
    bool amsgrad = false;

    /// The name of the function that updates each of the parameters.
    std::string function;

    bool operator==(const Group &) const = default;
  };

  /// The type of each group that names no other.
  Type type = Type::Sgd;
  std::vector<Group> groups;

  /// Reads the JSON of a plan's `optimizer`. Errors name `source`.
  static OptimizerConfig parse(std::string_view text,
                               const std::string &source);
  std::string toJson() const;

  bool operator==(const OptimizerConfig &) const = default;
};

} // namespace distopt

#endif // DISTOPT_PLAN_OPTIMIZERCONFIG_H

#ifndef DISTOPT_PLAN_PATTERN_H
#define DISTOPT_PLAN_PATTERN_H

#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Modules and parameters have dotted names, such as `model.layers.3.mlp`. In a
/// pattern, `*` stands for one part of a name.
namespace distopt {

bool matches(std::string_view pattern, std::string_view name);

/// Whether `name` is `module` or lies inside it. All names lie inside "".
bool isWithin(std::string_view name, std::string_view module);

/// Returns the name without its last part.
std::string_view parentOf(std::string_view name);

/// Returns 3 for the name `model.layers.3.mlp` and the prefix `model.layers`.
std::optional<int64_t> layerNumber(std::string_view name,
                                   std::string_view prefix);

/// Returns the name's parts up to its first number, such as `model.layers.3`,
/// or "" for a name without a number.
std::string_view layerOf(std::string_view name);

/// Returns the name with `*` for each part that is a number.
std::string generalize(std::string_view name);

/// Returns the end of a message about a pattern that matches none of `names`.
std::string suggestPattern(std::string_view pattern,
                           const std::vector<std::string> &names);

} // namespace distopt

#endif // DISTOPT_PLAN_PATTERN_H

#ifndef DISTOPT_SUPPORT_SPELLING_H
#define DISTOPT_SUPPORT_SPELLING_H

#include <string>
#include <string_view>
#include <vector>

namespace distopt {

/// Returns `text` in double quotes, with control characters escaped.
std::string inQuotes(std::string_view text);

/// Returns the last line of a message about an unknown name. It names the
/// nearest candidate if one is near, and otherwise the first few candidates.
std::string suggest(std::string_view name,
                    const std::vector<std::string> &candidates);

} // namespace distopt

#endif // DISTOPT_SUPPORT_SPELLING_H

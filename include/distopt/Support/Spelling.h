#ifndef DISTOPT_SUPPORT_SPELLING_H
#define DISTOPT_SUPPORT_SPELLING_H

#include <string>
#include <string_view>
#include <vector>

namespace distopt {

/// `text` in double quotes.
std::string inQuotes(std::string_view text);

/// A line that ends a message about an unknown name: the nearest candidate if
/// one is near, and otherwise the first few of them.
std::string suggest(std::string_view name,
                    const std::vector<std::string> &candidates);

} // namespace distopt

#endif // DISTOPT_SUPPORT_SPELLING_H

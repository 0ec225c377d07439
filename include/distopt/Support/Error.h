#ifndef DISTOPT_SUPPORT_ERROR_H
#define DISTOPT_SUPPORT_ERROR_H

#include <sstream>
#include <stdexcept>
#include <string>

namespace distopt {

/// Joins anything that can be streamed into one string.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// The one failure type of `lib/` and of the `Compiler` facade. Its text is
/// meant for the user. It must not unwind through MLIR, which is built without
/// exceptions, so a pass that calls throwing code turns it into a diagnostic.
class Error : public std::runtime_error {
public:
  template <typename... Parts>
  explicit Error(const Parts &...parts) : runtime_error(concat(parts...)) {}
};

/// An error about a file, or a place in one, worded as compilers word them.
template <typename... Parts>
Error errorIn(const std::string &place, const Parts &...parts) {
  return Error(place, ": error: ", parts...);
}

} // namespace distopt

#endif // DISTOPT_SUPPORT_ERROR_H

#ifndef DISTOPT_SUPPORT_TEXT_H
#define DISTOPT_SUPPORT_TEXT_H

#include "distopt/Support/Files.h"
#include "distopt/Support/Limits.h"

namespace distopt {

/// Returns UTF-8 without a byte-order mark, given UTF-8 or UTF-16 with such a
/// mark. Errors name `place`.
std::string decodeText(std::string bytes, const std::string &place);

inline std::string readText(const Path &path, int64_t limit) {
  return decodeText(readFile(path, limit), path);
}

/// Whether the bytes are valid UTF-8.
bool isText(std::string_view bytes);

} // namespace distopt

#endif // DISTOPT_SUPPORT_TEXT_H

#ifndef DISTOPT_SUPPORT_JSON_H
#define DISTOPT_SUPPORT_JSON_H

#include "distopt/Support/Files.h"
#include "distopt/Support/Limits.h"

#include <nlohmann/json.hpp>

namespace distopt {

using Json = nlohmann::ordered_json;

/// Parses JSON, which may have comments and a byte-order mark. A syntax error,
/// a key that an object has twice, or nesting past the limit is an `Error` that
/// names `place`.
Json parseJson(std::string_view text, const std::string &place);
/// Parses a text file of at most `limit` bytes.
Json readJson(const Path &path, int64_t limit = limits::kTextBytes);

/// Returns JSON text. Bytes in names that are not UTF-8 become U+FFFD.
std::string toText(const Json &json, int indent = -1);

} // namespace distopt

#endif // DISTOPT_SUPPORT_JSON_H

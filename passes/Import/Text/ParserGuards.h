#ifndef DISTOPT_PASSES_IMPORT_TEXT_PARSERGUARDS_H
#define DISTOPT_PASSES_IMPORT_TEXT_PARSERGUARDS_H

#include <optional>
#include <string>

namespace distopt {

/// A place in IR at which MLIR would crash, and what is wrong there.
struct ParserHazard {
  size_t line = 0;
  std::string message;
};

/// Finds IR on which MLIR 22 is known to crash while it parses or verifies.
std::optional<ParserHazard> findParserHazard(std::string_view text);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_TEXT_PARSERGUARDS_H

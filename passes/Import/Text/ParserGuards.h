#ifndef DISTOPT_PASSES_IMPORT_TEXT_PARSERGUARDS_H
#define DISTOPT_PASSES_IMPORT_TEXT_PARSERGUARDS_H

#include <string>

namespace distopt {

/// Throws an `Error` for IR on which MLIR 22 is known to crash while it parses
/// or verifies, before any of our code could see the program.
void requireSafeToParse(std::string_view text, const std::string &name);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_TEXT_PARSERGUARDS_H

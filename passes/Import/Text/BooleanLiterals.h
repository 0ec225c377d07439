#ifndef DISTOPT_PASSES_IMPORT_TEXT_BOOLEANLITERALS_H
#define DISTOPT_PASSES_IMPORT_TEXT_BOOLEANLITERALS_H

#include <string>

namespace distopt {

/// Later versions of MLIR, as in JAX, print a large tensor of i1 in hexadecimal
/// with a byte for each element. Ours reads a bit for each, so this packs them.
std::string packBooleanLiterals(std::string_view text);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_TEXT_BOOLEANLITERALS_H

#ifndef DISTOPT_PASSES_IMPORT_TEXT_BOOLEANLITERALS_H
#define DISTOPT_PASSES_IMPORT_TEXT_BOOLEANLITERALS_H

#include <string>

namespace distopt {

/// Later versions of MLIR, as in JAX, print a large tensor of i1 in hexadecimal
/// with a byte for each element. MLIR 22 reads a bit for each, and refuses the
/// literal inside its parser, where no hook exists. So this packs the bytes in
/// the text.
std::string packBooleanLiterals(std::string_view text);

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_TEXT_BOOLEANLITERALS_H

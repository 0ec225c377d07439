#ifndef DISTOPT_DIALECTS_DIST_SETTINGSSYNTAX_H
#define DISTOPT_DIALECTS_DIST_SETTINGSSYNTAX_H

#include "distopt/Dist/Dist.h"

namespace distopt::dist {

/// Attributes that hold a part of a plan are written with the plan's own keys,
/// as `<{lr = 0.1, betas = [0.9, 0.99]}>`. The plan's reader checks them.

/// Prints JSON text in that syntax.
void printSettings(mlir::AsmPrinter &printer, llvm::StringRef json);

/// Parses that syntax, and gives it to `read` as JSON text.
mlir::ParseResult
parseSettings(mlir::AsmParser &parser,
              llvm::function_ref<void(const std::string &)> read);

} // namespace distopt::dist

#endif // DISTOPT_DIALECTS_DIST_SETTINGSSYNTAX_H

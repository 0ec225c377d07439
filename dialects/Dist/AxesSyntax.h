#ifndef DISTOPT_DIALECTS_DIST_AXESSYNTAX_H
#define DISTOPT_DIALECTS_DIST_AXESSYNTAX_H

#include "distopt/Dist/Dist.h"

namespace distopt::dist {

/// Parses `{dp, mp:(1)2}` from after its opening brace. A `?` sets `open`, and
/// is refused if that is null.
mlir::ParseResult parseAxisList(mlir::AsmParser &parser, const Mesh &mesh,
                                Axes &axes, bool *open = nullptr);

void printAxisList(mlir::AsmPrinter &printer, const Mesh &mesh,
                   const Axes &axes, bool open = false);

} // namespace distopt::dist

#endif // DISTOPT_DIALECTS_DIST_AXESSYNTAX_H

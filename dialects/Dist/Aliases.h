#ifndef DISTOPT_DIALECTS_DIST_ALIASES_H
#define DISTOPT_DIALECTS_DIST_ALIASES_H

#include "mlir/IR/OpImplementation.h"

namespace distopt::dist {

/// Prints each mesh, plan, sharding, place and rule once, at the top of a file,
/// and elsewhere under a short name that says what it is: `#dp-mp`,
/// `#chunk1_F`.
struct Aliases : mlir::OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(mlir::Attribute attr,
                       llvm::raw_ostream &name) const override;
};

} // namespace distopt::dist

#endif // DISTOPT_DIALECTS_DIST_ALIASES_H

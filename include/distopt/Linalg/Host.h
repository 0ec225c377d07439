#ifndef DISTOPT_LINALG_HOST_H
#define DISTOPT_LINALG_HOST_H

#include "mlir/IR/DialectRegistry.h"

namespace distopt {

/// Lets programs be written in `linalg` on tensors, by attaching the op
/// interfaces to its structured ops.
void registerLinalgAsHost(mlir::DialectRegistry &registry);

} // namespace distopt

#endif // DISTOPT_LINALG_HOST_H

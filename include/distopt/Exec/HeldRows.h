#ifndef DISTOPT_EXEC_HELDROWS_H
#define DISTOPT_EXEC_HELDROWS_H

#include "mlir/IR/Types.h"

/// How much of a row a kernel can keep from one section to the next: in the
/// registers of a GPU's thread block, or on a CPU's stack.
namespace distopt::exec {

/// Half of the registers of a thread block, which are 32-bit words.
constexpr int64_t kMostHeldWords = 1 << 15;

/// The registers that one element takes.
inline int64_t wordsOf(mlir::Type element) {
  return element.getIntOrFloatBitWidth() > 32 ? 2 : 1;
}

} // namespace distopt::exec

#endif // DISTOPT_EXEC_HELDROWS_H

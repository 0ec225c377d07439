#ifndef DISTOPT_EXEC_EXEC_H
#define DISTOPT_EXEC_EXEC_H

#include "distopt/Dist/Annotations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace distopt {
struct GemmShape;
struct Routine;
} // namespace distopt

#include "distopt/Exec/Dialect.h.inc"

#define GET_OP_CLASSES
#include "distopt/Exec/Ops.h.inc"

namespace distopt::exec {

/// Marks a function as a kernel.
constexpr llvm::StringLiteral kKernel = "exec.kernel";
/// On an op whose result is stored: the number of the kernel that stores it.
constexpr llvm::StringLiteral kFusion = "exec.fusion";
/// On an elementwise op: its result is stored, so that its operands can be
/// freed.
constexpr llvm::StringLiteral kStored = "exec.stored";
/// On a library op: the name and the architecture of the target whose library
/// is to run it.
constexpr llvm::StringLiteral kLibrary = "exec.library";
/// On a function: the bytes of arena that it and its callees use.
constexpr llvm::StringLiteral kArena = "exec.arena";
/// On a function whose last argument is a micro-batch: the sums to which the
/// function adds that micro-batch's part, as an argument's number and an offset
/// each.
constexpr llvm::StringLiteral kAccumulators = "exec.accumulators";
/// On a program: its stage's actions, as three numbers each.
constexpr llvm::StringLiteral kActions = "exec.actions";

mlir::MemRefType bufferType(mlir::MLIRContext *context, Size bytes);
Size bytesOf(mlir::Type shaped);

/// The bytes that a view reaches, counted from its first element.
struct Span {
  Size begin = 0, end = 0;
};
/// Returns nothing if the type is not valid for a view.
std::optional<Span> spanOf(mlir::MemRefType type);

/// Whether a kernel writes through one of its arguments.
bool isWrittenByKernel(mlir::BlockArgument view);

/// Returns the view's strides, counted in elements.
Sizes stridesOf(mlir::Value view);

} // namespace distopt::exec

#endif // DISTOPT_EXEC_EXEC_H

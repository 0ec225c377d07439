#ifndef DISTOPT_PASSES_EXEC_MEMORYEFFECTS_H
#define DISTOPT_PASSES_EXEC_MEMORYEFFECTS_H

#include "distopt/Exec/Exec.h"

namespace distopt {

/// Some bytes that an `exec` op reads or writes.
struct Touch {
  /// A temporary or an argument; or else the name of a tensor.
  using Memory = std::pair<mlir::Value, mlir::Attribute>;

  Memory memory;
  int64_t begin = 0, end = INT64_MAX;
  bool writes = false;
  /// If set, the bytes are this one of the ring's slots, whichever that is.
  exec::SlotOp slot = nullptr;

  bool clashesWith(const Touch &other) const {
    return (writes || other.writes) && memory == other.memory &&
           begin < other.end && other.begin < end;
  }
};

using Touches = llvm::SmallVector<Touch>;

bool clash(llvm::ArrayRef<Touch> some, llvm::ArrayRef<Touch> others);

/// Finds what the ops of one program touch.
class TouchFinder {
public:
  explicit TouchFinder(const mlir::SymbolTable &symbols) : symbols(symbols) {}

  /// With the op's regions, and the functions that it calls. A call touches the
  /// whole of a buffer or nothing.
  Touches of(mlir::Operation *op);

private:
  /// For the arguments and tensors that a function touches: whether it writes.
  using Footprint = llvm::MapVector<Touch::Memory, bool>;

  Footprint footprintOf(mlir::func::FuncOp function);

  const mlir::SymbolTable &symbols;
  llvm::DenseMap<mlir::Operation *, Footprint> footprints;
};

} // namespace distopt

#endif // DISTOPT_PASSES_EXEC_MEMORYEFFECTS_H

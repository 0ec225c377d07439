#ifndef DISTOPT_PASSES_EXEC_MEMORYEFFECTS_H
#define DISTOPT_PASSES_EXEC_MEMORYEFFECTS_H

#include "distopt/Exec/Exec.h"

namespace distopt {

/// A range of bytes that an `exec` op reads or writes. Unlike MLIR's
/// `MemoryEffects`, which name an operand, it names the memory behind the
/// views.
struct MemoryEffect {
  /// Either the value of a temporary or an argument, or the name of a tensor.
  using Memory = std::pair<mlir::Value, mlir::Attribute>;

  Memory memory;
  Size begin = 0, end = INT64_MAX;
  bool writes = false;
  /// If set, the effect is on one slot of a ring, which this op picks at run
  /// time.
  exec::SlotOp slot = nullptr;

  bool endsBefore(const MemoryEffect &other) const {
    return end != INT64_MAX && end.typical() <= other.begin.typical() &&
           isKnownAtMost(end, other.begin);
  }
  bool conflictsWith(const MemoryEffect &other) const {
    return (writes || other.writes) && memory == other.memory &&
           !endsBefore(other) && !other.endsBefore(*this);
  }
};

using MemoryEffectList = llvm::SmallVector<MemoryEffect>;

/// Whether the two lists have a byte in common that at least one of them
/// writes.
bool haveConflict(llvm::ArrayRef<MemoryEffect> some,
                  llvm::ArrayRef<MemoryEffect> others);

/// Finds the memory effects of the ops of one program.
class MemoryEffectAnalysis {
public:
  explicit MemoryEffectAnalysis(const mlir::SymbolTable &symbols)
      : symbols(symbols) {}

  /// Returns the op's effects, including those of its regions and of the
  /// functions that it calls. A call affects all of a buffer or none of it.
  MemoryEffectList of(mlir::Operation *op);

private:
  /// Maps each argument and tensor that a function accesses to whether the
  /// function writes it.
  using Footprint = llvm::MapVector<MemoryEffect::Memory, bool>;

  Footprint footprintOf(mlir::func::FuncOp function);

  const mlir::SymbolTable &symbols;
  llvm::DenseMap<mlir::Operation *, Footprint> footprints;
};

} // namespace distopt

#endif // DISTOPT_PASSES_EXEC_MEMORYEFFECTS_H

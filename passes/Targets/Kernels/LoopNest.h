#ifndef DISTOPT_PASSES_TARGETS_KERNELS_LOOPNEST_H
#define DISTOPT_PASSES_TARGETS_KERNELS_LOOPNEST_H

#include "distopt/Exec/Exec.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace distopt {

/// A kernel as both back ends read it.
///
/// A kernel has one or more *sections*, each a `linalg.generic`. With several,
/// the parallel loops come first and go over *rows*, and the sequential loops
/// go over a row's *columns*. A section reads what another writes only in the
/// same row and, unless that is one value for the whole row, in the same
/// column.
struct LoopNest {
  /// Emits an error if the function is not in the form of a kernel.
  static mlir::FailureOr<LoopNest> read(mlir::func::FuncOp function);

  struct Loop {
    Size size = 1;
    bool sequential = false;
  };

  /// An output of a `linalg.generic`, or an input that it reads.
  struct Operand {
    /// An argument of the kernel, or a local buffer.
    mlir::Value view;
    /// The body's argument for the operand's element.
    mlir::BlockArgument element;
    /// The operand's stride in each loop, in elements.
    Sizes strides;
    /// The value that the body writes to an output. It is null for an input.
    mlir::Value yielded;

    bool isRead() const { return !element.use_empty(); }
    /// Whether only the kernel's sections see the buffer, so that a back end
    /// may keep just the rows that it is working on.
    bool isLocal() const { return !llvm::isa<mlir::BlockArgument>(view); }
  };

  /// One `linalg.generic`.
  struct Section {
    mlir::Block *body = nullptr;
    /// A section has all of the kernel's loops, or only the loops over the
    /// rows.
    size_t numLoops = 0;
    std::vector<Operand> operands;
    /// These are set for a reduction, whose one output is the last operand. The
    /// output starts from `initial`, and `combiner` computes its next value
    /// from its current value and a term.
    mlir::TypedAttr initial;
    mlir::Operation *combiner = nullptr;
  };

  /// Returns the numbers of the sequential loops, or of the parallel loops.
  llvm::SmallVector<size_t> loopsThatAre(bool sequential) const;
  Size iterations(bool sequential) const;
  /// Returns the formulas among the loops, the strides and the bodies.
  Sizes formulas() const;
  /// Whether the operand's position depends on a sequential loop.
  bool variesInRow(const Operand &operand) const;

  mlir::func::FuncOp function;
  /// An identifier that says what the kernel does, but is not unique.
  std::string name;
  std::vector<Loop> loops;
  std::vector<Section> sections;

private:
  /// These return false if the function is not in the form of a kernel.
  bool readSections();
  bool readSection(mlir::linalg::GenericOp generic);
};

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_KERNELS_LOOPNEST_H

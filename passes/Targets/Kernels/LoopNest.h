#ifndef DISTOPT_PASSES_TARGETS_KERNELS_LOOPNEST_H
#define DISTOPT_PASSES_TARGETS_KERNELS_LOOPNEST_H

#include "distopt/Exec/Exec.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace distopt {

/// A kernel as both back ends read it.
///
/// In a kernel of several sections, the parallel loops come first and go over
/// *rows*, and the sequential ones over a row's *columns*. A section uses what
/// another writes only in the same row and, unless that is one value for the
/// whole row, in the same column.
struct LoopNest {
  /// Emits an error if the function is not in the form of a kernel.
  static mlir::FailureOr<LoopNest> read(mlir::func::FuncOp function);

  struct Loop {
    int64_t size = 1;
    bool sequential = false;
  };

  /// An output of a `linalg.generic`, or an input that it reads.
  struct Operand {
    /// An argument of the kernel, or memory of its own.
    mlir::Value view;
    /// What the body calls the element.
    mlir::BlockArgument element;
    /// For each loop.
    Shape strides;
    /// Null for an input.
    mlir::Value yielded;

    bool isRead() const { return !element.use_empty(); }
    /// Whether only the kernel's sections see it, so that a row at a time will
    /// do.
    bool isLocal() const { return !llvm::isa<mlir::BlockArgument>(view); }
  };

  /// One `linalg.generic`.
  struct Section {
    mlir::Block *body = nullptr;
    /// It has all of the kernel's loops, or only those over the rows.
    size_t numLoops = 0;
    std::vector<Operand> operands;
    /// For a reduction, the value that its output starts from. Its one output
    /// is the last operand, and `combiner` makes what it yields, from the
    /// output's element and another value.
    mlir::TypedAttr initial;
    mlir::Operation *combiner = nullptr;
  };

  /// The numbers of the loops of one kind.
  llvm::SmallVector<size_t> loopsThatAre(bool sequential) const;
  int64_t iterations(bool sequential) const;
  /// Whether a sequential loop moves the operand.
  bool variesInRow(const Operand &operand) const;

  mlir::func::FuncOp function;
  /// An identifier that says what the kernel does, but is not unique.
  std::string name;
  std::vector<Loop> loops;
  std::vector<Section> sections;

private:
  /// These return whether the form is right.
  bool readSections();
  bool readSection(mlir::linalg::GenericOp generic);
};

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_KERNELS_LOOPNEST_H

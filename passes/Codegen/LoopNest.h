#ifndef DISTOPT_PASSES_CODEGEN_LOOPNEST_H
#define DISTOPT_PASSES_CODEGEN_LOOPNEST_H

#include "distopt/Exec/Exec.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace distopt {

/// A kernel as both back ends read it.
struct LoopNest {
  /// Throws an `Error` if the function is not in the form of a kernel.
  LoopNest(mlir::func::FuncOp function, size_t number);

  struct Loop {
    int64_t size = 1;
    bool sequential = false;
  };

  /// An input or an output of the `linalg.generic`.
  struct Operand {
    mlir::BlockArgument view;
    /// What the body calls the element.
    mlir::BlockArgument element;
    /// For each loop.
    Shape strides;
    /// Null for an input.
    mlir::Value yielded;
  };

  /// The numbers of the loops of one kind.
  llvm::SmallVector<size_t> loopsThatAre(bool sequential) const;
  int64_t iterations(bool sequential) const;
  bool writes(mlir::BlockArgument view) const;

  mlir::func::FuncOp function;
  /// An identifier that no other kernel of the bundle has.
  std::string name;
  mlir::Block *body = nullptr;
  std::vector<Loop> loops;
  std::vector<Operand> operands;
  /// For a reduction, the value that its output starts from. Its one output is
  /// the last operand, and `combiner` makes what it yields, from the output's
  /// element and another value.
  mlir::TypedAttr initial;
  mlir::Operation *combiner = nullptr;
};

} // namespace distopt

#endif // DISTOPT_PASSES_CODEGEN_LOOPNEST_H

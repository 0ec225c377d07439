#ifndef DISTOPT_PASSES_TOEXEC_ATTENTION_ATTENTIONCALL_H
#define DISTOPT_PASSES_TOEXEC_ATTENTION_ATTENTIONCALL_H

#include "distopt/NN/Attention.h"

namespace distopt {

/// A local attention as a call of a library's routine.
struct AttentionCall {
  explicit AttentionCall(mlir::Operation *op);

  /// Asks the target's library about the routine, for each rank's offset.
  /// Formulas are asked about in the example, and again when they are bound.
  RoutineSupport supportOn(const Target &target) const;
  /// The work of the last rank, which under a causal mask has the most.
  int64_t flops() const;

  nn::Attention parts;
  /// A `Routine::View` whose sizes may be formulas.
  struct View {
    std::string name;
    DType type = DType::F32;
    Sizes sizes, strides;
    bool isWritten = false;
  };

  /// The routine, without its views.
  Routine routine;
  /// The views have one batch dim. They are dense, apart from a stride of 0
  /// where a mask does not vary.
  std::vector<View> views;
  /// The tensor of each view.
  llvm::SmallVector<mlir::Value> tensors;

private:
  Routine routineAt(int64_t offset) const;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_ATTENTION_ATTENTIONCALL_H

#ifndef DISTOPT_PASSES_ANALYSIS_CLONER_H
#define DISTOPT_PASSES_ANALYSIS_CLONER_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Gives a late user its own copies of ops, so that their results need not be
/// kept until then. With `a` and `b` to be repeated:
///
///     %a = nn.exp %x          %a = nn.exp %x
///     %b = nn.neg %a          %b = nn.neg %a
///     ...                 =>  ...
///     %c = nn.mul %b, %g      %a2 = nn.exp %x
///                             %b2 = nn.neg %a2
///                             %c = nn.mul %b2, %g
///
/// A copy stands before the first user that needs it, in that user's place, and
/// later users share it.
class Cloner {
public:
  /// Whether an operand of `user`, or of a copy for it, is to be copied too.
  using Policy =
      std::function<bool(mlir::OpOperand &operand, mlir::Operation *user)>;

  explicit Cloner(Policy isRepeated) : isRepeated(std::move(isRepeated)) {}

  /// Has `operand` read a copy of its op.
  void useCopy(mlir::OpOperand &operand) {
    useCopy(operand, operand.getOwner());
  }
  /// Does `useCopy` for each operand of `user` that the policy chooses.
  void useCopies(mlir::Operation *user) { useCopies(user, user); }

  /// The copy that users share, or null.
  mlir::Operation *copyOf(mlir::Operation *op) const;
  auto originals() const { return llvm::make_first_range(copies); }
  /// Later users get new copies of the ops for which `holds`.
  void forgetCopies(llvm::function_ref<bool(mlir::Operation *)> holds);

private:
  void useCopy(mlir::OpOperand &operand, mlir::Operation *user);
  void useCopies(mlir::Operation *op, mlir::Operation *user);

  Policy isRepeated;
  std::unordered_map<mlir::Operation *, mlir::Operation *> copies;
};

/// Gives a use a copy of its op, right after the original, and returns the
/// copy.
mlir::Operation *copyForUse(mlir::OpOperand &use);

/// Erases the unused ops for which `mayGo` holds, including ops that become
/// unused as others are erased.
void eraseUnused(mlir::Block &body,
                 llvm::function_ref<bool(mlir::Operation *)> mayGo);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_CLONER_H

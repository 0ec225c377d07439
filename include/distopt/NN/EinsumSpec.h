#ifndef DISTOPT_NN_EINSUMSPEC_H
#define DISTOPT_NN_EINSUMSPEC_H

#include "distopt/Sharding/Rule.h"

#include "mlir/IR/Operation.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/Twine.h"

namespace distopt::nn {

/// The three parts of `"lhs,rhs->result"`. The parts point into the text, which
/// must outlive them.
struct EinsumSpec {
  explicit EinsumSpec(llvm::StringRef text) {
    std::tie(text, result) = text.split("->");
    std::tie(lhs, rhs) = text.split(',');
  }

  static std::string join(const llvm::Twine &lhs, const llvm::Twine &rhs,
                          const llvm::Twine &result) {
    return (lhs + "," + rhs + "->" + result).str();
  }

  /// Names for a composite's leading dims. They are capitals, so they differ
  /// from the letters that the composite gives its other dims.
  static std::string leadingLetters(int64_t count) {
    return llvm::StringRef("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
        .take_front(count)
        .str();
  }

  llvm::StringRef lhs, rhs, result;
};

/// Checks that `letters` names the dims of each tensor, that a letter has one
/// size, and that no letter stands in one part of `spec` alone.
mlir::LogicalResult
requireLetters(mlir::Operation *op, llvm::StringRef spec,
               llvm::ArrayRef<std::pair<llvm::StringRef, mlir::Value>> tensors);

/// Labels a tensor's dims for a rule. Each `*` is a factor of its own.
Rule::Labelled byLetters(mlir::Value tensor, llvm::StringRef letters);

} // namespace distopt::nn

#endif // DISTOPT_NN_EINSUMSPEC_H

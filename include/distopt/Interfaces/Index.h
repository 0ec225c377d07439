#ifndef DISTOPT_INTERFACES_INDEX_H
#define DISTOPT_INTERFACES_INDEX_H

#include "mlir/IR/Value.h"
#include "llvm/ADT/SmallVector.h"

#include <map>

#include "distopt/Support/Size.h"

namespace distopt::exec {

/// A position as a linear function of a kernel's loops, and of values that the
/// kernel computes. Without computed values, an access is a strided view.
struct Index {
  Size constant = 0;
  /// From loops to their scales, none of which is 0.
  std::map<int, Size> loops;
  llvm::SmallVector<std::pair<mlir::Value, Size>, 0> computed;

  /// Returns the index that is `value`, an i64 in the kernel's body.
  static Index of(mlir::Value value) { return {0, {}, {{value, 1}}}; }

  bool isStrided() const { return computed.empty(); }
  Size scaleOf(int loop) const;

  Index operator+(const Index &other) const;
  Index operator+(Size offset) const { return *this + Index{offset}; }
  Index operator*(Size scale) const;
  bool operator==(const Index &) const = default;
};

using Indices = llvm::SmallVector<Index, 4>;

/// The position of element `at` in a row-major tensor.
Index flatten(llvm::ArrayRef<Index> at, llvm::ArrayRef<Size> shape);

} // namespace distopt::exec

#endif // DISTOPT_INTERFACES_INDEX_H

#ifndef DISTOPT_INTERFACES_INDEX_H
#define DISTOPT_INTERFACES_INDEX_H

#include "mlir/IR/Value.h"
#include "llvm/ADT/SmallVector.h"

#include <map>

namespace distopt::exec {

/// A position as a linear function of a kernel's loops, and of values that the
/// kernel computes. Without computed values, an access is a strided view.
struct Index {
  int64_t constant = 0;
  /// From loops to their scales, none of which is 0.
  std::map<int, int64_t> loops;
  llvm::SmallVector<std::pair<mlir::Value, int64_t>, 0> computed;

  /// Returns the index that is `value`, an i64 in the kernel's body.
  static Index of(mlir::Value value) { return {0, {}, {{value, 1}}}; }

  bool isStrided() const { return computed.empty(); }
  int64_t scaleOf(int loop) const;

  Index operator+(const Index &other) const;
  Index operator+(int64_t offset) const { return *this + Index{offset}; }
  Index operator*(int64_t scale) const;
  bool operator==(const Index &) const = default;
};

using Indices = llvm::SmallVector<Index, 4>;

/// The position of element `at` in a row-major tensor.
Index flatten(llvm::ArrayRef<Index> at, llvm::ArrayRef<int64_t> shape);

} // namespace distopt::exec

#endif // DISTOPT_INTERFACES_INDEX_H

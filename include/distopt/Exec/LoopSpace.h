#ifndef DISTOPT_EXEC_LOOPSPACE_H
#define DISTOPT_EXEC_LOOPSPACE_H

#include "mlir/IR/Value.h"
#include "llvm/ADT/SmallVector.h"

#include <map>
#include <optional>

namespace distopt::exec {

/// A position as a linear function of a kernel's loops, and of values that the
/// kernel computes. Without the latter, an access is a strided view.
struct Index {
  int64_t constant = 0;
  /// From loops to their scales, none of which is 0.
  std::map<int, int64_t> loops;
  llvm::SmallVector<std::pair<mlir::Value, int64_t>, 0> computed;

  /// An i64 in the kernel's body.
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

/// The loops of one kernel. A loop is split in two where that keeps an index
/// linear through a reshape; indices made before a split stay valid.
class LoopSpace {
public:
  struct Loop {
    int64_t size = 1;
    /// Whether its iterations depend on one another.
    bool sequential = false;
    /// After a split, the major and the minor half.
    std::optional<std::pair<int, int>> halves;
  };

  Index addLoop(int64_t size, bool sequential);
  const Loop &operator[](int loop) const { return all[loop]; }
  bool isEmpty() const;

  /// The loops that have not been split and that repeat, outermost first.
  llvm::SmallVector<int> leaves() const;
  /// `index` in terms of those.
  Index resolve(const Index &index) const;

  /// The quotient and the remainder, if both can be linear.
  std::optional<std::pair<Index, Index>> divide(const Index &index,
                                                int64_t divisor);

private:
  void appendLeaves(int loop, llvm::SmallVector<int> &leaves) const;

  llvm::SmallVector<Loop> all;
  llvm::SmallVector<int> roots;
};

} // namespace distopt::exec

#endif // DISTOPT_EXEC_LOOPSPACE_H

#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_LOOPSPACE_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_LOOPSPACE_H

#include "distopt/Interfaces/Index.h"

#include <optional>

namespace distopt::exec {

/// The loops of one kernel. A loop is split in two where that keeps an index
/// linear through a reshape; indices made before a split stay valid.
class LoopSpace {
public:
  struct Loop {
    Size size = 1;
    /// Whether the loop's iterations depend on one another.
    bool sequential = false;
    /// After a split, the major and the minor half.
    std::optional<std::pair<int, int>> halves;
  };

  Index addLoop(Size size, bool sequential);
  const Loop &operator[](int loop) const { return all[loop]; }
  bool isEmpty() const;

  /// The loops that have not been split and that repeat, outermost first.
  llvm::SmallVector<int> leaves() const;
  /// Returns `index` in terms of the leaves.
  Index resolve(const Index &index) const;

  /// Returns the quotient and the remainder, if splitting loops can make both
  /// linear.
  std::optional<std::pair<Index, Index>> divide(const Index &index,
                                                Size divisor);

private:
  void appendLeaves(int loop, llvm::SmallVector<int> &leaves) const;

  llvm::SmallVector<Loop> all;
  llvm::SmallVector<int> roots;
};

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_LOOPSPACE_H

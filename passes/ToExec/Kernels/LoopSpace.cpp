// Keeps indices linear through reshapes, so that accesses stay strided and need
// no division. Where an index would be divided, its loop is split instead.
//
// For example, a kernel with a loop i of 12 reads a reshape of a 3x4 tensor,
// and so needs i / 4 and i % 4. `divide` splits i into a loop i0 of 3 and a
// loop i1 of 4, which are the quotient and the remainder. `resolve` then turns
// any earlier use of i into 4 * i0 + i1. No split makes i / 5 linear, so for
// that the kernel divides at run time.

#include "distopt/Passes/ToExec/Kernels/LoopSpace.h"

#include "llvm/ADT/STLExtras.h"

namespace distopt::exec {

Index LoopSpace::addLoop(Size size, bool sequential) {
  if (size == 1)
    return {};
  roots.push_back(static_cast<int>(all.size()));
  all.push_back({size, sequential, {}});
  return {0, {{roots.back(), 1}}};
}

bool LoopSpace::isEmpty() const {
  return llvm::any_of(all, [](const Loop &loop) { return loop.size == 0; });
}

void LoopSpace::appendLeaves(int loop, llvm::SmallVector<int> &leaves) const {
  if (!all[loop].halves)
    return leaves.push_back(loop);
  appendLeaves(all[loop].halves->first, leaves);
  appendLeaves(all[loop].halves->second, leaves);
}

llvm::SmallVector<int> LoopSpace::leaves() const {
  llvm::SmallVector<int> leaves;
  for (int root : roots)
    appendLeaves(root, leaves);
  return leaves;
}

Index LoopSpace::resolve(const Index &index) const {
  Index resolved{index.constant, {}, index.computed};
  for (auto [loop, scale] : index.loops) {
    Index term{0, {{loop, 1}}};
    if (auto halves = all[loop].halves)
      term = resolve(
          {0,
           {{halves->first, all[halves->second].size}, {halves->second, 1}}});
    resolved = resolved + term * scale;
  }
  return resolved;
}

std::optional<std::pair<Index, Index>> LoopSpace::divide(const Index &index,
                                                         Size divisor) {
  // A loop that runs across multiples of the divisor is split at them.
  for (auto [loop, scale] : resolve(index).loops) {
    auto [size, sequential, halves] = all[loop];
    Size minor = divisor / absOf(scale);
    if (!divides(scale, divisor) || minor == 1 || minor == size || size == 0 ||
        !divides(minor, size))
      continue;
    all[loop].halves = {all.size(), all.size() + 1};
    all.append({{size / minor, sequential, {}}, {minor, sequential, {}}});
  }

  Index flat = resolve(index);
  Size whole = (divisor.isStatic() && flat.constant.isStatic()) ||
                       divides(divisor, flat.constant)
                   ? flat.constant / divisor
                   : Size();
  Index quotient{whole}, remainder{flat.constant - whole * divisor};
  for (auto [value, scale] : flat.computed) {
    if (scale % divisor != 0)
      return std::nullopt;
    quotient.computed.emplace_back(value, scale / divisor);
  }
  Size lowest = remainder.constant, highest = lowest;
  for (auto [loop, scale] : flat.loops) {
    if (scale % divisor == 0) {
      quotient.loops[loop] = scale / divisor;
      continue;
    }
    remainder.loops[loop] = scale;
    (scale.magnitude() < 0 ? lowest : highest) += scale * (all[loop].size - 1);
  }
  if (!isKnownAtMost(0, lowest) || !isKnownLess(highest, divisor))
    return std::nullopt;
  return std::pair(quotient, remainder);
}

} // namespace distopt::exec

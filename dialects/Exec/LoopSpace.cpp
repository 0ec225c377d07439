#include "distopt/Exec/LoopSpace.h"

#include "llvm/ADT/STLExtras.h"

namespace distopt::exec {

int64_t Index::scaleOf(int loop) const {
  auto found = loops.find(loop);
  return found == loops.end() ? 0 : found->second;
}

Index Index::operator+(const Index &other) const {
  Index sum = *this;
  sum.constant += other.constant;
  for (auto [loop, scale] : other.loops)
    sum.loops[loop] += scale;
  std::erase_if(sum.loops, [](auto term) { return term.second == 0; });
  sum.computed.append(other.computed);
  return sum;
}

Index Index::operator*(int64_t scale) const {
  if (scale == 0)
    return {};
  Index scaled = *this;
  scaled.constant *= scale;
  for (auto &term : scaled.loops)
    term.second *= scale;
  for (auto &term : scaled.computed)
    term.second *= scale;
  return scaled;
}

Index flatten(llvm::ArrayRef<Index> at, llvm::ArrayRef<int64_t> shape) {
  Index flat;
  for (auto [index, size] : llvm::zip_equal(at, shape))
    flat = flat * size + index;
  return flat;
}

Index LoopSpace::addLoop(int64_t size, bool sequential) {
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
                                                         int64_t divisor) {
  // A loop that runs across multiples of the divisor is split at them.
  for (auto [loop, scale] : resolve(index).loops) {
    auto [size, sequential, halves] = all[loop];
    int64_t minor = divisor / std::abs(scale);
    if (divisor % scale != 0 || minor == 1 || minor >= size ||
        size % minor != 0)
      continue;
    all[loop].halves = {all.size(), all.size() + 1};
    all.append({{size / minor, sequential, {}}, {minor, sequential, {}}});
  }

  Index flat = resolve(index);
  Index quotient{flat.constant / divisor}, remainder{flat.constant % divisor};
  for (auto [value, scale] : flat.computed) {
    if (scale % divisor != 0)
      return std::nullopt;
    quotient.computed.emplace_back(value, scale / divisor);
  }
  int64_t lowest = remainder.constant, highest = lowest;
  for (auto [loop, scale] : flat.loops) {
    if (scale % divisor == 0) {
      quotient.loops[loop] = scale / divisor;
      continue;
    }
    remainder.loops[loop] = scale;
    (scale < 0 ? lowest : highest) += scale * (all[loop].size - 1);
  }
  if (lowest < 0 || highest >= divisor)
    return std::nullopt;
  return std::pair(quotient, remainder);
}

} // namespace distopt::exec

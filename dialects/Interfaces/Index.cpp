#include "distopt/Interfaces/Index.h"

#include "llvm/ADT/STLExtras.h"

namespace distopt::exec {

Size Index::scaleOf(int loop) const {
  auto found = loops.find(loop);
  return found == loops.end() ? Size() : found->second;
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

Index Index::operator*(Size scale) const {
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

Index flatten(llvm::ArrayRef<Index> at, llvm::ArrayRef<Size> shape) {
  Index flat;
  for (auto [index, size] : llvm::zip_equal(at, shape))
    flat = flat * size + index;
  return flat;
}

} // namespace distopt::exec

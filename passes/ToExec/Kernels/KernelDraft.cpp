// Turns a draft into a section by ordering and collapsing its loops. The loops
// are sorted by their strides in the first access that depends on all of them,
// with writes ahead of reads. Two neighbouring loops collapse into one if every
// index runs through them as through a single loop. For example:
//
// - y[4 * i + j] = exp(x[4 * i + j]) over 8x4 becomes one loop of 32.
// - y[8 * i + j] = x[i + 4 * j], a transpose, keeps the loops (i, j).
// - y[j] += x[256 * i + j] is ordered by its read, so the sequential loop i is
//   outside the parallel loop j.

#include "LaunchQueue.h"

using namespace mlir;

namespace distopt::exec {
namespace {

/// A loop of the section. It stands for some neighbouring loops of the draft,
/// and has the strides of the innermost of them.
struct CollapsedLoop : KernelSection::Loop {
  int innermost = 0;
};

/// Puts the loops in the order of memory, and collapses neighbours that every
/// index treats as one loop.
SmallVector<CollapsedLoop> orderLoops(KernelDraft &draft) {
  SmallVector<Index *> indices;
  for (KernelDraft::Write &write : draft.writes)
    indices.push_back(&write.access.position);
  for (KernelDraft::Read &read : draft.reads)
    indices.push_back(&read.access.position);
  size_t numAccesses = indices.size();
  for (auto &[index, placeholder] : draft.positions)
    indices.push_back(&index);
  for (Index *index : indices)
    *index = draft.space.resolve(*index);

  SmallVector<int> order = draft.space.leaves();
  auto *lead = llvm::find_if(
      ArrayRef(indices).take_front(draft.writes.empty() ? 0 : numAccesses),
      [&](Index *index) { return index->loops.size() == order.size(); });
  if (!draft.writes.empty() && lead != indices.begin() + numAccesses)
    std::ranges::stable_sort(order, std::greater<>(), [&](int loop) {
      return std::abs((*lead)->scaleOf(loop).magnitude());
    });

  SmallVector<CollapsedLoop> loops;
  for (int leaf : order) {
    CollapsedLoop next{{draft.space[leaf].size, draft.space[leaf].sequential},
                       leaf};
    if (!loops.empty() && loops.back().sequential == next.sequential &&
        llvm::all_of(indices, [&](Index *index) {
          return index->scaleOf(loops.back().innermost) ==
                 index->scaleOf(leaf) * next.size;
        }))
      next.size *= loops.pop_back_val().size;
    loops.push_back(next);
  }
  return loops;
}

} // namespace

void KernelDraft::launch(Lowering &lowering, Size flops) {
  if (space.isEmpty())
    return;
  SmallVector<CollapsedLoop> loops = orderLoops(*this);
  auto inOrder = [&](const Index &index) {
    KernelSection::Linear function{index.constant, {}};
    for (const CollapsedLoop &loop : loops)
      function.scales.push_back(index.scaleOf(loop.innermost));
    return function;
  };

  KernelSection section{.origin = lowering.current(),
                        .flops = flops,
                        .loops = {loops.begin(), loops.end()},
                        .body = std::move(body),
                        .indexedBuffers = indexedBuffers,
                        .scalars = scalars,
                        .reduction = reduction};
  for (const auto &[access, placeholder] : reads)
    section.reads.push_back(
        {access.buffer, inOrder(access.position), placeholder});
  for (const auto &[access, value] : writes)
    section.writes.push_back({access.buffer, inOrder(access.position), value});
  for (const auto &[index, placeholder] : positions)
    section.positions.emplace_back(inOrder(index), placeholder);
  lowering.launches().push(std::move(section));
}

} // namespace distopt::exec

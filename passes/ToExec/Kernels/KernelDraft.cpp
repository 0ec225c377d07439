// Puts a draft's loops in order, which makes it a section.

#include "LaunchQueue.h"

using namespace mlir;

namespace distopt::exec {
namespace {

/// A loop of the section. It stands for some neighbouring loops of the draft,
/// and steps as the innermost of them does.
struct JoinedLoop : KernelSection::Loop {
  int innermost = 0;
};

/// Puts the loops in the order of the memory that they touch most, and joins
/// neighbours that every index treats as one.
SmallVector<JoinedLoop> orderLoops(KernelDraft &draft) {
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
      return std::abs((*lead)->scaleOf(loop));
    });

  SmallVector<JoinedLoop> loops;
  for (int leaf : order) {
    JoinedLoop next{{draft.space[leaf].size, draft.space[leaf].sequential},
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

void KernelDraft::launch(Lowering &lowering, int64_t flops) {
  if (space.isEmpty())
    return;
  SmallVector<JoinedLoop> loops = orderLoops(*this);
  auto inOrder = [&](const Index &index) {
    KernelSection::Linear function{index.constant, {}};
    for (const JoinedLoop &loop : loops)
      function.scales.push_back(index.scaleOf(loop.innermost));
    return function;
  };

  KernelSection section{.origin = lowering.current(),
                        .flops = flops,
                        .loops = {loops.begin(), loops.end()},
                        .body = std::move(body),
                        .tables = tables,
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

#include "KernelSection.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace distopt::exec {

static SmallVector<KernelSection::Linear *>
functionsOfLoops(KernelSection &section) {
  SmallVector<KernelSection::Linear *> all;
  for (auto &access :
       llvm::concat<KernelSection::Access>(section.reads, section.writes))
    all.push_back(&access.position);
  for (auto &[position, placeholder] : section.positions)
    all.push_back(&position);
  return all;
}

Size KernelSection::iterations(bool sequential) const {
  Size count = 1;
  for (const Loop &loop : loops)
    count *= loop.sequential == sequential ? loop.size : Size(1);
  return count;
}

void KernelSection::splitLoop(size_t loop, Size minor) {
  Loop original = loops[loop];
  loops[loop].size = minor;
  loops.insert(loops.begin() + loop,
               {original.size / minor, original.sequential});
  for (Linear *function : functionsOfLoops(*this))
    function->scales.insert(function->scales.begin() + loop,
                            function->scales[loop] * minor);
}

void KernelSection::skip(size_t loop, Size count) {
  loops[loop].size -= count;
  for (Linear *function : functionsOfLoops(*this))
    function->constant += function->scales[loop] * count;
}

KernelSection KernelSection::clone() const {
  KernelSection copy{.origin = origin,
                     .flops = flops,
                     .loops = loops,
                     .reads = reads,
                     .writes = writes,
                     .indexedBuffers = indexedBuffers,
                     .positions = positions,
                     .scalars = scalars,
                     .reduction = reduction};
  IRMapping values;
  for (BlockArgument placeholder : body->getArguments())
    values.map(placeholder, copy.body->addArgument(placeholder.getType(),
                                                   placeholder.getLoc()));
  for (Operation &op : *body)
    copy.body->push_back(op.clone(values));

  for (Access &access : llvm::concat<Access>(copy.reads, copy.writes))
    access.value = values.lookup(access.value);
  for (KernelDraft::IndexedBuffer &indexed : copy.indexedBuffers)
    indexed.placeholder = values.lookup(indexed.placeholder);
  for (auto &[position, placeholder] : copy.positions)
    placeholder = values.lookup(placeholder);
  for (auto &[scalar, placeholder] : copy.scalars)
    placeholder = values.lookup(placeholder);
  return copy;
}

} // namespace distopt::exec

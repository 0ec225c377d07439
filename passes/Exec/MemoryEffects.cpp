#include "MemoryEffects.h"

#include "Extents.h"

using namespace mlir;

namespace distopt {

bool haveConflict(ArrayRef<MemoryEffect> some, ArrayRef<MemoryEffect> others) {
  return llvm::any_of(some, [&](const MemoryEffect &one) {
    return llvm::any_of(others, [&](const MemoryEffect &other) {
      return one.conflictsWith(other);
    });
  });
}

static MemoryEffect effectOnBuffer(Value buffer, bool writes) {
  if (auto slot = buffer.getDefiningOp<exec::SlotOp>()) {
    MemoryEffect effect = effectOnBuffer(slot.getRing(), writes);
    effect.slot = effect.slot ? effect.slot : slot;
    return effect;
  }
  if (auto tensor = buffer.getDefiningOp<exec::AddressOp>())
    return {.memory = {Value(), tensor.getTensorAttr()}, .writes = writes};
  return {.memory = {buffer, Attribute()}, .writes = writes};
}

static MemoryEffect effectOnView(Value value, const ViewExtent &extent) {
  auto view = value.getDefiningOp<exec::ViewOp>();
  MemoryEffect effect =
      effectOnBuffer(view ? view.getBuffer() : value, extent.isWritten);
  if (view && !effect.slot) {
    effect.begin = view.getOffset() + extent.offset;
    effect.end = effect.begin + extent.bytes;
  }
  return effect;
}

MemoryEffectList MemoryEffectAnalysis::of(Operation *op) {
  MemoryEffectList effects;
  op->walk([&](Operation *each) {
    if (auto call = dyn_cast<exec::CallOp>(each)) {
      for (auto [memory, writes] : footprintOf(
               symbols.lookup<func::FuncOp>(call.getCalleeAttr().getAttr())))
        effects.push_back(
            memory.first
                ? effectOnBuffer(
                      call.getOperand(
                          cast<BlockArgument>(memory.first).getArgNumber()),
                      writes)
                : MemoryEffect{.memory = memory, .writes = writes});
    } else if (!isa<exec::ViewOp, exec::SlotOp>(each)) {
      auto views =
          llvm::make_filter_range(each->getOperands(), [](Value value) {
            return isa<MemRefType>(value.getType());
          });
      std::vector<ViewExtent> extents = extentsOf(each, symbols);
      for (auto [view, extent] : llvm::zip(views, extents))
        effects.push_back(effectOnView(view, extent));
    }
  });
  return effects;
}

MemoryEffectAnalysis::Footprint
MemoryEffectAnalysis::footprintOf(func::FuncOp function) {
  // The entry is made first, so a function that calls itself ends the search.
  if (footprints.try_emplace(function).second) {
    Footprint footprint;
    for (const MemoryEffect &effect : of(function))
      if (Value buffer = effect.memory.first;
          !buffer || isa<BlockArgument>(buffer))
        footprint[effect.memory] |= effect.writes;
    footprints[function] = std::move(footprint);
  }
  return footprints.at(function);
}

} // namespace distopt

#include "MemoryEffects.h"

#include "Extents.h"

using namespace mlir;

namespace distopt {

bool clash(ArrayRef<Touch> some, ArrayRef<Touch> others) {
  return llvm::any_of(some, [&](const Touch &one) {
    return llvm::any_of(
        others, [&](const Touch &other) { return one.clashesWith(other); });
  });
}

static Touch touchAll(Value buffer, bool writes) {
  if (auto slot = buffer.getDefiningOp<exec::SlotOp>()) {
    Touch touch = touchAll(slot.getRing(), writes);
    touch.slot = touch.slot ? touch.slot : slot;
    return touch;
  }
  if (auto tensor = buffer.getDefiningOp<exec::AddressOp>())
    return {.memory = {Value(), tensor.getTensorAttr()}, .writes = writes};
  return {.memory = {buffer, Attribute()}, .writes = writes};
}

static Touch touchView(Value value, const Extent &extent) {
  auto view = value.getDefiningOp<exec::ViewOp>();
  Touch touch = touchAll(view ? view.getBuffer() : value, extent.isWritten);
  if (view && !touch.slot) {
    touch.begin = view.getOffset() + extent.offset;
    touch.end = touch.begin + extent.bytes;
  }
  return touch;
}

Touches TouchFinder::of(Operation *op) {
  Touches touches;
  op->walk([&](Operation *each) {
    if (auto call = dyn_cast<exec::CallOp>(each)) {
      for (auto [memory, writes] : footprintOf(
               symbols.lookup<func::FuncOp>(call.getCalleeAttr().getAttr())))
        touches.push_back(
            memory.first
                ? touchAll(
                      call.getOperand(
                          cast<BlockArgument>(memory.first).getArgNumber()),
                      writes)
                : Touch{.memory = memory, .writes = writes});
    } else if (!isa<exec::ViewOp, exec::SlotOp>(each)) {
      auto views =
          llvm::make_filter_range(each->getOperands(), [](Value value) {
            return isa<MemRefType>(value.getType());
          });
      std::vector<Extent> extents = extentsOf(each, symbols);
      for (auto [view, extent] : llvm::zip(views, extents))
        touches.push_back(touchView(view, extent));
    }
  });
  return touches;
}

TouchFinder::Footprint TouchFinder::footprintOf(func::FuncOp function) {
  // The entry is made first, so a function that calls itself ends the search.
  if (footprints.try_emplace(function).second) {
    Footprint footprint;
    for (const Touch &touch : of(function))
      if (Value buffer = touch.memory.first;
          !buffer || isa<BlockArgument>(buffer))
        footprint[touch.memory] |= touch.writes;
    footprints[function] = std::move(footprint);
  }
  return footprints.at(function);
}

} // namespace distopt

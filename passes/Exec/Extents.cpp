#include "Extents.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

using namespace mlir;

namespace distopt {

ViewExtent extentOf(Value view) {
  auto [begin, end] = *exec::spanOf(cast<MemRefType>(view.getType()));
  return {begin, end - begin};
}

std::vector<ViewExtent> extentsOf(Operation *op, const SymbolTable &symbols) {
  std::vector<ViewExtent> extents;
  if (isa<exec::CallOp, exec::ViewOp, exec::SlotOp>(op))
    return extents;

  SmallVector<MemoryEffects::EffectInstance> effects;
  if (auto launch = dyn_cast<exec::LaunchOp>(op))
    launch.getEffects(
        symbols.lookup<func::FuncOp>(launch.getKernelAttr().getAttr()),
        effects);
  else if (auto declared = dyn_cast<MemoryEffectOpInterface>(op))
    declared.getEffects(effects);

  for (OpOperand &view : op->getOpOperands()) {
    if (!isa<MemRefType>(view.get().getType()))
      continue;
    // A view for which the op declares nothing may be written.
    bool isRead = false, isWritten = false;
    for (const MemoryEffects::EffectInstance &effect : effects)
      if (effect.getEffectValue<OpOperand *>() == &view)
        (isa<MemoryEffects::Read>(effect.getEffect()) ? isRead : isWritten) =
            true;
    extents.emplace_back(extentOf(view.get())).isWritten = isWritten || !isRead;
  }
  return extents;
}

} // namespace distopt

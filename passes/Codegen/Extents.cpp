#include "Extents.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

using namespace mlir;

namespace distopt {

bool isWrittenByKernel(BlockArgument view) {
  return llvm::any_of(view.getUses(), [](OpOperand &use) {
    auto structured = dyn_cast<DestinationStyleOpInterface>(use.getOwner());
    return structured ? structured.isDpsInit(&use)
                      : isa<memref::StoreOp>(use.getOwner());
  });
}

static bool isWritten(OpOperand &view, const SymbolTable &symbols) {
  Operation *op = view.getOwner();
  unsigned number = view.getOperandNumber();
  if (auto launch = dyn_cast<exec::LaunchOp>(op))
    return isWrittenByKernel(
        symbols.lookup<func::FuncOp>(launch.getKernelAttr().getAttr())
            .getArgument(number));
  if (isa<exec::GemmOp>(op))
    return number == 2;
  // All others have what they read first.
  return number >= (isa<exec::RecvOp>(op) ? 0 : 1);
}

Extent extentOf(Value view) {
  auto [begin, end] = *exec::spanOf(cast<MemRefType>(view.getType()));
  return {begin, end - begin};
}

std::vector<Extent> extentsOf(Operation *op, const SymbolTable &symbols) {
  std::vector<Extent> extents;
  if (isa<exec::CallOp, exec::SlotOp>(op))
    return extents;
  for (OpOperand &view : op->getOpOperands())
    if (isa<MemRefType>(view.get().getType()))
      extents.emplace_back(extentOf(view.get())).isWritten =
          isWritten(view, symbols);
  return extents;
}

} // namespace distopt

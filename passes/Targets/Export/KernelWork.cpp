#include "KernelWork.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace distopt {

/// Returns the op's rough cost, in additions.
static int64_t weightOf(Operation *op) {
  constexpr int64_t kDivision = 4, kLookUp = 8, kPolynomial = 16;
  return TypeSwitch<Operation *, int64_t>(op)
      .Case<arith::ConstantOp, linalg::YieldOp, arith::BitcastOp>(
          [](auto) { return 0; })
      .Case<math::AbsFOp, math::FmaOp, math::FloorOp, math::CopySignOp>(
          [](auto) { return 1; })
      .Case<arith::DivFOp, math::SqrtOp, math::RsqrtOp>(
          [=](auto) { return kDivision; })
      .Case<memref::LoadOp, memref::StoreOp>([=](auto) { return kLookUp; })
      .Default([=](Operation *other) {
        return isa<math::MathDialect>(other->getDialect()) ? kPolynomial : 1;
      });
}

static int64_t bytesOf(Value view) {
  return ceilDiv(getElementTypeOrSelf(view).getIntOrFloatBitWidth(), 8);
}

KernelWork workOf(const LoopNest &nest, SizeTable &sizes) {
  Size traffic, operations, serialSteps;
  DenseSet<Value> read, written;
  for (const LoopNest::Section &section : nest.sections) {
    ArrayRef loops = ArrayRef(nest.loops).take_front(section.numLoops);
    Size iterations = 1;
    for (LoopNest::Loop loop : loops)
      iterations *= loop.size;
    section.body->walk([&](Operation *op) {
      operations += iterations * weightOf(op);
      if (auto load = dyn_cast<memref::LoadOp>(op))
        traffic += bytesOf(load.getMemRef()) *
                   minOf(iterations, dist::numElementsOf(load.getMemRefType()));
      if (auto store = dyn_cast<memref::StoreOp>(op)) {
        traffic += bytesOf(store.getMemRef()) * iterations;
        serialSteps = maxOf(nest.iterations(/*sequential=*/true) - 1, 0);
      }
    });
    for (const LoopNest::Operand &operand : section.operands) {
      if (operand.isLocal())
        continue;
      Size bytes = bytesOf(operand.view);
      for (auto [loop, stride] : llvm::zip(loops, operand.strides))
        bytes *= stride == 0 ? Size(1) : loop.size;
      if (operand.isRead() && !written.contains(operand.view) &&
          read.insert(operand.view).second)
        traffic += bytes;
      if (operand.yielded && written.insert(operand.view).second)
        traffic += bytes;
    }
  }
  return {sizes.numberOf(traffic), sizes.numberOf(operations),
          sizes.numberOf(serialSteps)};
}

} // namespace distopt

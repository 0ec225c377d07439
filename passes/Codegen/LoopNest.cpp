#include "LoopNest.h"

#include "distopt/Support/Error.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace distopt {

LoopNest::LoopNest(func::FuncOp function, size_t number) : function(function) {
  // Only the letters of the name's last part are kept, so that no name can
  // change the meaning of generated source.
  name = concat("k", number, "_");
  llvm::copy_if(function.getName().rsplit('_').second, std::back_inserter(name),
                llvm::isAlpha);
  auto require = [&](bool holds) {
    if (!holds)
      throw Error("@", function.getName().str(),
                  " is not in the form of a kernel");
  };

  auto generics = function.getOps<linalg::GenericOp>();
  require(llvm::hasSingleElement(generics));
  linalg::GenericOp generic = *generics.begin();
  body = generic.getBody();
  for (auto [size, iterator] : llvm::zip(generic.getStaticLoopRanges(),
                                         generic.getIteratorTypesArray()))
    loops.push_back({size, iterator == utils::IteratorType::reduction});

  for (OpOperand &use : generic->getOpOperands()) {
    AffineMap map = generic.getMatchingIndexingMap(&use);
    require(isa<BlockArgument>(use.get()) && map.isProjectedPermutation());
    Operand operand{
        cast<BlockArgument>(use.get()), generic.getMatchingBlockArgument(&use),
        Shape(loops.size(), 0),
        generic.isDpsInit(&use) ? generic.getMatchingYieldValue(&use)->get()
                                : Value()};
    for (auto [dim, stride] : llvm::enumerate(exec::stridesOf(use.get())))
      operand.strides[map.getDimPosition(dim)] = stride;
    operands.push_back(operand);
  }

  for (auto fill : function.getOps<linalg::FillOp>()) {
    require(generic.getNumDpsInits() == 1 &&
            matchPattern(fill.value(), m_Constant(&initial)));
    combiner = operands.back().yielded.getDefiningOp();
    require(combiner && combiner->getNumOperands() == 2 &&
            combiner->getOperand(0) == operands.back().element);
  }
}

SmallVector<size_t> LoopNest::loopsThatAre(bool sequential) const {
  return llvm::filter_to_vector(llvm::seq(loops.size()), [&](size_t loop) {
    return loops[loop].sequential == sequential;
  });
}

int64_t LoopNest::iterations(bool sequential) const {
  int64_t count = 1;
  for (size_t loop : loopsThatAre(sequential))
    count *= loops[loop].size;
  return count;
}

bool LoopNest::writes(BlockArgument view) const {
  return llvm::any_of(view.getUsers(), llvm::IsaPred<memref::StoreOp>) ||
         llvm::any_of(operands, [&](const Operand &operand) {
           return operand.view == view && operand.yielded;
         });
}

} // namespace distopt

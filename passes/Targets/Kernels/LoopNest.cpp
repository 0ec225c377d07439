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

  auto generics = llvm::to_vector(function.getOps<linalg::GenericOp>());
  require(!generics.empty());
  linalg::GenericOp lead = *std::ranges::max_element(
      generics, {}, [](auto each) { return each.getNumReductionLoops(); });
  for (auto [size, iterator] :
       llvm::zip(lead.getStaticLoopRanges(), lead.getIteratorTypesArray()))
    loops.push_back({size, iterator == utils::IteratorType::reduction});
  if (generics.size() > 1)
    require(lead.getNumReductionLoops() > 0 &&
            std::ranges::is_sorted(loops, {}, &Loop::sequential));
  for (linalg::GenericOp generic : generics)
    sections.push_back(readSection(generic));
  require(sections.size() > 1 ||
          llvm::none_of(sections[0].operands, std::mem_fn(&Operand::isLocal)));
}

void LoopNest::require(bool holds) {
  if (!holds)
    throw Error("@", function.getName().str(),
                " is not in the form of a kernel");
}

LoopNest::Section LoopNest::readSection(linalg::GenericOp generic) {
  Section section{.body = generic.getBody(), .numLoops = generic.getNumLoops()};
  require(section.numLoops == loops.size() ||
          section.numLoops == loopsThatAre(/*sequential=*/false).size());
  for (auto [size, loop] : llvm::zip(generic.getStaticLoopRanges(), loops))
    require(size == loop.size);

  for (OpOperand &use : generic->getOpOperands()) {
    AffineMap map = generic.getMatchingIndexingMap(&use);
    Operand operand{
        use.get(), generic.getMatchingBlockArgument(&use),
        Shape(loops.size(), 0),
        generic.isDpsInit(&use)
            ? generic.getBody()->getTerminator()->getOperand(
                  use.getOperandNumber() - generic.getNumDpsInputs())
            : Value()};
    if (!operand.isRead() && !operand.yielded)
      continue;
    require(
        map.isProjectedPermutation() &&
        (!operand.isLocal() || use.get().getDefiningOp<memref::AllocaOp>()));
    for (auto [dim, stride] : llvm::enumerate(exec::stridesOf(use.get())))
      operand.strides[map.getDimPosition(dim)] = stride;
    section.operands.push_back(operand);
  }

  if (auto fill = dyn_cast_if_present<linalg::FillOp>(generic->getPrevNode())) {
    require(generic.getNumDpsInits() == 1 &&
            generic.getNumReductionLoops() > 0 &&
            matchPattern(fill.value(), m_Constant(&section.initial)));
    const Operand &output = section.operands.back();
    section.combiner = output.yielded.getDefiningOp();
    require(section.combiner && section.combiner->getNumOperands() == 2 &&
            section.combiner->getOperand(0) == output.element);
  }
  return section;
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

bool LoopNest::variesInRow(const Operand &operand) const {
  return llvm::any_of(loopsThatAre(/*sequential=*/true),
                      [&](size_t loop) { return operand.strides[loop] != 0; });
}

} // namespace distopt

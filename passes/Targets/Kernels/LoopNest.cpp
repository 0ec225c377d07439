#include "LoopNest.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace distopt {

FailureOr<LoopNest> LoopNest::read(func::FuncOp function) {
  LoopNest nest{function, "kernel_"};
  // Only the letters of the name's last part are kept, so that no name can
  // change the meaning of generated source.
  llvm::copy_if(function.getName().rsplit('_').second,
                std::back_inserter(nest.name), llvm::isAlpha);
  if (!nest.readSections())
    return function.emitError("@")
           << function.getName() << " is not in the form of a kernel";
  return nest;
}

static Sizes loopSizesOf(linalg::GenericOp generic) {
  Sizes sizes(generic.getNumLoops(), kDynamic);
  for (OpOperand &use : generic->getOpOperands())
    for (auto [dim, result] :
         llvm::enumerate(generic.getMatchingIndexingMap(&use).getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(result))
        sizes[loop.getPosition()] = dist::shapeOf(use.get())[dim];
  return sizes;
}

bool LoopNest::readSections() {
  auto generics = llvm::to_vector(function.getOps<linalg::GenericOp>());
  if (generics.empty())
    return false;
  linalg::GenericOp lead = *std::ranges::max_element(
      generics, {}, [](auto each) { return each.getNumReductionLoops(); });
  for (auto [size, iterator] :
       llvm::zip(loopSizesOf(lead), lead.getIteratorTypesArray()))
    loops.push_back({size, iterator == utils::IteratorType::reduction});
  if (generics.size() > 1 &&
      (lead.getNumReductionLoops() == 0 ||
       !std::ranges::is_sorted(loops, {}, &Loop::sequential)))
    return false;
  for (linalg::GenericOp generic : generics)
    if (!readSection(generic))
      return false;
  return sections.size() > 1 ||
         llvm::none_of(sections[0].operands, std::mem_fn(&Operand::isLocal));
}

bool LoopNest::readSection(linalg::GenericOp generic) {
  Section &section =
      sections.emplace_back(generic.getBody(), generic.getNumLoops());
  if (section.numLoops != loops.size() &&
      section.numLoops != loopsThatAre(/*sequential=*/false).size())
    return false;
  for (auto [size, loop] : llvm::zip(loopSizesOf(generic), loops))
    if (size != loop.size || size == kDynamic)
      return false;

  for (OpOperand &use : generic->getOpOperands()) {
    AffineMap map = generic.getMatchingIndexingMap(&use);
    Operand operand{
        use.get(), generic.getMatchingBlockArgument(&use),
        Sizes(loops.size(), 0),
        generic.isDpsInit(&use)
            ? generic.getBody()->getTerminator()->getOperand(
                  use.getOperandNumber() - generic.getNumDpsInputs())
            : Value()};
    if (!operand.isRead() && !operand.yielded)
      continue;
    if (!map.isProjectedPermutation() ||
        (operand.isLocal() && !use.get().getDefiningOp<memref::AllocaOp>()))
      return false;
    for (auto [dim, stride] : llvm::enumerate(exec::stridesOf(use.get())))
      operand.strides[map.getDimPosition(dim)] = stride;
    section.operands.push_back(operand);
  }

  if (auto fill = dyn_cast_if_present<linalg::FillOp>(generic->getPrevNode())) {
    if (generic.getNumDpsInits() != 1 || generic.getNumReductionLoops() == 0 ||
        !matchPattern(fill.value(), m_Constant(&section.initial)))
      return false;
    const Operand &output = section.operands.back();
    section.combiner = output.yielded.getDefiningOp();
    return section.combiner && section.combiner->getNumOperands() == 2 &&
           section.combiner->getOperand(0) == output.element;
  }
  return true;
}

SmallVector<size_t> LoopNest::loopsThatAre(bool sequential) const {
  return llvm::filter_to_vector(llvm::seq(loops.size()), [&](size_t loop) {
    return loops[loop].sequential == sequential;
  });
}

Size LoopNest::iterations(bool sequential) const {
  Size count = 1;
  for (size_t loop : loopsThatAre(sequential))
    count *= loops[loop].size;
  return count;
}

Sizes LoopNest::formulas() const {
  SetVector<Size> all;
  for (Loop loop : loops)
    all.insert(loop.size);
  for (const Section &section : sections) {
    for (const Operand &operand : section.operands)
      all.insert_range(operand.strides);
    for (auto size : section.body->getOps<exec::SizeOp>())
      all.insert(size.getSize());
  }
  all.remove_if([](Size size) { return size.isStatic(); });
  return all.getArrayRef();
}

bool LoopNest::variesInRow(const Operand &operand) const {
  return llvm::any_of(loopsThatAre(/*sequential=*/true),
                      [&](size_t loop) { return operand.strides[loop] != 0; });
}

} // namespace distopt

#include "OnlineSum.h"

using namespace mlir;

namespace distopt {
namespace {

using Section = LoopNest::Section;

const LoopNest::Operand *operandOf(const Section &section, Value element) {
  auto found =
      std::ranges::find(section.operands, element, &LoopNest::Operand::element);
  return found == section.operands.end() ? nullptr : &*found;
}

/// Tells whether values of two sections are equal in every iteration.
class SectionEquivalence {
public:
  SectionEquivalence(const Section &first, const Section &second)
      : first(first), second(second) {}

  bool areEqual(Value a, Value b) {
    if (a == b || equal.contains({a, b}))
      return true;
    auto left = dyn_cast<OpResult>(a), right = dyn_cast<OpResult>(b);
    if (left && right ? !areComputedAlike(left, right) : !areReadAlike(a, b))
      return false;
    equal.insert({a, b});
    return true;
  }

private:
  bool areComputedAlike(OpResult a, OpResult b) {
    return a.getResultNumber() == b.getResultNumber() &&
           OperationEquivalence::isEquivalentTo(
               a.getOwner(), b.getOwner(),
               [&](Value x, Value y) { return success(areEqual(x, y)); },
               nullptr, OperationEquivalence::IgnoreLocations);
  }

  bool areReadAlike(Value a, Value b) const {
    const LoopNest::Operand *left = operandOf(first, a);
    const LoopNest::Operand *right = operandOf(second, b);
    if (!left || !right || left->view != right->view)
      return false;
    for (const Section &between : ArrayRef(&first, &second))
      for (const LoopNest::Operand &operand : between.operands)
        if (operand.yielded && operand.view == left->view)
          return false;
    return true;
  }

  const Section &first, &second;
  DenseSet<std::pair<Value, Value>> equal;
};

} // namespace

std::optional<OnlineSum> findOnlineSum(const LoopNest &nest,
                                       const Section &maximum) {
  if (!isa_and_present<arith::MaximumFOp>(maximum.combiner))
    return std::nullopt;
  for (const Section &sum :
       ArrayRef(nest.sections)
           .drop_front(&maximum - nest.sections.data() + 1)) {
    if (!isa_and_present<arith::AddFOp>(sum.combiner))
      continue;
    auto exp = sum.combiner->getOperand(1).getDefiningOp<math::ExpOp>();
    auto shifted =
        exp ? exp.getOperand().getDefiningOp<arith::SubFOp>() : arith::SubFOp();
    const auto *shift = shifted ? operandOf(sum, shifted.getRhs()) : nullptr;
    if (shift && shift->element.hasOneUse() && !nest.variesInRow(*shift) &&
        SectionEquivalence(maximum, sum)
            .areEqual(maximum.combiner->getOperand(1), shifted.getLhs()))
      return OnlineSum{&sum, shift};
  }
  return std::nullopt;
}

} // namespace distopt

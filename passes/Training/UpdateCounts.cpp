#include "UpdateCounts.h"

#include "distopt/Program/TensorNames.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

UpdateCounts::UpdateCounts(func::FuncOp function, nn::SignatureEditor &editor,
                           Expr steps, Value applies,
                           function_ref<bool(BlockArgument)> isUpdated) {
  SmallVector<int64_t> misses;
  // The arguments that the editor has added have no attributes to read yet.
  for (BlockArgument argument :
       function.getArguments().take_front(function.getNumArguments())) {
    Role role = TensorAttrs(argument).role();
    if (role != Role::Parameter && role != Role::Frozen)
      continue;
    entries[argument] = std::ssize(misses);
    misses.push_back(isUpdated(argument) ? 0 : 1);
  }

  Sizes shape{std::ssize(misses)};
  RankedTensorType type = withShape(steps.type(), shape);
  BlockArgument missed =
      editor.addArgument(type, std::string(kMissedStepsName), Role::State);
  counts = steps.broadcast(shape) - steps.with(missed);
  if (!llvm::is_contained(misses, 1))
    return;
  Expr more = steps.with(nn::ConstantOp::create(
      steps.getBuilder(), DenseElementsAttr::get(type, ArrayRef(misses))));
  if (applies)
    more = more.onlyWhere(steps.with(applies).broadcast(shape));
  editor.addUpdate(steps.with(missed) + more, missed);
}

} // namespace distopt

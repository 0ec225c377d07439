// Uses shape assertions (`nn.with_shape`) to simplify reshapes and dynamic
// slices, before sizes are named.
//
// All dynamic dims have one placeholder size, so types cannot tell a reshape of
// [m, n] to [m, n] from one to [n, m]. The assertion on the result can, by
// `EqualSizes`. The first reshape keeps its dims in order, and stays one op.
// The second would look like the identity, so it goes by way of one dim:
//
//   %flat = nn.reshape %x : tensor<?x?xf32> -> tensor<?xf32>
//   %y = nn.reshape %flat : tensor<?xf32> -> tensor<?x?xf32>
//   %z = nn.with_shape %y, %n_and_m
//
// This assertion stays, since nothing else gives the sizes of %z.

#include "ShapeAssertions.h"

#include "Bodies.h"
#include "EqualSizes.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

SmallVector<size_t> dynamicDimsOf(Value tensor) {
  Sizes shape = shapeOf(tensor);
  return llvm::filter_to_vector(llvm::seq(shape.size()), [&](size_t dim) {
    return isDynamic(tensor.getParentBlock()->getParentOp(), shape[dim]);
  });
}

nn::WithShapeOp assertionOn(Value tensor) {
  for (OpOperand &use : tensor.getUses())
    if (auto assertion = dyn_cast<nn::WithShapeOp>(use.getOwner());
        assertion && use.getOperandNumber() == 0)
      return assertion;
  return {};
}

class AssertionApplier {
public:
  void run(func::FuncOp function) {
    // An op's constraints are learnt only after it is rewritten, so that they
    // cannot justify that rewrite.
    for (Operation *op : opsIn(function)) {
      if (auto reshape = dyn_cast<nn::ReshapeOp>(op))
        rewrite(reshape);
      else if (auto window = dyn_cast<nn::DynamicSliceOp>(op))
        rewrite(window);
      sizes.addConstraintsOf(op);
      if (auto assertion = dyn_cast<nn::WithShapeOp>(op))
        rewrite(assertion);
    }
    for (Operation *op : llvm::reverse(bypassed))
      if (op->use_empty())
        op->erase();
  }

private:
  /// Whether the asserted dynamic dims are those of `source`, in order.
  bool keepsDims(nn::WithShapeOp assertion, Value source) {
    return numElementsOf(source) == numElementsOf(assertion) &&
           llvm::all_of_zip(dynamicDimsOf(source), dynamicDimsOf(assertion),
                            [&](size_t from, size_t to) {
                              return sizes.areEqual(
                                  sizes.sizeOf(source, from),
                                  sizes.assertedBy(assertion, to));
                            });
  }

  void rewrite(nn::ReshapeOp op) {
    nn::WithShapeOp assertion = assertionOn(op);
    size_t count = dynamicDimsOf(op).size();
    if (!assertion || count == 0)
      return;
    // A single dynamic dim follows from the number of elements.
    if (auto inner = op.getInput().getDefiningOp<nn::ReshapeOp>();
        inner && (count == 1 || keepsDims(assertion, inner.getInput()))) {
      op.setOperand(inner.getInput());
      bypassed.insert(inner);
    } else if (count > 1 && dynamicDimsOf(op.getInput()).size() == count &&
               !keepsDims(assertion, op.getInput())) {
      InheritingBuilder builder(op);
      op.setOperand(nn::Expr(builder, op.getInput())
                        .reshape({numElementsOf(op.getInput())}));
    }
  }

  void rewrite(nn::DynamicSliceOp op) {
    nn::WithShapeOp assertion = assertionOn(op);
    if (!assertion || op.getType() != op.getInput().getType() ||
        !keepsDims(assertion, op.getInput()))
      return;
    op.replaceAllUsesWith(Value(op.getInput()));
    assertion.replaceAllUsesWith(Value(op.getInput()));
    bypassed.insert(op);
    bypassed.insert(assertion);
  }

  /// A later pass may lack the proof, and would then doubt the assertion, so a
  /// proved assertion is dropped now.
  void rewrite(nn::WithShapeOp assertion) {
    if (llvm::all_of(llvm::seq(shapeOf(assertion).size()), [&](size_t dim) {
          return sizes.proves(assertion, dim);
        })) {
      assertion.replaceAllUsesWith(Value(assertion.getInput()));
      bypassed.insert(assertion);
    }
    sizes.assume(assertion);
  }

  EqualSizes sizes;
  SetVector<Operation *> bypassed;
};

} // namespace

void applyShapeAssertions(func::FuncOp function) {
  if (getModuleAttr(function, kPlaceholderSize))
    AssertionApplier().run(function);
}

} // namespace distopt

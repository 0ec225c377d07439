// Uses shape assertions (`nn.with_shape`) to simplify reshapes and dynamic
// slices, and drops the assertions that say nothing new.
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
// This assertion stays, since nothing else gives the sizes of %z. An assertion
// is dropped if its sizes follow from the arguments, or from the result's
// users.

#include "ShapeAssertions.h"

#include "Bodies.h"
#include "EqualSizes.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

SmallVector<size_t> dynamicDimsOf(Value tensor) {
  Shape shape = shapeOf(tensor);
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
  void run(func::FuncOp function,
           ArrayRef<std::pair<Value, Value>> equalities) {
    for (auto [a, b] : equalities)
      sizes.assume(a, b);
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

/// The dynamic dims whose sizes follow forward from the arguments' shapes.
class SizedDims {
public:
  explicit SizedDims(func::FuncOp function) {
    for (Value argument : function.getArguments())
      add(argument);
  }

  bool contains(TensorDim dim) const { return sized.contains(dim); }

  void add(Value tensor) {
    for (size_t dim : dynamicDimsOf(tensor))
      sized.insert({tensor, dim});
  }

  void follow(Operation *op) {
    auto isSized = [&](Value tensor) {
      return llvm::all_of(dynamicDimsOf(tensor),
                          [&](size_t dim) { return contains({tensor, dim}); });
    };
    if (!nn::leavesSizesOpen(op) && llvm::all_of(op->getOperands(), isSized))
      for (Value result : op->getResults())
        add(result);
    for (const DimGroup &group : equalDimsOf(op))
      if (containsAny(group))
        for (TensorDim dim : group)
          if (dim.first.getDefiningOp() == op ||
              dim.first.getParentBlock()->getParentOp() == op)
            sized.insert(dim);
  }

  /// Whether each use of the tensor needs the dim to equal a sized dim. That
  /// must hold for each use alone, since passes copy cheap ops for their users.
  bool isSizedByUsers(TensorDim dim) {
    auto [entry, isNew] = byUsers.try_emplace(dim, false);
    if (!isNew)
      return entry->second;
    bool holds = llvm::all_of(dim.first.getUsers(), [&](Operation *user) {
      return llvm::any_of(equalDimsOf(user), [&](const DimGroup &group) {
        return llvm::is_contained(group, dim) &&
               (containsAny(group) || llvm::any_of(group, [&](TensorDim next) {
                  return next.first.getDefiningOp() == user &&
                         isSizedByUsers(next);
                }));
      });
    });
    return byUsers[dim] = holds;
  }

private:
  bool containsAny(const DimGroup &group) const {
    return llvm::any_of(group, [&](TensorDim dim) { return contains(dim); });
  }

  DenseSet<TensorDim> sized;
  DenseMap<TensorDim, bool> byUsers;
};

class AssertionDropper {
public:
  explicit AssertionDropper(func::FuncOp function)
      : ops(opsIn(function)), sized(function) {
    for (Operation *op : ops) {
      sizes.addConstraintsOf(op);
      sized.follow(op);
    }
  }

  LogicalResult run() {
    SmallVector<nn::WithShapeOp> needless;
    for (Operation *op : ops) {
      // The sizes that the remaining assertions give spread as the walk goes
      // on.
      sized.follow(op);
      auto assertion = dyn_cast<nn::WithShapeOp>(op);
      if (!assertion)
        continue;
      SmallVector<size_t> dims = dynamicDimsOf(assertion);
      for (size_t dim : dims)
        if (isContradicted(assertion, dim))
          return emitError(assertion.getLoc())
                 << "this needs dim " << dim
                 << " to change its size, but the ops around it keep a dynamic "
                    "dim as it is; give the program static shapes first";
      if (llvm::any_of(dims,
                       [&](size_t dim) { return isNeeded(assertion, dim); }))
        sized.add(assertion);
      else
        needless.push_back(assertion);
      sizes.assume(assertion);
    }
    for (nn::WithShapeOp assertion : needless) {
      assertion.replaceAllUsesWith(Value(assertion.getInput()));
      assertion.erase();
    }
    return success();
  }

private:
  bool isContradicted(nn::WithShapeOp assertion, size_t dim) {
    EqualSizes::Size asserted = sizes.assertedBy(assertion, dim);
    if (sizes.isOffsetFrom(asserted, sizes.sizeOf(assertion, dim)))
      return true;
    // A front end restates the dims that a broadcast or a reshape passes on,
    // perhaps as `2 * (n / 2)`.
    Operation *source = assertion.getInput().getDefiningOp();
    if (sizes.proves(assertion, dim) ||
        !sized.contains({assertion.getInput(), dim}) ||
        isa_and_present<nn::BroadcastOp, nn::ReshapeOp>(source))
      return false;
    return isa_and_present<nn::SliceOp, nn::PadOp>(source) ||
           llvm::any_of(dynamicDimsOf(assertion), [&](size_t own) {
             return sizes.dependsOn(asserted, sizes.sizeOf(assertion, own));
           });
  }

  bool isNeeded(nn::WithShapeOp assertion, size_t dim) {
    Operation *source = assertion.getInput().getDefiningOp();
    if (!sized.contains({assertion.getInput(), dim}))
      return isa_and_present<nn::DynamicSliceOp>(source) ||
             !sized.isSizedByUsers({assertion, dim});
    // If the assertion equates the dim with another dim, nothing else records
    // that.
    return !isa_and_present<nn::ReshapeOp>(source) &&
           !sizes.proves(assertion, dim) &&
           !sizes.dependsOn(sizes.assertedBy(assertion, dim),
                            sizes.sizeOf(assertion, dim));
  }

  SmallVector<Operation *> ops;
  EqualSizes sizes;
  SizedDims sized;
};

} // namespace

void applyShapeAssertions(func::FuncOp function,
                          ArrayRef<std::pair<Value, Value>> equalities) {
  if (getModuleAttr(function, kPlaceholderSize))
    AssertionApplier().run(function, equalities);
}

LogicalResult dropNeedlessShapeAssertions(func::FuncOp function) {
  return AssertionDropper(function).run();
}

} // namespace distopt

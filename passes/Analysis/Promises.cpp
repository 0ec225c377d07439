#include "Promises.h"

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

nn::WithShapeOp promiseOn(Value tensor) {
  for (OpOperand &use : tensor.getUses())
    if (auto promise = dyn_cast<nn::WithShapeOp>(use.getOwner());
        promise && use.getOperandNumber() == 0)
      return promise;
  return {};
}

class PromiseApplier {
public:
  void run(func::FuncOp function,
           ArrayRef<std::pair<Value, Value>> equalities) {
    for (auto [a, b] : equalities)
      sizes.assume(a, b);
    // An op's ties are learnt after it is rewritten, so they prove nothing of
    // it.
    for (Operation *op : opsIn(function)) {
      if (auto reshape = dyn_cast<nn::ReshapeOp>(op))
        rewrite(reshape);
      else if (auto window = dyn_cast<nn::DynamicSliceOp>(op))
        rewrite(window);
      sizes.tie(op);
      if (auto promise = dyn_cast<nn::WithShapeOp>(op))
        rewrite(promise);
    }
    for (Operation *op : llvm::reverse(bypassed))
      if (op->use_empty())
        op->erase();
  }

private:
  /// Whether the promised dynamic dims are those of `source`, in order.
  bool keepsDims(nn::WithShapeOp promise, Value source) {
    return numElementsOf(source) == numElementsOf(promise) &&
           llvm::all_of_zip(dynamicDimsOf(source), dynamicDimsOf(promise),
                            [&](size_t from, size_t to) {
                              return sizes.areEqual(
                                  sizes.sizeOf(source, from),
                                  sizes.promisedBy(promise, to));
                            });
  }

  void rewrite(nn::ReshapeOp op) {
    nn::WithShapeOp promise = promiseOn(op);
    size_t count = dynamicDimsOf(op).size();
    if (!promise || count == 0)
      return;
    // A single dynamic dim follows from the number of elements.
    if (auto inner = op.getInput().getDefiningOp<nn::ReshapeOp>();
        inner && (count == 1 || keepsDims(promise, inner.getInput()))) {
      op.setOperand(inner.getInput());
      bypassed.insert(inner);
    } else if (count > 1 && dynamicDimsOf(op.getInput()).size() == count &&
               !keepsDims(promise, op.getInput())) {
      InheritingBuilder builder(op);
      op.setOperand(nn::Expr(builder, op.getInput())
                        .reshape({numElementsOf(op.getInput())}));
    }
  }

  void rewrite(nn::DynamicSliceOp op) {
    nn::WithShapeOp promise = promiseOn(op);
    if (!promise || op.getType() != op.getInput().getType() ||
        !keepsDims(promise, op.getInput()))
      return;
    op.replaceAllUsesWith(Value(op.getInput()));
    promise.replaceAllUsesWith(Value(op.getInput()));
    bypassed.insert(op);
    bypassed.insert(promise);
  }

  /// A later pass may lack the proof, and would then doubt the promise.
  void rewrite(nn::WithShapeOp promise) {
    if (llvm::all_of(llvm::seq(shapeOf(promise).size()),
                     [&](size_t dim) { return sizes.proves(promise, dim); })) {
      promise.replaceAllUsesWith(Value(promise.getInput()));
      bypassed.insert(promise);
    }
    sizes.assume(promise);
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

  /// Whether each use of the tensor ties the dim to one that is sized. That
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

class PromiseDropper {
public:
  explicit PromiseDropper(func::FuncOp function)
      : ops(opsIn(function)), sized(function) {
    for (Operation *op : ops) {
      sizes.tie(op);
      sized.follow(op);
    }
  }

  LogicalResult run() {
    SmallVector<nn::WithShapeOp> needless;
    for (Operation *op : ops) {
      // What the promises that stay have decided spreads as the walk goes on.
      sized.follow(op);
      auto promise = dyn_cast<nn::WithShapeOp>(op);
      if (!promise)
        continue;
      SmallVector<size_t> dims = dynamicDimsOf(promise);
      for (size_t dim : dims)
        if (isContradicted(promise, dim))
          return emitError(promise.getLoc())
                 << "this needs dim " << dim
                 << " to change its size, but the ops around it keep a dynamic "
                    "dim as it is; give the program static shapes first";
      if (llvm::any_of(dims,
                       [&](size_t dim) { return isNeeded(promise, dim); }))
        sized.add(promise);
      else
        needless.push_back(promise);
      sizes.assume(promise);
    }
    for (nn::WithShapeOp promise : needless) {
      promise.replaceAllUsesWith(Value(promise.getInput()));
      promise.erase();
    }
    return success();
  }

private:
  bool isContradicted(nn::WithShapeOp promise, size_t dim) {
    EqualSizes::Size promised = sizes.promisedBy(promise, dim);
    if (sizes.isOffsetFrom(promised, sizes.sizeOf(promise, dim)))
      return true;
    // A front end restates the dims that these pass on, perhaps as `2 * (n /
    // 2)`.
    Operation *source = promise.getInput().getDefiningOp();
    if (sizes.proves(promise, dim) ||
        !sized.contains({promise.getInput(), dim}) ||
        isa_and_present<nn::BroadcastOp, nn::ReshapeOp>(source))
      return false;
    return isa_and_present<nn::SliceOp, nn::PadOp>(source) ||
           llvm::any_of(dynamicDimsOf(promise), [&](size_t own) {
             return sizes.dependsOn(promised, sizes.sizeOf(promise, own));
           });
  }

  bool isNeeded(nn::WithShapeOp promise, size_t dim) {
    Operation *source = promise.getInput().getDefiningOp();
    if (!sized.contains({promise.getInput(), dim}))
      return isa_and_present<nn::DynamicSliceOp>(source) ||
             !sized.isSizedByUsers({promise, dim});
    // A promise that ties the dim to another is all that says so.
    return !isa_and_present<nn::ReshapeOp>(source) &&
           !sizes.proves(promise, dim) &&
           !sizes.dependsOn(sizes.promisedBy(promise, dim),
                            sizes.sizeOf(promise, dim));
  }

  SmallVector<Operation *> ops;
  EqualSizes sizes;
  SizedDims sized;
};

} // namespace

void applyPromises(func::FuncOp function,
                   ArrayRef<std::pair<Value, Value>> equalities) {
  if (getModuleAttr(function, kPlaceholderSize))
    PromiseApplier().run(function, equalities);
}

LogicalResult dropNeedlessPromises(func::FuncOp function) {
  return PromiseDropper(function).run();
}

} // namespace distopt

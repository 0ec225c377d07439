#include "TensorLimits.h"

#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Limits.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

/// A dynamic dim counts as 1.
static LogicalResult checkSize(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  Shape shape = type ? type.getShape().vec() : Shape();
  std::ranges::replace(shape, kDynamic, 1);
  if (isWithinLimits(shape))
    return success();
  return emitError(value.getLoc())
         << type << " is past the limit of " << limits::kTensorDims
         << " dims or 2^48 elements";
}

LogicalResult checkElements(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || !dtypeOf(type.getElementType()))
    return emitError(value.getLoc())
           << value.getType()
           << " is not supported: values are ranked tensors, with "
              "elements of f16, bf16, f32, f64, i1, i8, i16, i32 or i64";
  return success();
}

LogicalResult checkTensor(Value value) {
  if (failed(checkElements(value)))
    return failure();
  if (hasUnnamedDim(value.getType()))
    return emitError(value.getLoc())
           << value.getType() << " has a dynamic dim, but no argument has one";
  return checkSize(value);
}

LogicalResult checkSizes(ModuleOp module) {
  DenseSet<Type> checked;
  auto fits = [&](Value value) {
    return !checked.insert(value.getType()).second ||
           succeeded(checkSize(value));
  };
  WalkResult walk = module.walk([&](Block *block) {
    bool allFit = llvm::all_of(block->getArguments(), fits) &&
                  llvm::all_of(*block, [&](Operation &op) {
                    return llvm::all_of(op.getResults(), fits);
                  });
    return allFit ? WalkResult::advance() : WalkResult::interrupt();
  });
  return failure(walk.wasInterrupted());
}

} // namespace distopt

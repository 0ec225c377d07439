#include "MatmulEpilogue.h"

#include "Activations.h"

using namespace mlir;

namespace distopt::nn {
namespace {

bool isStored(Operation *op) { return op->hasAttr(exec::kFusion); }

Operation *onlyUserOf(Value value) {
  return value.hasOneUse() ? *value.user_begin() : nullptr;
}

/// The input of a conversion from `narrow`, or else the value itself.
Value beforeWidening(Value value, Type narrow) {
  auto convert = value.getDefiningOp<ConvertOp>();
  return convert && getElementTypeOrSelf(convert.getInput()) == narrow
             ? convert.getInput()
             : value;
}

/// Whether a kernel could compute the tensor now, by a few ops.
bool isComputableNow(Value tensor, const exec::Lowering &lowering,
                     int depth = 6) {
  if (lowering.findBuffer(tensor))
    return true;
  Operation *op = tensor.getDefiningOp();
  return depth > 0 &&
         isa_and_present<ElementOpInterface, ViewOpInterface>(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isComputableNow(operand, lowering, depth - 1);
         });
}

/// If `addend` only repeats one row of `columns` elements, returns that row.
Value repeatedRow(Value addend, Size columns) {
  auto broadcast = addend.getDefiningOp<BroadcastOp>();
  if (!broadcast || dist::numElementsOf(broadcast.getInput()) != columns)
    return {};
  Sizes row = dist::shapeOf(broadcast.getInput());
  Sizes strides = rowMajorStrides(dist::shapeOf(addend));
  for (auto [size, stride, dim] :
       llvm::zip(row, rowMajorStrides(row), broadcast.getDims()))
    if (size != 1 && strides[dim] != stride)
      return {};
  return broadcast.getInput();
}

void takeBias(MatmulEpilogue &epilogue, Type operands, Size columns,
              const exec::Lowering &lowering) {
  auto sum = dyn_cast_if_present<AddOp>(onlyUserOf(epilogue.result));
  if (!sum)
    return;
  Value addend = sum.getLhs() == epilogue.result ? sum.getRhs() : sum.getLhs();
  Value row = repeatedRow(beforeWidening(addend, operands), columns);
  if (!row || !isComputableNow(row, lowering))
    return;
  epilogue.result = sum;
  epilogue.bias = row;
}

void takeActivation(MatmulEpilogue &epilogue) {
  std::optional<ActivationOps> found = findActivationOf(epilogue.result);
  if (!found || llvm::any_of(llvm::drop_end(found->ops), isStored))
    return;
  epilogue.result = found->ops.back()->getResult(0);
  epilogue.activation = found->kind;
}

/// Takes a conversion to the operands' type. The bias must have that type too,
/// since cuBLASLt's bias has the type of the result.
void takeRounding(MatmulEpilogue &epilogue, Type operands) {
  Operation *user = onlyUserOf(epilogue.result);
  Value bias =
      epilogue.bias ? beforeWidening(epilogue.bias, operands) : Value();
  if (!isa_and_present<ConvertOp, ConvertPiecesOp>(user) ||
      getElementTypeOrSelf(user->getResult(0)) != operands ||
      (bias && getElementTypeOrSelf(bias) != operands))
    return;
  epilogue.result = user->getResult(0);
  epilogue.bias = bias;
}

} // namespace

MatmulEpilogue MatmulEpilogue::find(MatmulOp op, Size columns,
                                    const exec::Lowering &lowering) {
  MatmulEpilogue epilogue{op.getResult()};
  // A product of 16 bits is rounded before anything is added to it.
  if (op.getType().getElementTypeBitWidth() == 16)
    return epilogue;
  Type operands = op.getLhs().getType().getElementType();
  takeBias(epilogue, operands, columns, lowering);
  if (!isStored(epilogue.result.getDefiningOp()))
    takeActivation(epilogue);
  if (!isStored(epilogue.result.getDefiningOp()))
    takeRounding(epilogue, operands);
  return epilogue;
}

} // namespace distopt::nn

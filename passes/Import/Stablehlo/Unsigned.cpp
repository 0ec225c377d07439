// Removes unsigned types, which `nn` lacks.
//
// Most ops, such as an addition, treat the bits alike with and without a sign,
// so only their types change. An op that orders its operands gets them with
// their top bits flipped, which turns the unsigned order into the signed one.
// For example, the ui8 values 1 < 200 become the i8 values -127 < 72. The few
// other ops, such as a division, are renamed for a converter of their own.

#include "Unsigned.h"

#include "distopt/NN/Signature.h"
#include "passes/Import/Stablehlo/Foreign/ForeignOp.h"

using namespace mlir;

namespace distopt::stablehlo {

/// Integers of other widths keep their types, and are refused later by name.
static bool isUnsigned(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && llvm::any_of(std::array{8, 16, 32, 64}, [&](unsigned width) {
           return type.getElementType().isUnsignedInteger(width);
         });
}

static void dropSign(Value value) {
  if (!isUnsigned(value))
    return;
  auto type = cast<RankedTensorType>(value.getType());
  value.setType(type.clone(
      IntegerType::get(type.getContext(), type.getElementTypeBitWidth())));
}

static bool isOneOf(Operation *op, std::initializer_list<StringRef> names) {
  return llvm::is_contained(names, op->getName().stripDialect());
}

static Operation *create(OpBuilder builder, Location location,
                         const Twine &name, ValueRange operands,
                         TypeRange types) {
  return builder.create(location, builder.getStringAttr("stablehlo." + name),
                        operands, types);
}

/// Passes an operand through an op whose result has elements of that type.
static Operation *adapt(OpOperand &operand, StringRef name, Type element) {
  Operation *user = operand.getOwner();
  Operation *op =
      create(OpBuilder(user), user->getLoc(), name, operand.get(),
             cast<RankedTensorType>(operand.get().getType()).clone(element));
  operand.set(op->getResult(0));
  return op;
}

static bool isIndex(OpOperand &operand) {
  Operation *op = operand.getOwner();
  unsigned number = operand.getOperandNumber();
  if (isOneOf(op, {"gather", "dynamic_slice"}))
    return number >= 1;
  if (isOneOf(op, {"dynamic_gather"}))
    return number == 1;
  if (isOneOf(op, {"dynamic_update_slice"}))
    return number >= 2;
  return isOneOf(op, {"scatter"}) && number == op->getNumResults();
}

/// Makes explicit how indices and promoted operands are widened.
static void widenOperands(Operation *op) {
  bool promotes = op->getNumResults() > 0 &&
                  isOneOf(op, {"dot_general", "convolution", "reduce",
                               "reduce_window", "scatter"});
  unsigned next = 0;
  for (OpOperand &operand : op->getOpOperands()) {
    if (isIndex(operand)) {
      if (isUnsigned(operand.get()))
        adapt(operand, "unsigned_index", Builder(op).getI64Type());
    } else if (promotes) {
      Type wide =
          getElementTypeOrSelf(op->getResult(next++ % op->getNumResults()));
      if (isUnsigned(operand.get()) && wide.isIntOrFloat() &&
          getElementTypeOrSelf(operand.get()) != wide)
        adapt(operand, "unsigned_convert_from", wide);
    }
  }
}

static bool orders(Operation *op) {
  return isOneOf(op, {"compare", "maximum", "minimum", "clamp", "top_k"}) &&
         llvm::any_of(op->getOperands(), isUnsigned);
}

/// Whether the op's bodies order its unsigned elements, and do nothing else
/// with them but choose. A sort or a maximum then stays recognisable.
static bool onlyOrdersInBodies(Operation *op) {
  bool doesOrder = false;
  for (Region &body : op->getRegions()) {
    for (Operation &inner : body.getOps()) {
      doesOrder |= orders(&inner);
      bool touches = llvm::any_of(inner.getOperands(), isUnsigned) ||
                     llvm::any_of(inner.getResults(), isUnsigned);
      bool captures = llvm::any_of(inner.getOperands(), [&](Value operand) {
        return isUnsigned(operand) && operand.getParentRegion() != &body;
      });
      if (captures || inner.getNumRegions() > 0 ||
          (touches && !orders(&inner) &&
           !isOneOf(&inner, {"select", "return"})))
        return false;
    }
  }
  return doesOrder && hasScalarBodies(op);
}

/// Makes the op work on its unsigned tensors with their top bits flipped.
static void flipAround(Operation *op) {
  for (OpOperand &operand : op->getOpOperands())
    if (isUnsigned(operand.get()))
      adapt(operand, "unsigned_flip", getElementTypeOrSelf(operand.get()));
  for (Value result : llvm::make_filter_range(op->getResults(), isUnsigned)) {
    Operation *flip =
        create({op->getBlock(), std::next(op->getIterator())}, op->getLoc(),
               "unsigned_flip", result, result.getType());
    result.replaceAllUsesExcept(flip->getResult(0), flip);
  }
}

/// Returns what follows `unsigned_` in the name of the op's replacement, if the
/// op needs one.
static std::optional<StringRef> replacementOf(Operation *op) {
  if (op->getNumOperands() == 0 || op->getNumResults() != 1)
    return std::nullopt;
  Value operand = op->getOperand(0);
  if (isOneOf(op, {"convert"}) && isUnsigned(operand))
    return "convert_from";
  if (isOneOf(op, {"convert"}) && isUnsigned(op->getResult(0)) &&
      isa<FloatType>(getElementTypeOrSelf(operand)))
    return "convert_to";
  if (isOneOf(op, {"abs", "sign", "divide", "remainder", "power", "mulhi"}) &&
      isUnsigned(operand))
    return op->getName().stripDialect();
  return std::nullopt;
}

static WalkResult rewrite(Operation *op) {
  if (op->isRegistered())
    return WalkResult::advance();
  if (std::optional<StringRef> name = replacementOf(op)) {
    Operation *replacement =
        create(OpBuilder(op), op->getLoc(), "unsigned_" + *name,
               op->getOperands(), op->getResultTypes());
    replacement->setAttrs(op->getAttrDictionary());
    op->replaceAllUsesWith(replacement);
    op->erase();
    return WalkResult::skip();
  }
  widenOperands(op);
  if (!orders(op) && !onlyOrdersInBodies(op))
    return WalkResult::advance();
  flipAround(op);
  return WalkResult::skip();
}

void makeSignless(func::FuncOp function) {
  function.walk<WalkOrder::PreOrder>(rewrite);

  nn::SignatureEditor editor(function);
  UnitAttr flag = UnitAttr::get(function.getContext());
  for (auto [value, attrs] :
       llvm::zip(function.getArguments(), editor.arguments))
    if (isUnsigned(value))
      attrs.set(dist::kUnsigned, flag);
  for (auto &[value, attrs] : editor.results)
    if (isUnsigned(value))
      attrs.set(dist::kUnsigned, flag);
  function.walk([](Block *block) {
    llvm::for_each(block->getArguments(), dropSign);
    for (Operation &op : *block)
      if (!op.isRegistered() || isa<dist::ConstraintOp>(op))
        llvm::for_each(op.getResults(), dropSign);
  });
}

} // namespace distopt::stablehlo

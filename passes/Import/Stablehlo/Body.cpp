#include "Body.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

static bool isScalar(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 0;
}

static bool isNamed(Operation &op, StringRef name) {
  return op.getName().getStringRef() == ("stablehlo." + name).str();
}

Body::Body(ForeignOp owner, const Converters &converters, unsigned region)
    : owner(owner), converters(converters) {
  if (region >= owner.op->getNumRegions())
    throw Error("has too few bodies");
  code = &owner.op->getRegion(region).front();
  if (code->getNumArguments() != 2 * owner.op->getNumResults() ||
      !llvm::all_of(code->getArgumentTypes(), isScalar))
    throw Error("needs a body that takes two scalars for each result");
  for (Operation &op : *code)
    if (op.getNumRegions() > 0 ||
        !llvm::all_of(op.getOperandTypes(), isScalar) ||
        !llvm::all_of(op.getResultTypes(), isScalar))
      throw Error("is supported only with a straight-line body on scalars, "
                  "not with this ",
                  op.getName().getStringRef().str());
}

bool Body::is(StringRef name) const {
  Operation &op = code->front();
  if (!isNamed(op, name) || code->getNumArguments() != 2 ||
      !llvm::equal(results(), op.getResults()))
    return false;
  return llvm::equal(op.getOperands(), code->getArguments()) ||
         (name != "subtract" &&
          llvm::equal(op.getOperands(), llvm::reverse(code->getArguments())));
}

std::optional<Reduction> Body::reduction() const {
  bool ofBools = code->getNumArguments() > 0 &&
                 getElementTypeOrSelf(code->getArgument(0)).isInteger(1);
  if (is("maximum") || (ofBools && (is("or") || is("add"))))
    return Reduction::Max;
  if (is("minimum") || (ofBools && (is("and") || is("multiply"))))
    return Reduction::Min;
  return is("add") ? std::optional(Reduction::Sum) : std::nullopt;
}

Expr Body::lookUp(const IRMapping &trace, Value scalar,
                  const Shape &shape) const {
  Expr value(owner.builder, trace.lookupOrDefault(scalar));
  if (value.shape() == shape)
    return value;
  // Converters look for constants.
  if (TypedAttr known = value.splatValue())
    return Expr::splat(owner.builder, value.type().clone(shape), known);
  return value.broadcast(shape);
}

void Body::convert(Operation &op, IRMapping &trace, const Shape &shape) const {
  auto converter = converters.find(op.getName().getStringRef());
  if (converter == converters.end())
    throw Error("is not supported");
  OwningOpRef<Operation *> copy = op.clone();
  for (OpOperand &operand : (*copy)->getOpOperands())
    operand.set(lookUp(trace, operand.get(), shape));
  // A constant stays a scalar until it is used.
  if (op.getNumOperands() > 0)
    for (Value result : (*copy)->getResults())
      result.setType(cast<RankedTensorType>(result.getType()).clone(shape));

  bool onlyMoves = isNamed(op, "broadcast_in_dim") || isNamed(op, "reshape");
  SmallVector<Value, 1> values =
      onlyMoves ? SmallVector<Value, 1>((*copy)->getOperands())
                : converter->second({*copy, owner.builder});
  if (ValueRange(values).getTypes() != (*copy)->getResultTypes())
    throw Error("has results whose types do not follow from its operands");
  trace.map(op.getResults(), values);
}

/// The ops on which `wanted` depends, in order. One without results can only be
/// there for an effect, so it is not passed over.
static SmallVector<Operation *> opsFor(ValueRange wanted, Block &block) {
  DenseSet<Value> needed(llvm::from_range, wanted);
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(llvm::drop_end(block))) {
    if (op.getNumResults() > 0 &&
        llvm::none_of(op.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    needed.insert_range(op.getOperands());
    ops.push_back(&op);
  }
  std::ranges::reverse(ops);
  return ops;
}

Tuple Body::evaluate(ValueRange wanted, const Tuple &arguments) const {
  auto elementOf = [](Value value) { return getElementTypeOrSelf(value); };
  if (!llvm::equal(llvm::map_range(code->getArguments(), elementOf),
                   llvm::map_range(arguments, elementOf)))
    throw Error("has a body whose arguments do not fit its operands");
  Shape shape = arguments[0].shape();
  IRMapping trace;
  trace.map(code->getArguments(), valuesOf(arguments));
  for (Operation *op : opsFor(wanted, *code)) {
    try {
      convert(*op, trace, shape);
    } catch (const Error &error) {
      throw Error("has a body whose ", op->getName().getStringRef().str(), " ",
                  error.what());
    }
  }
  return llvm::map_to_vector<2>(
      wanted, [&](Value value) { return lookUp(trace, value, shape); });
}

Tuple Body::operator()(const Tuple &lhs, const Tuple &rhs) const {
  Tuple arguments = lhs;
  arguments.append(rhs);
  Tuple combined = evaluate(results(), arguments);
  if (!std::ranges::equal(combined, lhs, {}, &Expr::type, &Expr::type))
    throw Error("has a body whose results do not fit its arguments");
  return combined;
}

} // namespace distopt

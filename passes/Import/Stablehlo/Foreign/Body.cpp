// Applies a body of scalars to tensors.
//
// Each op of the body is copied with tensor types and handed to its converter.
// For example, with arguments of shape [4, 8],
//
//   "stablehlo.maximum"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
//
// becomes `nn.max %x, %y : tensor<4x8xf32>`. A constant, or a value from
// outside the body, stays a scalar until an op uses it, and is then broadcast.

#include "Body.h"

#include "Converters.h"

using namespace mlir;

namespace distopt::stablehlo {

static bool isScalar(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 0;
}

static bool isNamed(Operation &op, StringRef name) {
  return op.getName().getStringRef() == ("stablehlo." + name).str();
}

FailureOr<Body> Body::read(ForeignOp owner, unsigned region) {
  if (region >= owner.op->getNumRegions())
    return owner.refuse("has too few bodies");
  Block &code = owner.op->getRegion(region).front();
  if (code.getNumArguments() != 2 * owner.op->getNumResults() ||
      !llvm::all_of(code.getArgumentTypes(), isScalar))
    return owner.refuse("needs a body that takes two scalars for each result");
  for (Operation &op : code)
    if (op.getNumRegions() > 0 ||
        !llvm::all_of(op.getOperandTypes(), isScalar) ||
        !llvm::all_of(op.getResultTypes(), isScalar))
      return owner.refuse("is supported only with a straight-line body on "
                          "scalars, not with this ",
                          op.getName().getStringRef().str());

  // Elementwise ops that convert for scalars convert for every shape.
  Body body(owner, code);
  Block scratch;
  ImplicitLocOpBuilder builder(owner.op->getLoc(), owner.op->getContext());
  builder.setInsertionPointToEnd(&scratch);
  IRMapping scalars;
  if (failed(body.convert(body.results(), {}, builder, scalars)))
    return failure();
  return body;
}

static bool haveSameElements(ValueRange scalars, const Tuple &tensors) {
  return llvm::equal(scalars, tensors, [](Value scalar, Expr tensor) {
    return getElementTypeOrSelf(scalar) == tensor.elementType();
  });
}

FailureOr<Body> Body::readCombiner(ForeignOp owner, const Tuple &x,
                                   unsigned region) {
  Tuple both = x;
  both.append(x);
  FailureOr<Body> body = read(owner, region);
  if (failed(body) || body->requireArguments(both))
    return failure();
  if (!haveSameElements(body->results(), x))
    return owner.refuse("has a body whose results do not fit its arguments");
  return body;
}

ParseResult Body::requireArguments(const Tuple &arguments) const {
  if (!haveSameElements(code->getArguments(), arguments))
    return owner.refuse("has a body whose arguments do not fit its operands");
  return success();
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

std::string Body::text() const {
  DenseMap<Value, size_t> numbers;
  for (Value argument : code->getArguments())
    numbers.try_emplace(argument, numbers.size());
  SmallVector<std::string> ops;
  for (Operation &op : *code) {
    auto operands = llvm::map_to_vector(op.getOperands(), [&](Value value) {
      return numbers.contains(value) ? std::to_string(numbers[value]) : "outer";
    });
    StringRef direction = keywordOf(&op, "comparison_direction");
    ops.push_back(concat(
        (direction.empty() ? op.getName().stripDialect() : direction).str(),
        "(", llvm::join(operands, ","), ")"));
    for (Value result : op.getResults())
      numbers.try_emplace(result, numbers.size());
  }
  return llvm::join(ops, " ");
}

/// Broadcasts `x` if it is still a scalar. A constant stays a constant, because
/// converters look for those.
static Expr withShape(Expr x, const Sizes &shape) {
  if (x.shape() == shape)
    return x;
  if (TypedAttr known = x.splatValue())
    return Expr::splat(x.getBuilder(), dist::withShape(x.type(), shape), known);
  return x.broadcast(shape);
}

/// Returns the ops on which `wanted` depends, in order. An op without results
/// can only be there for an effect, so it is included.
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

LogicalResult Body::convert(ValueRange wanted, const Sizes &shape,
                            ImplicitLocOpBuilder &builder,
                            IRMapping &tensors) const {
  for (Operation *scalar : opsFor(wanted, *code)) {
    OwningOpRef<Operation *> copy = scalar->clone();
    ForeignOp op(*copy, builder, owner.converters, owner.op);
    for (OpOperand &operand : op.op->getOpOperands())
      operand.set(
          withShape({builder, tensors.lookupOrDefault(operand.get())}, shape));
    if (scalar->getNumOperands() > 0)
      for (Value result : op.op->getResults())
        result.setType(dist::withShape(result.getType(), shape));

    // On scalars, these ops only pass their operands on.
    if ((isNamed(*scalar, "broadcast_in_dim") || isNamed(*scalar, "reshape") ||
         isNamed(*scalar, "optimization_barrier")) &&
        scalar->getOperandTypes() == scalar->getResultTypes()) {
      tensors.map(scalar->getResults(), op.op->getOperands());
      continue;
    }
    if (!owner.converters.isElementwise(scalar))
      return op.refuse("is not supported");
    FailureOr<Values> values = owner.converters.convert(op);
    if (failed(values))
      return failure();
    tensors.map(scalar->getResults(), *values);
  }
  return success();
}

Tuple Body::evaluate(ValueRange wanted, const Tuple &arguments) const {
  Sizes shape = arguments[0].shape();
  IRMapping tensors;
  tensors.map(code->getArguments(), valuesOf(arguments));
  [[maybe_unused]] LogicalResult converted =
      convert(wanted, shape, owner.builder, tensors);
  assert(succeeded(converted) && "`read` has converted these ops once");
  return llvm::map_to_vector<2>(wanted, [&](Value value) {
    return withShape({owner.builder, tensors.lookupOrDefault(value)}, shape);
  });
}

Tuple Body::operator()(const Tuple &lhs, const Tuple &rhs) const {
  Tuple arguments = lhs;
  arguments.append(rhs);
  return evaluate(results(), arguments);
}

} // namespace distopt::stablehlo

#include "ForeignOp.h"

#include "distopt/Support/Limits.h"

using namespace mlir;

namespace distopt {

StringRef opaqueText(Attribute attr) {
  auto opaque = dyn_cast_if_present<OpaqueAttr>(attr);
  return opaque ? opaque.getAttrData() : "";
}

bool holdsCode(Operation *op) {
  return llvm::is_contained({"stablehlo.while", "stablehlo.case",
                             "stablehlo.if", "sdy.manual_computation",
                             "sdy.named_computation"},
                            op->getName().getStringRef());
}

bool hasScalarBodies(Operation *op) {
  return !op->isRegistered() && op->getNumRegions() > 0 && !holdsCode(op);
}

LogicalResult blame(Operation *op, function_ref<void()> work) {
  try {
    work();
    return success();
  } catch (const Error &error) {
    return op->emitOpError(error.what());
  } catch (const std::out_of_range &) {
    return op->emitOpError("has attributes that do not fit its types");
  }
}

nn::Expr ForeignOp::operand(size_t number) const {
  if (number >= op->getNumOperands())
    throw Error("has too few operands");
  return {builder, op->getOperand(number)};
}

RankedTensorType ForeignOp::type(size_t result) const {
  if (result >= op->getNumResults())
    throw Error("has too few results");
  return cast<RankedTensorType>(op->getResult(result).getType());
}

/// Converters add these to sizes.
static int64_t withinLimit(const APInt &number, StringRef name) {
  if (number.sgt(limits::kTensorElements) ||
      number.slt(-limits::kTensorElements))
    throw Error("has a number past the limit of 2^48 in ", name.str());
  return number.getSExtValue();
}

int64_t ForeignOp::integer(StringRef name) const {
  auto value = op->getAttrOfType<IntegerAttr>(name);
  if (!value)
    throw Error("needs an integer for ", name.str());
  return withinLimit(value.getValue(), name);
}

Shape ForeignOp::integers(StringRef name, int64_t size,
                          std::optional<int64_t> fallback) const {
  Attribute attr = op->getAttr(name);
  if (!attr && fallback)
    return Shape(size, *fallback);
  Shape values;
  if (auto array = dyn_cast_if_present<DenseI64ArrayAttr>(attr))
    for (int64_t value : array.asArrayRef())
      values.push_back(withinLimit(APInt(64, value), name));
  else if (auto dense = dyn_cast_if_present<DenseIntElementsAttr>(attr);
           dense && dense.size() == size)
    for (const APInt &value : dense)
      values.push_back(withinLimit(value, name));
  if (std::ssize(values) != size)
    throw Error("needs ", size, " numbers for ", name.str());
  return values;
}

static Shape checkedDims(Shape dims, StringRef name, int64_t rank) {
  for (int64_t dim : dims)
    if (dim < 0 || dim >= rank || llvm::count(dims, dim) > 1)
      throw Error("needs distinct dims below ", rank, " for ", name.str(),
                  ", not ", toString(dims));
  return dims;
}

Shape ForeignOp::dims(StringRef name, int64_t rank) const {
  auto array = op->getAttrOfType<DenseI64ArrayAttr>(name);
  return checkedDims(array ? array.asArrayRef().vec() : Shape{integer(name)},
                     name, rank);
}

Shape ForeignOp::dims(StringRef name, StringRef field, int64_t rank) const {
  StringRef text = opaqueText(op->getAttr(name));
  if (text.empty())
    throw Error("needs ", name.str());
  size_t start = text.find(field);
  if (start == StringRef::npos)
    return {};
  text = text.drop_front(start + field.size()).ltrim(" =");
  text = text.consume_front("[") ? text.split(']').first
                                 : text.take_while(llvm::isDigit);
  SmallVector<StringRef> parts;
  text.split(parts, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  Shape dims;
  for (StringRef part : parts)
    if (part.trim().getAsInteger(10, dims.emplace_back()))
      throw Error("needs numbers for ", field.str());
  return checkedDims(dims, field, rank);
}

StringRef ForeignOp::keyword(StringRef name) const {
  return opaqueText(op->getAttr(name)).rsplit(' ').second;
}

std::string ForeignOp::body() const {
  if (op->getNumRegions() != 1 || !op->getRegion(0).hasOneBlock())
    throw Error("needs a body of one block");
  DenseMap<Value, size_t> numbers;
  for (Value argument : op->getRegion(0).getArguments())
    numbers.try_emplace(argument, numbers.size());
  SmallVector<std::string> steps;
  for (Operation &inner : op->getRegion(0).front()) {
    auto operands = llvm::map_to_vector(inner.getOperands(), [&](Value value) {
      return numbers.contains(value) ? std::to_string(numbers[value]) : "outer";
    });
    StringRef direction =
        ForeignOp(&inner, builder).keyword("comparison_direction");
    steps.push_back(concat(
        (direction.empty() ? inner.getName().stripDialect() : direction).str(),
        "(", llvm::join(operands, ","), ")"));
    for (Value result : inner.getResults())
      numbers.try_emplace(result, numbers.size());
  }
  return llvm::join(steps, " ");
}

Block &ForeignOp::region(unsigned number, TypeRange arguments,
                         std::optional<TypeRange> results) const {
  if (number >= op->getNumRegions())
    throw Error("has too few regions");
  Block &block = op->getRegion(number).front();
  if (block.getArgumentTypes() != arguments)
    throw Error("has a region whose arguments do not fit its operands");
  if (results && block.back().getOperandTypes() != *results)
    throw Error("has a region that returns the wrong types");
  return block;
}

SmallVector<Value, 1> ForeignOp::inlineRegion(Block &block,
                                              ValueRange arguments) const {
  for (auto [argument, value] : llvm::zip(block.getArguments(), arguments))
    argument.replaceAllUsesWith(value);
  SmallVector<Value, 1> results(block.back().getOperands());
  block.back().erase();
  builder.getBlock()->getOperations().splice(builder.getInsertionPoint(),
                                             block.getOperations());
  return results;
}

} // namespace distopt

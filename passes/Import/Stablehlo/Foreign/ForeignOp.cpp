#include "ForeignOp.h"

#include "passes/Analysis/SizeArithmetic.h"
#include "passes/Analysis/TensorLimits.h"

#include "distopt/Support/Limits.h"

using namespace mlir;

namespace distopt::stablehlo {

StringRef opaqueText(Attribute attr) {
  auto opaque = dyn_cast_if_present<OpaqueAttr>(attr);
  return opaque ? opaque.getAttrData() : "";
}

StringRef keywordOf(Operation *op, StringRef name) {
  return opaqueText(op->getAttr(name)).rsplit(' ').second;
}

bool hasScalarBodies(Operation *op) {
  return !op->isRegistered() && op->getNumRegions() > 0 &&
         !llvm::is_contained({"stablehlo.while", "stablehlo.case",
                              "stablehlo.if", "sdy.manual_computation",
                              "sdy.named_computation"},
                             op->getName().getStringRef());
}

ParseResult ForeignOp::report(const std::string &message) const {
  if (!owner)
    return op->emitOpError(message);
  return owner->emitOpError("has a body whose ")
         << op->getName().getStringRef() << " " << message;
}

ParseResult ForeignOp::requireOperands(size_t count, Elements elements) const {
  if (op->getNumOperands() < count)
    return refuse("has too few operands");
  if (elements == Elements::Any)
    return success();
  Type element = operand(0).elementType();
  bool areAlike =
      llvm::all_equal(op->getOperands().take_front(count).getTypes());
  if (elements == Elements::Floats && !(areAlike && isa<FloatType>(element)))
    return refuse("needs floats of one type");
  if (elements == Elements::Integers &&
      (!areAlike || !element.isInteger() || element.isInteger(1)))
    return refuse("needs integers of one type");
  return success();
}

void ForeignOp::refine(const Sizes &sizes, size_t result) const {
  if (result >= op->getNumResults() || !dist::hasUnnamedDim(type(result)))
    return;
  Sizes declared = dist::shapeOf(type(result));
  for (auto [own, size] : llvm::zip(declared, sizes))
    if (own == kDynamic && !isKnownLess(size, 0))
      own = size;
  if (!llvm::is_contained(declared, kDynamic))
    op->getResult(result).setType(dist::withShape(type(result), declared));
}

ParseResult ForeignOp::requireShape() const {
  if (dist::hasUnnamedDim(type()))
    return refuse("gives no valid size to a dynamic dim of its result");
  return checkTensor(op->getResult(0));
}

ParseResult ForeignOp::readSizes(size_t operand, int64_t count,
                                 Sizes &sizes) const {
  std::optional<Sizes> known = evaluateSizes(op->getOperand(operand));
  if (!known || std::ssize(*known) != count)
    return refuse("needs an operand ", operand, " of ", count,
                  " integers that follow from the arguments' shapes");
  sizes = *known;
  return success();
}

ParseResult ForeignOp::requireResults(size_t count) const {
  if (op->getNumResults() < count)
    return refuse("has too few results");
  return success();
}

ParseResult ForeignOp::requireRegion(unsigned number, TypeRange arguments,
                                     std::optional<TypeRange> results) const {
  if (number >= op->getNumRegions())
    return refuse("has too few regions");
  Block &block = op->getRegion(number).front();
  if (block.getArgumentTypes() != arguments)
    return refuse("has a region whose arguments do not fit its operands");
  if (results && block.back().getOperandTypes() != *results)
    return refuse("has a region that returns the wrong types");
  return success();
}

/// Converters add attributes' numbers to sizes, which must not overflow.
static ParseResult readWithinLimit(ForeignOp op, StringRef name,
                                   const APInt &given, int64_t &number) {
  if (given.sgt(limits::kTensorElements) || given.slt(-limits::kTensorElements))
    return op.refuse("has a number past the limit of 2^48 in ", name.str());
  number = given.getSExtValue();
  return success();
}

ParseResult ForeignOp::readInteger(StringRef name, int64_t &number) const {
  auto value = op->getAttrOfType<IntegerAttr>(name);
  if (!value)
    return refuse("needs an integer for ", name.str());
  return readWithinLimit(*this, name, value.getValue(), number);
}

ParseResult ForeignOp::readIntegers(StringRef name, int64_t size,
                                    Shape &numbers,
                                    std::optional<int64_t> fallback) const {
  Attribute attr = op->getAttr(name);
  numbers.assign(size, fallback.value_or(0));
  if (!attr && fallback)
    return success();
  SmallVector<APInt> given;
  if (auto array = dyn_cast_if_present<DenseI64ArrayAttr>(attr))
    for (int64_t value : array.asArrayRef())
      given.emplace_back(64, value);
  else if (auto dense = dyn_cast_if_present<DenseIntElementsAttr>(attr);
           dense && dense.size() == size)
    llvm::append_range(given, dense);
  if (std::ssize(given) != size)
    return refuse("needs ", size, " numbers for ", name.str());
  for (auto [value, number] : llvm::zip(given, numbers))
    if (readWithinLimit(*this, name, value, number))
      return failure();
  return success();
}

static ParseResult requireDistinctDims(ForeignOp op, StringRef name,
                                       int64_t rank, const Shape &dims) {
  for (int64_t dim : dims)
    if (dim < 0 || dim >= rank || llvm::count(dims, dim) > 1)
      return op.refuse("needs distinct dims below ", rank, " for ", name.str(),
                       ", not ", toString(dims));
  return success();
}

ParseResult ForeignOp::readDim(StringRef name, int64_t rank,
                               int64_t &dim) const {
  Shape dims;
  if (readDims(name, rank, dims))
    return failure();
  if (dims.empty())
    return refuseAttributes();
  dim = dims[0];
  return success();
}

ParseResult ForeignOp::readDims(StringRef name, int64_t rank,
                                Shape &dims) const {
  auto array = op->getAttrOfType<DenseI64ArrayAttr>(name);
  dims = array ? array.asArrayRef().vec() : Shape(1);
  if (!array && readInteger(name, dims[0]))
    return failure();
  return requireDistinctDims(*this, name, rank, dims);
}

ParseResult ForeignOp::readDims(StringRef name, StringRef field, int64_t rank,
                                Shape &dims) const {
  StringRef text = opaqueText(op->getAttr(name));
  if (text.empty())
    return refuse("needs ", name.str());
  text = text.split(field).second.ltrim(" =");
  text = text.consume_front("[") ? text.split(']').first
                                 : text.take_while(llvm::isDigit);
  SmallVector<StringRef> parts;
  text.split(parts, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  dims.clear();
  for (StringRef part : parts)
    if (!llvm::to_integer(part.trim(), dims.emplace_back(), 10))
      return refuse("needs numbers for ", field.str());
  return requireDistinctDims(*this, field, rank, dims);
}

Values ForeignOp::inlineRegion(unsigned number, ValueRange arguments) const {
  Block &block = op->getRegion(number).front();
  for (auto [argument, value] : llvm::zip(block.getArguments(), arguments))
    argument.replaceAllUsesWith(value);
  Values results(block.back().getOperands());
  block.back().erase();
  builder.getBlock()->getOperations().splice(builder.getInsertionPoint(),
                                             block.getOperations());
  return results;
}

} // namespace distopt::stablehlo

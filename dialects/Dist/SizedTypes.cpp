#include "distopt/Dist/Dist.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace distopt::dist {

static ArrayRef<Size> formulasOf(Type type) {
  Attribute attr;
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    attr = tensor.getEncoding();
  else if (auto view = dyn_cast<MemRefType>(type))
    attr = view.getMemorySpace();
  auto sizes = dyn_cast_if_present<SizesAttr>(attr);
  return sizes ? ArrayRef<Size>(sizes.getValue()) : ArrayRef<Size>();
}

/// Puts the first of the `formulas` in place of each `?`.
static Sizes withFormulas(ArrayRef<int64_t> numbers, ArrayRef<Size> formulas) {
  Sizes sizes = numbers;
  for (Size &size : sizes)
    if (size == kDynamic && !formulas.empty())
      size = formulas.consume_front();
  return sizes;
}

/// Puts a `?` in place of each formula, which it appends to `formulas`.
static Shape withoutFormulas(const Sizes &sizes, Sizes &formulas) {
  Shape numbers;
  for (Size size : sizes) {
    numbers.push_back(size.isStatic() ? size.value() : kDynamic);
    if (!size.isStatic())
      formulas.push_back(size);
  }
  return numbers;
}

Sizes shapeOf(Type shaped) {
  return withFormulas(cast<ShapedType>(shaped).getShape(), formulasOf(shaped));
}

bool hasUnnamedDim(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getNumDynamicDims() > formulasOf(type).size();
}

RankedTensorType tensorType(const Sizes &shape, Type element) {
  Sizes formulas;
  Shape dims = withoutFormulas(shape, formulas);
  return RankedTensorType::get(
      dims, element,
      formulas.empty() ? Attribute()
                       : SizesAttr::get(element.getContext(), formulas));
}

RankedTensorType withShape(Type shaped, const Sizes &shape) {
  return tensorType(shape, getElementTypeOrSelf(shaped));
}

MemRefType viewType(const Sizes &shape, Type element,
                    std::optional<Sizes> strides) {
  MLIRContext *context = element.getContext();
  Sizes formulas;
  Shape dims = withoutFormulas(shape, formulas);
  MemRefLayoutAttrInterface layout;
  if (strides && *strides != rowMajorStrides(shape))
    layout =
        StridedLayoutAttr::get(context, 0, withoutFormulas(*strides, formulas));
  return MemRefType::get(dims, element, layout,
                         formulas.empty() ? Attribute()
                                          : SizesAttr::get(context, formulas));
}

std::optional<Sizes> stridesIn(MemRefType view) {
  if (view.getLayout().isIdentity())
    return rowMajorStrides(shapeOf(view));
  SmallVector<int64_t> strides;
  int64_t start = 0;
  if (failed(view.getStridesAndOffset(strides, start)) || start != 0 ||
      view.getNumDynamicDims() + llvm::count(strides, kDynamic) !=
          formulasOf(view).size())
    return std::nullopt;
  return withFormulas(strides,
                      formulasOf(view).drop_front(view.getNumDynamicDims()));
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

Attribute sizeAttr(MLIRContext *context, Size size) {
  if (size.isStatic())
    return IntegerAttr::get(IntegerType::get(context, 64), size.value());
  return SizesAttr::get(context, Sizes{size});
}

Attribute sizesAttr(MLIRContext *context, const Sizes &sizes) {
  if (sizes.isStatic())
    return DenseI64ArrayAttr::get(context, sizes.values());
  return SizesAttr::get(context, sizes);
}

bool isSizeAttr(Attribute attr) {
  if (auto number = dyn_cast<IntegerAttr>(attr))
    return number.getType().isSignlessInteger(64) && number.getInt() >= 0;
  return isa<SizesAttr>(attr) && sizesIn(attr).size() == 1;
}

bool isSizesAttr(Attribute attr) {
  return isa<DenseI64ArrayAttr, SizesAttr>(attr);
}

Size sizeIn(Attribute attr) {
  auto number = dyn_cast<IntegerAttr>(attr);
  return number ? Size(number.getInt()) : sizesIn(attr).front();
}

Sizes sizesIn(Attribute attr) {
  if (auto numbers = dyn_cast<DenseI64ArrayAttr>(attr))
    return numbers.asArrayRef();
  return cast<SizesAttr>(attr).getValue();
}

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

OptionalParseResult parseOptionalSize(AsmParser &parser, Size &size) {
  SMLoc start = parser.getCurrentLocation();
  if (std::string text; succeeded(parser.parseOptionalString(&text)))
    return diagnoseCheck([&] { return parser.emitError(start); },
                         [&] { size = Size::parse(text); });
  int64_t number = 0;
  OptionalParseResult result = parser.parseOptionalInteger(number);
  if (result.has_value())
    size = number;
  return result;
}

ParseResult parseSize(AsmParser &parser, Size &size) {
  OptionalParseResult result = parseOptionalSize(parser, size);
  if (result.has_value())
    return *result;
  return parser.emitError(parser.getCurrentLocation(),
                          "expected an integer, or a formula in quotes");
}

void printSize(AsmPrinter &printer, Size size) {
  if (size.isStatic())
    printer << size.toString();
  else
    printer.printString(size.toString());
}

ParseResult parseSize(AsmParser &parser, Attribute &attr) {
  Size size;
  if (parseSize(parser, size))
    return failure();
  attr = sizeAttr(parser.getContext(), size);
  return success();
}

void printSize(AsmPrinter &printer, Operation *, Attribute attr) {
  printSize(printer, sizeIn(attr));
}

static ParseResult parseList(AsmParser &parser, AsmParser::Delimiter delimiter,
                             Sizes &sizes) {
  return parser.parseCommaSeparatedList(
      delimiter, [&] { return parseSize(parser, sizes.emplace_back()); });
}

static void printList(AsmPrinter &printer, const Sizes &sizes) {
  llvm::interleaveComma(sizes, printer,
                        [&](Size size) { printSize(printer, size); });
}

ParseResult parseSizes(AsmParser &parser, Attribute &attr) {
  Sizes sizes;
  if (parseList(parser, AsmParser::Delimiter::Square, sizes))
    return failure();
  attr = sizesAttr(parser.getContext(), sizes);
  return success();
}

void printSizes(AsmPrinter &printer, Operation *, Attribute attr) {
  printer << "[";
  printList(printer, sizesIn(attr));
  printer << "]";
}

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  Sizes sizes;
  if (parseList(parser, AsmParser::Delimiter::LessGreater, sizes))
    return {};
  return get(parser.getContext(), sizes);
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer << "<";
  printList(printer, getValue());
  printer << ">";
}

} // namespace distopt::dist

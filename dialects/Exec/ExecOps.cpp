#include "distopt/Exec/Exec.h"
#include "distopt/Program/Routine.h"

#include "distopt/Program/Instructions.h"
#include "distopt/Support/Limits.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

#include "distopt/Exec/Dialect.cpp.inc"

using distopt::dist::parseSize;
using distopt::dist::parseSizes;
using distopt::dist::printSize;
using distopt::dist::printSizes;

#define GET_OP_CLASSES
#include "distopt/Exec/Ops.cpp.inc"

namespace distopt::exec {

void ExecDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "distopt/Exec/Ops.cpp.inc"
      >();
}

MemRefType bufferType(MLIRContext *context, Size bytes) {
  return dist::viewType({bytes}, IntegerType::get(context, 8));
}

Size bytesOf(Type shaped) {
  auto type = cast<ShapedType>(shaped);
  return dist::numElementsOf(type) * ceilDiv(type.getElementTypeBitWidth(), 8);
}

/// A formula is held to the limit when it is bound.
static bool isTooLarge(Size bytes) {
  return bytes.isStatic() && bytes >= limits::kProgramBytes;
}

std::optional<Span> spanOf(MemRefType type) {
  std::optional<DType> element = dist::dtypeOf(type.getElementType());
  Sizes sizes = dist::shapeOf(type);
  if (!element || llvm::is_contained(sizes, kDynamic))
    return std::nullopt;
  // Products saturate. An empty view has strides too.
  Size elements = product(sizes);
  std::ranges::replace(sizes, 0, 1);
  int64_t width = byteWidth(*element);
  std::optional<Sizes> strides = dist::stridesIn(type);
  if (!strides || isTooLarge(product(sizes) * width))
    return std::nullopt;
  if (elements == 0 || type.getLayout().isIdentity())
    return Span{0, elements * width};
  Span span{0, width};
  for (auto [size, stride] : llvm::zip(sizes, *strides)) {
    Size reach = (size - 1) * absOf(stride) * width;
    if (isTooLarge(reach + (span.end - span.begin)))
      return std::nullopt;
    if (stride.magnitude() < 0)
      span.begin -= reach;
    else
      span.end += reach;
  }
  Size hasElements = minOf(elements, 1);
  return Span{span.begin * hasElements, span.end * hasElements};
}

Sizes stridesOf(Value view) {
  return *dist::stridesIn(cast<MemRefType>(view.getType()));
}

static Size sizeOf(Value view) {
  return dist::numElementsOf(cast<MemRefType>(view.getType()));
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

LogicalResult TensorOp::verify() {
  auto type = cast<RankedTensorType>(getType());
  if (!dist::dtypeOf(type.getElementType()) || dist::hasUnnamedDim(type) ||
      !isWithinLimits(dist::shapeOf(type)
                          .resized([](Size size) {
                            return size.isStatic() ? size : Size(1);
                          })
                          .values()))
    return emitOpError("needs a supported element type, and a shape within the "
                       "limit of ")
           << limits::kTensorDims << " dims and 2^48 elements";
  if (auto why = getSharding().getValue().whyUnfitFor(dist::shapeOf(type)))
    return emitOpError(*why);
  if (ElementsAttr value = getValueAttr();
      value && (!isa<DenseElementsAttr>(value) || value.getType() != type))
    return emitOpError("needs a dense value of its own type");
  if (isa_and_present<SplatElementsAttr>(getValueAttr()) &&
      isKnownLess(limits::kRepeatedElements, dist::numElementsOf(type)))
    return emitOpError("repeats one value past the limit of 2^24 elements");
  if (!getValue() && !getInfo().contains(dist::kName))
    return emitOpError("needs a value or a ") << dist::kName;

  NamedAttribute ofResult(
      dist::kRole, StringAttr::get(getContext(), toString(Role::Result)));
  auto isOfResult = [](NamedAttribute attr) {
    return attr.getName() == dist::kCheck && isa<StringAttr>(attr.getValue());
  };
  for (NamedAttribute attr : getInfo())
    if (attr != ofResult && !isOfResult(attr) &&
        attr.getName().strref().starts_with("dist.") &&
        failed(dist::verifyArgumentAttr(*this, attr, type)))
      return failure();
  return success();
}

LogicalResult AddressOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom<TensorOp>(*this, getTensorAttr()))
    return emitOpError() << getTensorAttr() << " is not an exec.tensor";
  return success();
}

LogicalResult SlotOp::verify() {
  Size slot = sizeOf(getBuffer()), ring = sizeOf(getRing());
  if (slot == 0 || slot % kBufferAlignment != 0 || ring == 0 ||
      ring % slot != 0 || !(ring / slot).isStatic())
    return emitOpError("needs a ring of whole slots, each a multiple of ")
           << kBufferAlignment << " bytes";
  if (getTable() &&
      (getTable()->empty() || llvm::any_of(*getTable(), [&](int64_t entry) {
         return entry < 0 || entry >= ring / slot;
       })))
    return emitOpError("needs a table of its ring's slots");
  return success();
}

LogicalResult ViewOp::verify() {
  auto [begin, end] = *spanOf(getType());
  Size offset = getOffset();
  if (begin != end && (offset + begin).isStatic() &&
      (offset + begin < 0 || isKnownLess(sizeOf(getBuffer()), offset + end)))
    return emitOpError("reaches outside its buffer");
  if (offset % byteWidth(*dist::dtypeOf(getType().getElementType())) != 0)
    return emitOpError("is not aligned for its elements");
  return success();
}

//===----------------------------------------------------------------------===//
// Work
//===----------------------------------------------------------------------===//

static LogicalResult verifyCall(Operation *op, FlatSymbolRefAttr name,
                                SymbolTableCollection &symbols, bool ofKernel) {
  auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(op, name);
  if (!callee || callee.isExternal() || callee->hasAttr(kKernel) != ofKernel)
    return op->emitOpError()
           << name << " is not a " << (ofKernel ? "kernel" : "function");
  if (callee.getArgumentTypes() != op->getOperandTypes())
    return op->emitOpError("does not match the arguments of ") << name;
  if (!std::ranges::is_partitioned(callee.getArgumentTypes(),
                                   llvm::IsaPred<MemRefType>))
    return op->emitOpError("needs its scalars after its other arguments");
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyCall(*this, getKernelAttr(), symbols, /*ofKernel=*/true);
}

bool isWrittenByKernel(BlockArgument view) {
  return llvm::any_of(view.getUsers(), [&](Operation *user) {
    return hasEffect<MemoryEffects::Write>(user, view);
  });
}

void LaunchOp::getEffects(
    func::FuncOp kernel,
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (auto [view, argument] :
       llvm::zip(getArgumentsMutable(), kernel.getArguments())) {
    if (!isa<MemRefType>(argument.getType()))
      continue;
    effects.emplace_back(MemoryEffects::Read::get(), &view);
    if (isWrittenByKernel(argument))
      effects.emplace_back(MemoryEffects::Write::get(), &view);
  }
}

void LaunchOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  getEffects(SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
                 *this, getKernelAttr()),
             effects);
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyCall(*this, getCalleeAttr(), symbols, /*ofKernel=*/false);
}

static Shape numbersOf(const Sizes &sizes,
                       function_ref<int64_t(Size)> numberOf) {
  return sizes.resized(numberOf).values();
}

GemmShape GemmOp::getGemmShape(function_ref<int64_t(Size)> numberOf) {
  auto matrixOf = [&](Value view) {
    Shape strides = numbersOf(stridesOf(view), numberOf);
    auto rows = strides.end() - 2;
    return GemmShape::Matrix{rows[0], rows[1], {strides.begin(), rows}};
  };
  Shape sizes = numbersOf(dist::shapeOf(getC()), numberOf);
  Activation other = getGelu() ? Activation::Gelu : Activation::None;
  return {*dist::dtypeOf(getA().getType().getElementType()),
          *dist::dtypeOf(getC().getType().getElementType()),
          {sizes.begin(), sizes.end() - 2},
          sizes.end()[-2],
          sizes.back(),
          numberOf(dist::shapeOf(getA()).back()),
          matrixOf(getA()),
          matrixOf(getB()),
          matrixOf(getC()),
          getAccumulate(),
          bool(getBias()),
          getRelu() ? Activation::Relu : other};
}

/// What is verified of an op's sizes holds whatever the program's example is.
static int64_t inUsualExample(Size size) {
  SizeScope usual({});
  return size.typical();
}

LogicalResult GemmOp::verify() {
  for (MemRefType type : {getA().getType(), getB().getType(), getC().getType()})
    if (type.getRank() < 2 || dist::numElementsOf(type) == 0)
      return emitOpError("needs strided matrices that are not empty");
  GemmShape shape = getGemmShape(inUsualExample);
  Sizes sizes = dist::shapeOf(getC());
  Size m = sizes.end()[-2], n = sizes.back(), k = dist::shapeOf(getA()).back();
  Type result = getC().getType().getElementType();
  if (!shape.hasValidTypes())
    return emitOpError("cannot multiply ")
           << getA().getType().getElementType() << " into " << result;
  if (getBias() && (getBias().getType().getElementType() != result ||
                    sizeOf(getBias()) != n))
    return emitOpError("needs a bias of ") << n << " x " << result;
  if (getRelu() && getGelu())
    return emitOpError("has two activations");
  auto fits = [&](Value view, Size rows, Size columns, bool mayBeColumnMajor) {
    Sizes expected(sizes.begin(), sizes.end() - 2), strides = stridesOf(view);
    expected.insert(expected.end(), {rows, columns});
    Size rowStride = strides.end()[-2], columnStride = strides.back();
    return dist::shapeOf(view) == expected &&
           ((columnStride == 1 && !isKnownLess(rowStride, columns)) ||
            (mayBeColumnMajor && rowStride == 1 &&
             !isKnownLess(columnStride, rows)));
  };
  if (!fits(getA(), m, k, true) || !fits(getB(), k, n, true) ||
      !fits(getC(), m, n, false))
    return emitOpError("has matrices whose sizes or strides do not fit");
  return success();
}

Routine LibraryCallOp::getRoutine(function_ref<int64_t(Size)> numberOf) {
  Routine routine{getCallee().str()};
  for (NamedAttribute setting : getSettings()) {
    if (auto number = dyn_cast<FloatAttr>(setting.getValue()))
      routine.attributes[setting.getName().str()] = number.getValueAsDouble();
    else if (auto whole = dyn_cast<IntegerAttr>(setting.getValue()))
      routine.attributes[setting.getName().str()] = whole.getInt();
    else if (dist::isSizeAttr(setting.getValue()))
      routine.attributes[setting.getName().str()] =
          numberOf(dist::sizeIn(setting.getValue()));
  }
  for (auto [name, view] :
       llvm::zip(getNames().getAsValueRange<StringAttr>(), getOperands()))
    routine.views.push_back({name.str(),
                             *dist::dtypeOf(getElementTypeOrSelf(view)),
                             numbersOf(dist::shapeOf(view), numberOf),
                             numbersOf(stridesOf(view), numberOf),
                             routine.views.size() >= getReads().size()});
  if (getWorkspace())
    routine.workspaceBytes = numberOf(bytesOf(getWorkspace().getType()));
  return routine;
}

LogicalResult LibraryCallOp::verify() {
  if (getNames().size() != getReads().size() + getWrites().size())
    return emitOpError("needs a name for each view");
  for (NamedAttribute setting : getSettings()) {
    if (dist::isSizeAttr(setting.getValue()))
      continue;
    bool byRank = dist::isSizesAttr(setting.getValue());
    auto number = dyn_cast<TypedAttr>(setting.getValue());
    if (byRank ? !getAxes() || std::ssize(dist::sizesIn(setting.getValue())) !=
                                   distopt::sizeOf(getAxes()->getValue())
               : !isa<IntegerAttr, FloatAttr>(setting.getValue()) ||
                     !(number.getType().isF64() ||
                       number.getType().isSignlessInteger(64)))
      return emitOpError("needs an i64, an f64 or an i64 for each rank as ")
             << setting.getName();
  }
  if (std::optional<std::string> why = getRoutine(inUsualExample).whyInvalid())
    return emitOpError() << *why;
  return success();
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifyPieces(Op op, bool manyIn, bool manyOut) {
  int64_t ranks = distopt::sizeOf(op.getAxes().getValue());
  int64_t in = manyIn ? ranks : 1, out = manyOut ? ranks : 1;
  Size count = sizeOf(op.getFrom()) / in;
  if (count == 0 || sizeOf(op.getFrom()) != count * in ||
      sizeOf(op.getTo()) != count * out)
    return op.emitOpError("needs ")
           << in << " and " << out << " equal pieces that are not empty";
  return success();
}

LogicalResult AllReduceOp::verify() {
  return verifyPieces(*this, /*manyIn=*/false, /*manyOut=*/false);
}

LogicalResult ReduceScatterOp::verify() {
  return verifyPieces(*this, /*manyIn=*/true, /*manyOut=*/false);
}

LogicalResult AllGatherOp::verify() {
  return verifyPieces(*this, /*manyIn=*/false, /*manyOut=*/true);
}

LogicalResult CoalescedOp::verify() {
  return dist::verifyCoalesced(*this, getFrom().getTypes(), getTo().getTypes(),
                               getScatter(), getAxes());
}

LogicalResult RaggedAllToAllOp::verify() {
  for (MemRefType type :
       {getFrom().getType(), getTo().getType(), getCounts().getType()})
    if (type.getRank() != 2 || !type.getLayout().isIdentity())
      return emitOpError("needs dense matrices");
  if (dist::shapeOf(getFrom())[1] != dist::shapeOf(getTo())[1] ||
      bytesOf((getCombine() ? getFrom() : getTo()).getType()) == 0)
    return emitOpError(
        "needs like rows on both sides, and room for one at the experts");
  if (!getElementTypeOrSelf(getCounts()).isInteger(64) ||
      (getRound() && getRound().getType() !=
                         MemRefType::get(1, getElementTypeOrSelf(getCounts()))))
    return emitOpError("needs counts of i64, and one i64 as its round");
  return dist::verifyCounts(*this, dist::shapeOf(getCounts()), getAxes());
}

LogicalResult PermuteOp::verify() {
  return failure(failed(verifyPieces(*this, false, false)) ||
                 failed(dist::verifySources(*this, getSources(), getAxes())));
}

LogicalResult AllToAllOp::verify() {
  return verifyPieces(*this, /*manyIn=*/true, /*manyOut=*/true);
}

Exchange ExchangeOp::describe() {
  return dist::exchangeOf(*this, getSource(), getTarget(), getShape(),
                          getMapAttr());
}

LogicalResult ExchangeOp::verify() {
  if (failed(dist::verifyExchange(*this, getSource(), getTarget(), getShape(),
                                  getMapAttr())))
    return failure();
  if (isKnownLess(sizeOf(getScratch()), sizeOf(getFrom()) + sizeOf(getTo())))
    return emitOpError("needs scratch as large as both shards");
  return success();
}

LogicalResult GroupOp::verify() {
  for (Operation &op : *getBody())
    if (!isa<SendOp, RecvOp, CallOp>(op) && !isMemoryEffectFree(&op))
      return op.emitOpError("is not a transfer, so it cannot be in a group");
  return success();
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

ParseResult ForOp::parse(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::Argument index;
  index.type = parser.getBuilder().getI64Type();
  Attribute count;
  if (parser.parseArgument(index) || parser.parseKeyword("in") ||
      parseSize(parser, count) || parser.parseRegion(*state.addRegion(), index))
    return failure();
  state.addAttribute(getCountAttrName(state.name), count);
  return parser.parseOptionalAttrDict(state.attributes);
}

void ForOp::print(OpAsmPrinter &printer) {
  printer << " " << getBody()->getArgument(0) << " in ";
  printSize(printer, getCount());
  printer << " ";
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
  SmallVector<StringRef> elided{getCountAttrName()};
  if (getStride() == 1)
    elided.push_back(getStrideAttrName());
  printer.printOptionalAttrDict((*this)->getAttrs(), elided);
}

LogicalResult ForOp::verify() {
  if (getBody()->getNumArguments() != 1 ||
      !getBody()->getArgument(0).getType().isInteger(64))
    return emitOpError("needs a body with one i64 argument");
  if (getCount().isStatic() && llvm::SaturatingMultiply<uint64_t>(
                                   getCount().value(), getStride()) > INT64_MAX)
    return emitOpError("has an index past the limit of 2^63");
  // Passes simulate each iteration of a schedule's loops, so the iterations are
  // bounded as micro-batches are.
  Size rounds = 1;
  for (ForOp loop = *this; loop; loop = loop->getParentOfType<ForOp>())
    if (llvm::any_of(*loop.getBody(), llvm::IsaPred<CallOp, GroupOp>))
      rounds *= loop.getCount();
  if (!rounds.isStatic() || rounds > limits::kMicroBatches)
    return emitOpError("repeats calls or groups past the limit of ")
           << limits::kMicroBatches << " micro-batches";
  return success();
}

} // namespace distopt::exec

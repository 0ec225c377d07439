#include "AxesSyntax.h"
#include "distopt/Dist/Annotations.h"

using namespace mlir;

namespace distopt::dist {

/// `: A -> B`, or `: A` where the two are the same.
static ParseResult parseSignature(OpAsmParser &parser, Type &input,
                                  Type &result) {
  if (parser.parseType(input))
    return failure();
  result = input;
  return succeeded(parser.parseOptionalArrow()) ? parser.parseType(result)
                                                : success();
}

static void printSignature(OpAsmPrinter &printer, Operation *, Type input,
                           Type result) {
  printer << input;
  if (result != input)
    printer << " -> " << result;
}

/// Parses a list of axes, whose names are looked up in the sharding's mesh.
static ParseResult parseAxes(OpAsmParser &parser, AxesAttr &attr,
                             ShardingAttr sharding) {
  SMLoc start = parser.getCurrentLocation();
  MeshAttr mesh = sharding.getMeshAttr();
  Axes axes;
  if (parser.parseLBrace() || parseAxisList(parser, mesh.getValue(), axes))
    return failure();
  attr = parser.getChecked<AxesAttr>(start, parser.getContext(), mesh, axes);
  return success(attr != nullptr);
}

static void printAxes(OpAsmPrinter &printer, Operation *, AxesAttr axes,
                      ShardingAttr) {
  printAxisList(printer, axes.getMeshAttr().getValue(), axes.getValue());
}

static ParseResult parseEqual(OpAsmParser &parser, AxesAttr &attr,
                              ShardingAttr sharding) {
  if (failed(parser.parseOptionalKeyword("equal")))
    return success();
  return parseAxes(parser, attr, sharding);
}

static void printEqual(OpAsmPrinter &printer, Operation *op, AxesAttr axes,
                       ShardingAttr sharding) {
  if (!axes)
    return;
  printer << " equal ";
  printAxes(printer, op, axes, sharding);
}

static ParseResult parseEntries(OpAsmParser &parser, ArrayAttr &tasks,
                                DenseI64ArrayAttr &microBatches) {
  SmallVector<Attribute> names;
  SmallVector<int64_t> numbers;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        StringAttr name;
        if (parser.parseSymbolName(name))
          return ParseResult(failure());
        names.push_back(FlatSymbolRefAttr::get(name));
        return parser.parseInteger(numbers.emplace_back());
      }))
    return failure();
  tasks = parser.getBuilder().getArrayAttr(names);
  microBatches = parser.getBuilder().getDenseI64ArrayAttr(numbers);
  return success();
}

static void printEntries(OpAsmPrinter &printer, Operation *, ArrayAttr tasks,
                         DenseI64ArrayAttr microBatches) {
  printer << "[";
  llvm::interleaveComma(llvm::seq(tasks.size()), printer, [&](size_t i) {
    printer << tasks[i] << " " << microBatches[i];
  });
  printer << "]";
}

} // namespace distopt::dist

#define GET_OP_CLASSES
#include "distopt/Dist/Ops.cpp.inc"

namespace distopt::dist {

//===----------------------------------------------------------------------===//
// Annotations
//===----------------------------------------------------------------------===//

Rule ConstraintOp::getRule() {
  Rule::Linearity linearity =
      getSharding().getValue().isClosed() && !getIsolated()
          ? Rule::Linearity::None
          : Rule::Linearity::Moves;
  return Rule::elementwise(shapeOf(getResult()), 1, linearity);
}

Value ConstraintOp::buildGradient(ImplicitLocOpBuilder &builder, unsigned,
                                  Value gradient) {
  // A weight's gradient stays partial until the optimizer needs it.
  if (getPinned() || getIsolated())
    return gradient;
  Sharding withoutPartial{getSharding().getValue().dims};
  return ConstraintOp::create(
      builder, gradient,
      ShardingAttr::get(getSharding().getMeshAttr(), withoutPartial));
}

Value ReshardOp::buildGradient(ImplicitLocOpBuilder &, unsigned,
                               Value gradient) {
  return gradient;
}

LogicalResult RemeshOp::verify() {
  for (ShardingAttr sharding : {getSourceAttr(), getTargetAttr()})
    if (sharding)
      if (auto why = sharding.getValue().whyUnfitFor(shapeOf(getInput())))
        return emitOpError() << *why;
  return success();
}

Rule RemeshOp::getRule() {
  Sizes shape = shapeOf(getInput());
  Rule rule = Rule::replicated({shape}, {shape});
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (!getSource())
      rule.factors[rule.operands[0][dim][0]].kind = Rule::Kind::Taken;
    if (!getTarget())
      rule.factors[rule.results[0][dim][0]].kind = Rule::Kind::Parallel;
  }
  return rule;
}

//===----------------------------------------------------------------------===//
// Moving data
//===----------------------------------------------------------------------===//

/// Before partitioning a collective keeps its type. Afterwards its input holds
/// one piece, or with `manyIn` a piece for each rank of the group. `manyOut`
/// says the same of its result.
template <typename Op>
static LogicalResult verifyCollective(Op op, bool manyIn, bool manyOut) {
  const Axes &axes = op.getAxes().getValue();
  if (op.getAxes().getMeshAttr() != op.getSharding().getMeshAttr())
    return op.emitOpError("has axes and a sharding of different meshes");
  if (overlaps(axes, op.getAxes().getMeshAttr().getValue().timeAxes()))
    return op.emitOpError("cannot communicate over time");
  Sizes input = shapeOf(op.getInput()), result = shapeOf(op.getResult());
  if (!getRanks(op)) {
    if (input != result)
      return op.emitOpError("cannot change the shape of the global tensor");
    return success();
  }
  if (manyOut && !manyIn)
    input.insert(input.begin(), sizeOf(axes));
  if (manyIn && !manyOut)
    result.insert(result.begin(), sizeOf(axes));
  if (input != result ||
      ((manyIn || manyOut) && (input.empty() || input[0] != sizeOf(axes))))
    return op.emitOpError("needs shapes that agree on a piece for each of its ")
           << sizeOf(axes) << " ranks";
  return success();
}

LogicalResult AllReduceOp::verify() {
  return verifyCollective(*this, /*manyIn=*/false, /*manyOut=*/false);
}

LogicalResult ReduceScatterOp::verify() {
  return verifyCollective(*this, /*manyIn=*/true, /*manyOut=*/false);
}

LogicalResult AllGatherOp::verify() {
  return verifyCollective(*this, /*manyIn=*/false, /*manyOut=*/true);
}

LogicalResult AllToAllOp::verify() {
  return verifyCollective(*this, /*manyIn=*/true, /*manyOut=*/true);
}

/// Whether one collective can do the work of both ops.
static bool canShareBucket(Operation *one, Operation *other) {
  return isa<AllReduceOp, ReduceScatterOp, AllGatherOp>(one) &&
         one->getName() == other->getName() &&
         one->getAttr("axes") == other->getAttr("axes") &&
         one->getAttr("reduction") == other->getAttr("reduction") &&
         (isa<AllGatherOp>(one) ||
          getElementTypeOrSelf(one->getResult(0)) ==
              getElementTypeOrSelf(other->getResult(0)));
}

LogicalResult verifySources(Operation *op, ArrayRef<int64_t> sources,
                            AxesAttr axes) {
  if (std::ssize(sources) != sizeOf(axes.getValue()) || !isPermutation(sources))
    return op->emitOpError("needs each member of its group as a source once");
  return success();
}

LogicalResult verifyCoalesced(Operation *op, TypeRange from, TypeRange to,
                              bool scatters, AxesAttr axes) {
  auto fits = [&](Type one, Type other) {
    auto piece = cast<ShapedType>(scatters ? other : one),
         all = cast<ShapedType>(scatters ? one : other);
    return piece.getElementType() == all.getElementType() &&
           numElementsOf(piece) != 0 &&
           numElementsOf(piece) * sizeOf(axes.getValue()) ==
               numElementsOf(all) &&
           (!scatters ||
            piece.getElementType() == getElementTypeOrSelf(from.front()));
  };
  if (from.empty() || !llvm::all_of_zip(from, to, fits))
    return op->emitOpError("needs a piece of each tensor for each rank, and "
                           "one element type to add");
  return success();
}

LogicalResult CoalescedOp::verify() {
  return verifyCoalesced(*this, getOperandTypes(), getResultTypes(),
                         getScatter(), getAxes());
}

LogicalResult verifyCounts(Operation *op, ArrayRef<Size> counts,
                           AxesAttr axes) {
  int64_t members = sizeOf(axes.getValue());
  if (overlaps(axes.getValue(), axes.getMeshAttr().getValue().timeAxes()))
    return op->emitOpError("cannot communicate over time");
  if (counts[0] != members || !counts[1].isStatic() || counts[1] < 1 ||
      (counts[1] - 1) % members != 0)
    return op->emitOpError("needs counts with a row for each of its ")
           << members
           << " ranks, and with equally many columns for each and one more";
  return success();
}

static LogicalResult verifyRagged(auto op) {
  Sizes input = shapeOf(op.getInput()), result = shapeOf(op.getResult());
  if (input.empty() || result.empty() ||
      ArrayRef(input).drop_front() != ArrayRef(result).drop_front())
    return op.emitOpError("needs an input and a result with like rows");
  return verifyCounts(op, shapeOf(op.getCounts()), op.getAxes());
}

LogicalResult DispatchOp::verify() { return verifyRagged(*this); }

LogicalResult CombineOp::verify() {
  if (getSofar() && getSofar().getType() != getType())
    return emitOpError("needs a result like the tensor that it goes into");
  return verifyRagged(*this);
}

LogicalResult PermuteOp::verify() {
  return verifySources(*this, getSources(), getAxes());
}

LogicalResult StartOp::verify() {
  if (getOutputs().empty() || getRanks(*this))
    return emitOpError("needs at least one global tensor");
  for (Value output : getOutputs()) {
    if (!output.hasOneUse() || !output.user_begin()->hasTrait<IsCollective>())
      return emitOpError("needs a collective as the one use of each result");
    if (output != getResult(0) &&
        !canShareBucket(*output.user_begin(), *getResult(0).user_begin()))
      return emitOpError("has collectives that cannot share a bucket");
  }
  return success();
}

LogicalResult PackOp::verify() {
  Size elements = 0;
  for (Value input : getInputs())
    elements = elements + numElementsOf(input);
  if (shapeOf(getResult()) != Sizes{elements})
    return emitOpError("needs a 1-D result of ") << elements << " elements";
  return success();
}

LogicalResult UnpackOp::verify() {
  if (isKnownLess(numElementsOf(getInput()),
                  getFirst() + numElementsOf(getResult())))
    return emitOpError("reaches past the end of its bucket");
  return success();
}

static Sizes sourceShape(ArrayRef<Size> shape, IndexMapAttr map) {
  if (!map)
    return shape;
  Sizes sizes;
  for (const DimMap &dim : map.getValue())
    sizes.push_back(dim.size);
  return sizes;
}

LogicalResult verifyExchange(Operation *op, ShardingAttr source,
                             ShardingAttr target, ArrayRef<Size> shape,
                             IndexMapAttr map) {
  auto isValid = [&](const DimMap &dim) {
    return !isKnownLess(dim.size, 0) && dim.step != 0 && dim.scale > 0 &&
           dim.spacing > 0 &&
           (!dim.window || (dim.step > 0 && *dim.window >= 0 &&
                            *dim.window < std::ssize(shape)));
  };
  if (map && (map.getValue().size() > shape.size() ||
              !llvm::all_of(map.getValue(), isValid)))
    return op->emitOpError("has a map that does not fit its shape");
  if (map && isTooScattered(map.getValue(), shape))
    return op->emitOpError("steps through a dim past the limit of 2^24");
  for (const std::optional<std::string> &why :
       {source.getValue().whyUnfitFor(sourceShape(shape, map)),
        target.getValue().whyUnfitFor(shape)})
    if (why)
      return op->emitOpError() << *why;
  return success();
}

Exchange exchangeOf(Operation *op, ShardingAttr source, ShardingAttr target,
                    ArrayRef<Size> shape, IndexMapAttr map) {
  auto otherMesh = [&](ShardingAttr sharding) -> std::optional<Mesh> {
    if (sharding.getMeshAttr() == getMesh(op))
      return std::nullopt;
    return sharding.getMeshAttr().getValue();
  };
  return {source.getValue().layout(sourceShape(shape, map)),
          target.getValue().layout(shape), map ? map.getValue() : IndexMap(),
          otherMesh(source), otherMesh(target)};
}

Exchange ExchangeOp::describe() {
  return exchangeOf(*this, getSource(), getSharding(), getShape(),
                    getMapAttr());
}

LogicalResult ExchangeOp::verify() {
  if (!getRanks(*this) &&
      (getMap() || getAround() ||
       getSource().getMeshAttr() != getSharding().getMeshAttr()))
    return emitOpError("has a map, or shardings of different meshes, before "
                       "partitioning");
  if (getAround() && getAround().getType() != getType())
    return emitOpError("needs a tensor like its result after `into`");
  return verifyExchange(*this, getSource(), getSharding(), getShape(),
                        getMapAttr());
}

//===----------------------------------------------------------------------===//
// Tasks
//===----------------------------------------------------------------------===//

SmallVector<FlatSymbolRefAttr> TaskOp::getFunctions() {
  SmallVector<FlatSymbolRefAttr> functions{getCalleeAttr()};
  if (ArrayAttr variants = getVariantsAttr())
    llvm::append_range(functions, variants.getAsRange<FlatSymbolRefAttr>());
  return functions;
}

FlatSymbolRefAttr TaskOp::getFunction(int64_t microBatch) {
  ArrayRef<int64_t> firsts = getFirsts().value_or(ArrayRef<int64_t>());
  return getFunctions()[llvm::upper_bound(firsts, microBatch) - firsts.begin()];
}

LogicalResult TaskOp::verifySymbolUses(SymbolTableCollection &symbols) {
  SmallVector<FlatSymbolRefAttr> names = getFunctions();
  ArrayRef<int64_t> firsts = getFirsts().value_or(ArrayRef<int64_t>());
  if (firsts.size() + 1 != names.size() || !llvm::is_sorted(firsts))
    return emitOpError("needs an ascending first micro-batch for each variant");
  if (PlaceAttr place = getPlace(*this); !place || !place.isComplete())
    return emitOpError("needs a dist.place with stages");
  for (FlatSymbolRefAttr name : names) {
    auto function = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, name);
    if (!function || function.isExternal())
      return emitOpError() << name << " is not a function with a body";
    // Only the first variant has the task's own types.
    if (function.getNumArguments() != getNumOperands() ||
        function.getNumResults() != getNumResults() ||
        (name == getCalleeAttr() &&
         function.getFunctionType() != FunctionType::get(getContext(),
                                                         getOperandTypes(),
                                                         getResultTypes())))
      return emitOpError("does not match the type of ") << name;
  }
  return success();
}

LogicalResult ScheduleOp::verify() {
  MeshAttr mesh = getMesh(*this);
  if (!mesh || getStage() >= static_cast<uint64_t>(mesh.getValue().numStages()))
    return emitOpError("is for a stage that the mesh lacks");
  if (getTasks().size() != getMicroBatches().size() ||
      llvm::any_of(getMicroBatches(), [&](int64_t number) {
        return number < 0 || number >= mesh.getValue().numMicroBatches();
      }))
    return emitOpError("needs one of the mesh's micro-batches for each task");
  return success();
}

} // namespace distopt::dist

#include "Aliases.h"
#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;

#include "distopt/Dist/Dialect.cpp.inc"

namespace distopt::dist {
namespace {

/// What one attribute must be.
struct Requirement {
  StringRef name;
  StringRef description;
  std::function<bool(Attribute)> holds;
};

template <typename Attr>
bool is(Attribute attr) {
  return isa<Attr>(attr);
}

bool isInteger(Attribute attr) {
  auto integer = dyn_cast<IntegerAttr>(attr);
  return integer && integer.getValue().getBitWidth() <= 64;
}

bool isCount(Attribute attr) {
  auto integer = dyn_cast<IntegerAttr>(attr);
  return integer && integer.getType().isSignlessInteger(64) &&
         integer.getInt() >= 0;
}

bool isChunkCount(Attribute attr) {
  return isCount(attr) && cast<IntegerAttr>(attr).getInt() <= Mesh::kMaxRanks;
}

template <typename Attr>
bool isListOf(Attribute attr) {
  auto list = dyn_cast<ArrayAttr>(attr);
  return list && llvm::all_of(list, is<Attr>);
}

LogicalResult verifyKnown(Operation *op, NamedAttribute attr,
                          ArrayRef<Requirement> known) {
  for (const Requirement &requirement : known) {
    if (requirement.name != attr.getName().getValue())
      continue;
    if (requirement.holds(attr.getValue()))
      return success();
    return op->emitError() << requirement.name << " must be "
                           << requirement.description;
  }
  std::vector<std::string> names;
  for (const Requirement &requirement : known)
    names.push_back(requirement.name.str());
  return op->emitError() << attr.getName() << " is not an attribute for here"
                         << suggest(attr.getName().getValue(), names);
}

/// Shardings describe global tensors, so they need to fit types only until
/// partitioning.
LogicalResult verifyFit(Operation *op, ShardingAttr sharding, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return op->emitError() << "only a ranked tensor has a sharding, not "
                           << type;
  const Sharding &value = sharding.getValue();
  if (!value.partial.empty() && value.reduction == Reduction::Sum &&
      tensor.getElementType().isInteger(1))
    return op->emitError(
        "a tensor of i1 cannot be a partial sum; use max or min");
  if (auto why = value.whyUnfitFor(shapeOf(tensor)); why && !getRanks(op))
    return op->emitError() << *why << ": " << type;
  return success();
}

LogicalResult verifyFits(Operation *op, NamedAttribute attr, TypeRange types) {
  auto list = cast<ArrayAttr>(attr.getValue());
  if (list.size() != types.size())
    return op->emitError() << attr.getName() << " needs " << types.size()
                           << " shardings, not " << list.size();
  for (auto [sharding, type] :
       llvm::zip(list.getAsRange<ShardingAttr>(), types))
    if (failed(verifyFit(op, sharding, type)))
      return failure();
  return success();
}

LogicalResult verifyTensorAttr(Operation *op, NamedAttribute attr, Type type,
                               SmallVector<Requirement> known) {
  known.append({{kName, "a string", is<StringAttr>},
                {kAliases, "a list of strings", isListOf<StringAttr>},
                {kSharding, "a #dist.sharding", is<ShardingAttr>},
                {kHome, "a #dist.sharding", is<ShardingAttr>},
                {kUnsigned, "a unit attribute", is<UnitAttr>},
                {kStages, "an array<i64>", is<DenseI64ArrayAttr>},
                {kShape, "an array<i64> or a #dist.sizes", isSizesAttr}});
  if (failed(verifyKnown(op, attr, known)))
    return failure();
  if (attr.getName() == kStages)
    return PlaceAttr::verify([&] { return op->emitError(); }, Phase(),
                             /*chunk=*/0,
                             cast<DenseI64ArrayAttr>(attr.getValue()));
  auto sharding = dyn_cast<ShardingAttr>(attr.getValue());
  return sharding ? verifyFit(op, sharding, type) : success();
}

} // namespace

void DistDialect::initialize() {
  registerAttributes();
  addOperations<
#define GET_OP_LIST
#include "distopt/Dist/Ops.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

LogicalResult verifyRelayout(Operation *op) {
  if (getElementTypeOrSelf(op->getOperand(0)) !=
      getElementTypeOrSelf(op->getResult(0)))
    return op->emitOpError("cannot change the element type");
  return verifyFit(op, getSharding(op->getResult(0)),
                   op->getResult(0).getType());
}

LogicalResult DistDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attr) {
  if (isa<ModuleOp>(op)) {
    if (attr.getName() == kSchedule && isa<StringAttr>(attr.getValue()))
      return diagnoseCheck([&] { return op->emitError() << kSchedule << " "; },
                           [&] { getPipelining(op); });
    auto isBox = [&](Attribute value) {
      auto box = dyn_cast<DenseI64ArrayAttr>(value);
      MeshAttr mesh = getMesh(op);
      if (!box || !mesh || box.size() != 2 * std::ssize(mesh.getValue().axes))
        return false;
      return llvm::all_of_zip(*getRanks(op), mesh.getValue().axes,
                              [](Interval range, const MeshAxis &axis) {
                                return range.offset >= 0 && range.size > 0 &&
                                       range.size <= axis.size - range.offset;
                              });
    };
    return verifyKnown(
        op, attr,
        {{kMesh, "a #dist.mesh", is<MeshAttr>},
         {kPlan, "a #dist.plan", is<PlanAttr>},
         {kTensorOrder, "a list of strings", isListOf<StringAttr>},
         {kCompiledTo, "a string", is<StringAttr>},
         {kTarget, "a string", is<StringAttr>},
         {kSeed, "an i64 of at least 0", isCount},
         {kPlaceholderSize, "an i64 of at least 1",
          [](Attribute value) {
            return isCount(value) && cast<IntegerAttr>(value).getInt() > 0;
          }},
         {kSchedule, "a #dist.schedule", is<ScheduleAttr>},
         {kChunks, "an i64 of at least 0, and not past the limit of 2^20",
          isChunkCount},
         {kSendOver, "a string", is<StringAttr>},
         {kBucketBytes, "an i64 of at least 0", isCount},
         {kCapacityFactor, "a float of at least 1",
          [](Attribute value) {
            return is<FloatAttr>(value) &&
                   cast<FloatAttr>(value).getValueAsDouble() >= 1;
          }},
         {kPrepass, "a string", is<StringAttr>},
         {kModelFlops, "a float or a formula",
          [](Attribute value) {
            return is<FloatAttr>(value) || isSizeAttr(value);
          }},
         {kExample, "a dictionary of i64 values of at least 1",
          [](Attribute example) {
            return isa<DictionaryAttr>(example) &&
                   llvm::all_of(cast<DictionaryAttr>(example),
                                [](NamedAttribute each) {
                                  return isCount(each.getValue()) &&
                                         sizeIn(each.getValue()) > 0;
                                });
          }},
         {kConditions, "a #dist.sizes", is<SizesAttr>},
         {kNoOverlap, "a unit attribute", is<UnitAttr>},
         {kStrict, "a unit attribute", is<UnitAttr>},
         {kRanks, "two numbers for each mesh axis, which give a range of it",
          isBox}});
  }
  static const std::vector<Requirement> kOnOps = {
      {kPlace, "a #dist.place", is<PlaceAttr>},
      {kSharding, "a list of #dist.sharding", isListOf<ShardingAttr>},
      {kNeeds, "a list of #dist.sharding", isListOf<ShardingAttr>},
      {kRule, "a #dist.rule", is<RuleAttr>},
      {kConflicts, "a list of lists of #dist.cause",
       [](Attribute lists) {
         return isa<ArrayAttr>(lists) &&
                llvm::all_of(cast<ArrayAttr>(lists), isListOf<CauseAttr>);
       }},
      {kLocal, "a #dist.axes", is<AxesAttr>},
      {kRecompute, "a group's number, or a unit attribute",
       [](Attribute value) {
         return isInteger(value) || isa<UnitAttr>(value);
       }},
      {kImpl, "a dictionary", is<DictionaryAttr>}};
  if (failed(verifyKnown(op, attr, kOnOps)))
    return failure();
  if (attr.getName() == kSharding)
    return verifyFits(op, attr, op->getResultTypes());
  if (attr.getName() == kRule)
    return verifyRule(op, cast<RuleAttr>(attr.getValue()).getValue());
  if (attr.getName() == kNeeds)
    return verifyFits(op, attr, op->getOperandTypes());
  return success();
}

LogicalResult verifyArgumentAttr(Operation *op, NamedAttribute attr,
                                 Type type) {
  auto isRole = [](Attribute value) {
    auto name = dyn_cast<StringAttr>(value);
    std::optional<Role> role = name ? parseRole(name.getValue()) : std::nullopt;
    return role && role != Role::Constant && role != Role::Result;
  };
  auto isInit = [](Attribute value) {
    auto fields = dyn_cast<DictionaryAttr>(value);
    return fields && llvm::all_of(fields, [](NamedAttribute field) {
             if (field.getName() == "uniform")
               return isa<UnitAttr>(field.getValue());
             return isa<FloatAttr>(field.getValue()) &&
                    (field.getName() == "mean" ||
                     field.getName() == "deviation");
           });
  };
  auto isAccumulation = [](Attribute value) {
    auto kind = dyn_cast<StringAttr>(value);
    return kind && (kind.getValue() == "add" || kind.getValue() == "apply");
  };
  return verifyTensorAttr(
      op, attr, type,
      {{kRole, R"("input", "parameter", "frozen", "state" or "setting")",
        isRole},
       {kInit, "like {mean = 0.0, deviation = 0.02}", isInit},
       {kOffloaded, "a unit attribute", is<UnitAttr>},
       {kAlwaysUpdated, "a unit attribute", is<UnitAttr>},
       {kAccumulation, R"("add" or "apply")", isAccumulation},
       {kShared, "a unit attribute", is<UnitAttr>},
       {kCopyOf, "a string", is<StringAttr>},
       {kStateOf, "a string", is<StringAttr>},
       {kGradientOf, "a string", is<StringAttr>},
       {kStateSharding, "a #dist.sharding", is<ShardingAttr>},
       {kGradientSharding, "a #dist.sharding", is<ShardingAttr>},
       {kBound, "an i64 of at least 0", isCount},
       {kIgnored, "an integer of at most 64 bits", isInteger}});
}

LogicalResult DistDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned index,
                                                    NamedAttribute attr) {
  return verifyArgumentAttr(
      op, attr, cast<FunctionOpInterface>(op).getArgumentTypes()[index]);
}

LogicalResult DistDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                       unsigned index,
                                                       NamedAttribute attr) {
  auto function = cast<FunctionOpInterface>(op);
  Type type = function.getResultTypes()[index];
  auto isLikeArgument = [&](Attribute value) {
    if (!isCount(value))
      return false;
    int64_t argument = cast<IntegerAttr>(value).getInt();
    return argument < function.getNumArguments() &&
           function.getArgumentTypes()[argument] == type;
  };
  auto isCheck = [&](Attribute value) {
    return isa<StringAttr>(value) &&
           type == RankedTensorType::get({}, Builder(op).getI64Type()) &&
           !function.getResultAttr(index, kUpdates);
  };
  return verifyTensorAttr(
      op, attr, type,
      {{kUpdates, "the number of an argument of the same type", isLikeArgument},
       {kGradientOf, "a string", is<StringAttr>},
       {kCheck, "a string, on a tensor<i64> that updates no argument",
        isCheck}});
}

} // namespace distopt::dist

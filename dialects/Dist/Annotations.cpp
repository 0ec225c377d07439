#include "distopt/Dist/Annotations.h"

using namespace mlir;

namespace distopt::dist {

std::optional<DType> dtypeOf(Type element) {
  for (auto [width, type] : {std::pair{1, DType::Bool},
                             {8, DType::I8},
                             {16, DType::I16},
                             {32, DType::I32},
                             {64, DType::I64}})
    if (element.isSignlessInteger(width))
      return type;
  if (element.isF16())
    return DType::F16;
  if (element.isBF16())
    return DType::BF16;
  if (element.isF32())
    return DType::F32;
  return element.isF64() ? std::optional(DType::F64) : std::nullopt;
}

Attribute getModuleAttr(Operation *op, StringRef name) {
  for (; op; op = op->getParentOp())
    if (isa<ModuleOp>(op) && op->getDiscardableAttr(name))
      return op->getDiscardableAttr(name);
  return {};
}

MeshAttr getMesh(Operation *op) {
  return dyn_cast_if_present<MeshAttr>(getModuleAttr(op, kMesh));
}

Pipelining getPipelining(Operation *op) {
  Attribute given = getModuleAttr(op, kSchedule);
  if (auto text = dyn_cast_if_present<StringAttr>(given))
    return Pipelining::parse(text.getValue());
  return given ? cast<ScheduleAttr>(given).getValue() : Pipelining();
}

uint64_t getSeed(Operation *op) {
  auto seed = dyn_cast_if_present<IntegerAttr>(getModuleAttr(op, kSeed));
  return seed ? seed.getValue().getZExtValue() : 0;
}

SymbolValues getExample(Operation *op) {
  SymbolValues values;
  if (auto example =
          dyn_cast_if_present<DictionaryAttr>(getModuleAttr(op, kExample)))
    for (NamedAttribute each : example)
      if (auto value = dyn_cast<IntegerAttr>(each.getValue()))
        values[each.getName().str()] = value.getValue().getSExtValue();
  return values;
}

bool isDynamic(Operation *op, Size size) {
  if (!size.isStatic())
    return false;
  auto placeholder =
      dyn_cast_if_present<IntegerAttr>(getModuleAttr(op, kPlaceholderSize));
  return size == kDynamic ||
         (placeholder && size > 0 && size % placeholder.getInt() == 0);
}

std::optional<std::vector<Interval>> getRanks(Operation *op) {
  auto attr = dyn_cast_if_present<DenseI64ArrayAttr>(getModuleAttr(op, kRanks));
  if (!attr)
    return std::nullopt;
  std::vector<Interval> ranks;
  for (int64_t i = 0; i + 1 < attr.size(); i += 2)
    ranks.push_back({attr[i], attr[i + 1]});
  return ranks;
}

void setRanks(ModuleOp module, const std::vector<Interval> &ranks) {
  SmallVector<int64_t> flat;
  for (Interval range : ranks)
    flat.append({range.offset, range.size});
  module->setAttr(kRanks, DenseI64ArrayAttr::get(module.getContext(), flat));
}

/// Every pass looks up attributes on every op. Testing the type first rules out
/// most attributes without a look at their names.
template <typename Attr>
static Attr findAttr(Operation *op, StringRef name) {
  for (NamedAttribute attr : op->getRawDictionaryAttrs())
    if (isa<Attr>(attr.getValue()) && attr.getName() == name)
      return cast<Attr>(attr.getValue());
  return {};
}

static ShardingAttr shardingInList(Operation *op, StringRef name,
                                   unsigned index) {
  auto list = findAttr<ArrayAttr>(op, name);
  return list && index < list.size() ? dyn_cast<ShardingAttr>(list[index])
                                     : ShardingAttr();
}

ArrayAttr shardingsOf(MeshAttr mesh, ArrayRef<Layout> layouts) {
  SmallVector<Attribute> list;
  for (const Layout &layout : layouts)
    list.push_back(ShardingAttr::get(mesh, layout));
  return ArrayAttr::get(mesh.getContext(), list);
}

/// The loop or branch whose body is `block`, if any.
static Operation *controlOf(Block *block) {
  Operation *parent = block ? block->getParentOp() : nullptr;
  return isa_and_present<func::FuncOp, ModuleOp>(parent) ? nullptr : parent;
}

ShardingAttr getSharding(Value value) {
  auto result = dyn_cast<OpResult>(value);
  if (!result) {
    auto argument = cast<BlockArgument>(value);
    Operation *control = controlOf(argument.getOwner());
    if (!control)
      return TensorAttrs(argument).sharding();
    return getNeed(control->getOpOperands().take_back(
        argument.getOwner()->getNumArguments())[argument.getArgNumber()]);
  }
  Operation *op = result.getOwner();
  if (op->hasTrait<Relayout>())
    return op->getAttrOfType<ShardingAttr>("sharding");
  return shardingInList(op, kSharding, result.getResultNumber());
}

const Layout &layoutOf(ShardingAttr sharding, Type tensor) {
  auto &dialect = static_cast<DistDialect &>(sharding.getDialect());
  return dialect.layouts.get({sharding, tensor}, [&] {
    return sharding.getValue().layout(shapeOf(tensor));
  });
}

const Layout &getLayout(Value value) {
  return layoutOf(getSharding(value), value.getType());
}

ShardingAttr getRealSharding(Value value) {
  ShardingAttr ownSharding;
  if (auto argument = dyn_cast<BlockArgument>(value))
    ownSharding = TensorAttrs(argument).get<ShardingAttr>(kHome);
  else if (auto remesh = value.getDefiningOp<RemeshOp>())
    ownSharding = remesh.getTargetAttr();
  return ownSharding ? ownSharding : getSharding(value);
}

void setShardings(Operation *op, ArrayAttr results) {
  if (op->hasTrait<Relayout>())
    op->setAttr("sharding", results[0]);
  else
    op->setDiscardableAttr(kSharding, results);
}

void setLayouts(Operation *op, MeshAttr mesh, ArrayRef<Layout> results) {
  setShardings(op, shardingsOf(mesh, results));
}

ShardingAttr getNeed(OpOperand &operand) {
  if (auto end = dyn_cast<func::ReturnOp>(operand.getOwner()))
    return TensorAttrs(end.getParentOp(), operand.getOperandNumber())
        .sharding();
  return shardingInList(operand.getOwner(), kNeeds, operand.getOperandNumber());
}

const Layout &getNeededLayout(OpOperand &operand) {
  return layoutOf(getNeed(operand), operand.get().getType());
}

void setNeeds(Operation *op, ArrayAttr operands) {
  if (!operands.empty())
    op->setDiscardableAttr(kNeeds, operands);
}

void setNeeds(Operation *op, MeshAttr mesh, ArrayRef<Layout> operands) {
  setNeeds(op, shardingsOf(mesh, operands));
}

Axes getLocalAxes(Operation *op) {
  auto axes = dyn_cast_if_present<AxesAttr>(op->getDiscardableAttr(kLocal));
  return axes ? axes.getValue() : Axes();
}

PlaceAttr getPlace(Operation *op) {
  if (Operation *control = controlOf(op->getBlock()))
    return getPlace(control);
  return findAttr<PlaceAttr>(op, kPlace);
}

void setPlace(Operation *op, PlaceAttr place) {
  if (!controlOf(op->getBlock()))
    op->setDiscardableAttr(kPlace, place);
}

PlaceAttr phaseOnly(MLIRContext *context, Phase phase) {
  return PlaceAttr::get(context, phase, 0, {});
}

PlaceAttr getPlace(Value value) {
  if (Operation *op = value.getDefiningOp())
    return getPlace(op);
  if (Operation *control = controlOf(value.getParentBlock()))
    return getPlace(control);
  return PlaceAttr::get(value.getContext(), Phase::Before, 0,
                        TensorAttrs(cast<BlockArgument>(value)).stages());
}

PlaceAttr getPlace(OpOperand &operand) {
  auto end = dyn_cast<func::ReturnOp>(operand.getOwner());
  if (!end)
    return getPlace(operand.getOwner());
  return PlaceAttr::get(
      end.getContext(), Phase::After, 0,
      TensorAttrs(end.getParentOp(), operand.getOperandNumber()).stages());
}

TensorAttrs::TensorAttrs(BlockArgument argument) {
  if (auto function =
          dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
    attrs = function.getArgAttrDict(argument.getArgNumber());
}

TensorAttrs::TensorAttrs(func::FuncOp function, unsigned result)
    : attrs(function.getResultAttrDict(result)) {}

std::string TensorAttrs::name() const {
  auto name = get<StringAttr>(kName);
  return name ? name.str() : "";
}

std::vector<std::string> TensorAttrs::names() const {
  std::vector<std::string> all{name()};
  if (auto aliases = get<ArrayAttr>(kAliases))
    for (StringRef alias : aliases.getAsValueRange<StringAttr>())
      all.push_back(alias.str());
  return all;
}

Role TensorAttrs::role() const {
  auto name = get<StringAttr>(kRole);
  return name ? parseRole(name.getValue()).value_or(Role::Input) : Role::Input;
}

ArrayRef<int64_t> TensorAttrs::stages() const {
  auto stages = get<DenseI64ArrayAttr>(kStages);
  return stages ? stages.asArrayRef() : ArrayRef<int64_t>();
}

std::optional<int64_t> TensorAttrs::integer(StringRef key) const {
  auto value = get<IntegerAttr>(key);
  return value ? std::optional(value.getValue().getSExtValue()) : std::nullopt;
}

std::optional<Initializer> TensorAttrs::initializer() const {
  auto init = get<DictionaryAttr>(kInit);
  if (!init)
    return std::nullopt;
  auto field = [&](StringRef key) {
    auto value = init.getAs<FloatAttr>(key);
    return value ? value.getValueAsDouble() : 0;
  };
  return Initializer{field("mean"), field("deviation"),
                     init.contains("uniform")};
}

InheritingBuilder::InheritingBuilder(Operation *original)
    : ImplicitLocOpBuilder(original->getLoc(), original),
      place(getPlace(original)) {
  inherit(kRecompute, original);
  setListener(this);
}

void InheritingBuilder::inherit(StringRef name, Operation *source) {
  if (Attribute attr = source->getDiscardableAttr(name))
    inherited.set(name, attr);
  else
    inherited.erase(name);
}

void InheritingBuilder::notifyOperationInserted(Operation *op, InsertPoint) {
  if (place)
    dist::setPlace(op, place);
  for (NamedAttribute attr : inherited)
    op->setDiscardableAttr(attr.getName(), attr.getValue());
}

} // namespace distopt::dist

// Translates each rank class's `exec` program into a bundle's instructions, op
// by op. Allocations and views leave no instruction: they fold into addresses,
// each a base (the arena, a tensor or a register) and an offset. Scalars, slots
// and a function's arguments get registers.

#include "Exportable.h"
#include "KernelWork.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Support/Error.h"
#include "distopt/TensorIO/Safetensors.h"
#include "passes/Analysis/Causes.h"
#include "passes/Exec/Extents.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

DType typeOf(Value view) { return *dtypeOf(getElementTypeOrSelf(view)); }

HostTensor toHost(DenseElementsAttr value) {
  HostTensor tensor{
      *dtypeOf(value.getElementType()), value.getType().getShape().vec(), {}};
  auto append = [&](const APInt &bits) {
    uint64_t word = bits.getZExtValue();
    auto bytes =
        std::as_bytes(std::span(&word, 1)).first(byteWidth(tensor.type));
    tensor.data.insert(tensor.data.end(), bytes.begin(), bytes.end());
  };
  if (isFloat(tensor.type))
    for (const APFloat &element : value.getValues<APFloat>())
      append(element.bitcastToAPInt());
  else
    llvm::for_each(value.getValues<APInt>(), append);
  return tensor;
}

/// Numbers the tensors, groups, kernels and causes, which all programs share.
class ManifestTables {
public:
  ManifestTables(Manifest &manifest, exec::KernelTable &kernels)
      : manifest(manifest), kernels(kernels) {}

  /// A stage holds the tensors that its programs declare.
  int addTensor(exec::TensorOp op, int64_t stage) {
    int number = numberOf(op);
    TensorInfo &tensor = manifest.tensors[number];
    tensor.written |= op.getWritten();
    if (!tensor.isHeldBy(stage))
      tensor.stages.push_back(stage);
    return number;
  }

  /// Tensors are numbered in the order in which they are first asked for.
  int numberOf(exec::TensorOp op) {
    TensorAttrs attrs(op.getInfo());
    Attribute key = op.getValue() ? Attribute(*op.getValue())
                                  : attrs.get<StringAttr>(kName);
    auto [entry, isNew] =
        tensorNumbers.try_emplace(key, manifest.tensors.size());
    if (isNew)
      manifest.tensors.push_back(describe(op, attrs));
    return entry->second;
  }

  int addGroup(const Axes &axes) {
    if (!llvm::is_contained(manifest.groups, axes))
      manifest.groups.push_back(axes);
    return llvm::find(manifest.groups, axes) - manifest.groups.begin();
  }

  int addKernel(func::FuncOp kernel) {
    auto [entry, isNew] = kernelNumbers.try_emplace(kernel);
    if (isNew)
      entry->second = kernels.insert(kernel);
    return entry->second;
  }

  std::vector<CauseShare> addCauses(Operation *op) {
    std::vector<CauseShare> shares;
    for (const auto &[cause, share] : causesOf(op)) {
      auto [entry, isNew] =
          causeNumbers.try_emplace(cause, manifest.causes.size());
      if (isNew)
        manifest.causes.push_back(cause);
      if (!shares.empty() && shares.back().cause == entry->second)
        shares.back().share += share;
      else
        shares.push_back({entry->second, share});
    }
    return shares;
  }

  SizeTable &sizes() { return manifest.named; }

  HostTensors constants;

private:
  TensorInfo describe(exec::TensorOp op, const TensorAttrs &attrs) {
    auto type = cast<RankedTensorType>(op.getType());
    std::vector<std::string> names = attrs.names();
    TensorInfo tensor{.name = names.front(),
                      .aliases = {names.begin() + 1, names.end()},
                      .role = attrs.role(),
                      .type = *dtypeOf(type.getElementType()),
                      .layout =
                          op.getSharding().getValue().layout(shapeOf(type)),
                      .offloaded = bool(attrs.get<UnitAttr>(kOffloaded)),
                      .initializer = attrs.initializer(),
                      .bound = attrs.integer(kBound),
                      .ignored = attrs.integer(kIgnored)};
    if (MeshAttr own = op.getSharding().getMeshAttr(); own != getMesh(op))
      tensor.mesh = own.getValue();
    if (auto original = attrs.get<StringAttr>(kCopyOf))
      tensor.copyOf = original.str();
    if (auto parameter = attrs.get<StringAttr>(kStateOf))
      tensor.stateOf = parameter.str();
    if (auto parameter = attrs.get<StringAttr>(kGradientOf))
      tensor.gradientOf = parameter.str();
    if (auto message = attrs.get<StringAttr>(kCheck))
      tensor.check = message.str();
    if (attrs.get<UnitAttr>(kUnsigned))
      tensor.type = unsignedOf(tensor.type);
    if (op.getValue()) {
      tensor.name = concat("<constant ", constants.size(), ">");
      tensor.role = Role::Constant;
      constants[tensor.name] = toHost(cast<DenseElementsAttr>(*op.getValue()));
    }
    tensor.hasRows = tensor.role == Role::Input && type.getRank() > 0 &&
                     !attrs.get<UnitAttr>(kShared);
    return tensor;
  }

  Manifest &manifest;
  exec::KernelTable &kernels;
  DenseMap<Attribute, int> tensorNumbers;
  DenseMap<Operation *, int> kernelNumbers;
  std::map<Cause, int> causeNumbers;
};

class ProgramExporter {
public:
  ProgramExporter(ModuleOp module, int64_t stage, ManifestTables &tables)
      : symbols(module), tables(tables) {
    for (auto tensor : module.getOps<exec::TensorOp>())
      tensors[tensor.getSymNameAttr()] = tables.addTensor(tensor, stage);
    auto main = symbols.lookup<func::FuncOp>("main");
    program.ranks = *getRanks(module);
    program.arenaBytes = arenaOf(main);
    exportFunction(main);
  }

  Program program;

private:
  int exportFunction(func::FuncOp function) {
    if (auto known = functions.find(function); known != functions.end())
      return known->second;
    Register outer = std::exchange(nextRegister, 0);
    std::vector<Lifetime> callers = std::exchange(temporaries, {});
    llvm::for_each(function.getArguments(),
                   [&](Value value) { define(value); });
    Instructions body = exportBlock(function.front());
    program.functions.push_back({function.getName().str(),
                                 std::exchange(nextRegister, outer),
                                 std::move(body)});
    program.functions.back().temporaries =
        std::exchange(temporaries, std::move(callers));
    if (Attribute places = function->getAttr(exec::kAccumulators);
        places && isSizesAttr(places)) {
      Shape sums = tables.sizes().numbersOf(sizesIn(places));
      Function &task = program.functions.back();
      task.microBatch = function.getNumArguments() - 1;
      for (size_t i = 0; i + 1 < sums.size(); i += 2)
        task.accumulators.push_back(
            {Address::Base::Register, static_cast<int>(sums[i]), sums[i + 1]});
    }
    return functions[function] = std::ssize(program.functions) - 1;
  }

  Register define(Value value) { return registers[value] = nextRegister++; }

  std::optional<Register> registerIfAny(Value value) const {
    return value ? std::optional(registers.at(value)) : std::nullopt;
  }

  int64_t numberOf(Size size) { return tables.sizes().numberOf(size); }
  int64_t bytesOf(Value view) {
    return numberOf(exec::bytesOf(view.getType()));
  }
  auto numbering() {
    return [this](Size size) { return numberOf(size); };
  }

  /// Returns the number of the temporary that an op with a lifetime owns.
  int temporaryOf(auto op, int64_t bytes) {
    auto [entry, isNew] = temporaryNumbers.try_emplace(op, temporaries.size());
    if (ArrayRef<int64_t> lifetime = *op.getLifetime(); isNew)
      temporaries.push_back({.bytes = bytes,
                             .first = lifetime[0],
                             .last = lifetime[1],
                             .alignment = lifetime[2]});
    return entry->second;
  }

  Address addressOf(Value value) {
    if (auto view = value.getDefiningOp<exec::ViewOp>()) {
      Address address = addressOf(view.getBuffer());
      address.offset =
          numberOf(tables.sizes().sizeOf(address.offset) + view.getOffset());
      return address;
    }
    if (auto alloc = value.getDefiningOp<exec::AllocOp>()) {
      if (tables.sizes().empty())
        return {Address::Base::Arena, 0,
                static_cast<int64_t>(*alloc.getOffset())};
      return {Address::Base::Arena, temporaryOf(alloc, bytesOf(alloc)), 0};
    }
    if (auto tensor = value.getDefiningOp<exec::AddressOp>())
      return {Address::Base::Tensor,
              tensors.at(tensor.getTensorAttr().getAttr()), 0};
    return {Address::Base::Register, registers.at(value), 0};
  }

  Stream streamOf(auto op) {
    program.streams = std::max<int>(program.streams, op.getStream() + 1);
    return op.getStream();
  }

  template <typename Instr>
  Instr withArguments(Instr instruction, ValueRange arguments) {
    for (Value argument : arguments) {
      if (isa<MemRefType>(argument.getType()))
        instruction.buffers.push_back(addressOf(argument));
      else
        instruction.scalars.push_back(registers.at(argument));
    }
    return instruction;
  }

  std::vector<Extent> numberedExtentsOf(Operation *op) {
    std::vector<Extent> extents;
    for (auto [offset, bytes, isWritten] : extentsOf(op, symbols))
      extents.push_back({numberOf(offset), numberOf(bytes), isWritten});
    return extents;
  }

  Instructions exportBlock(Block &block) {
    using namespace exec;
    Instructions body;
    for (Operation &op : block)
      TypeSwitch<Operation *>(&op)
          .Case<arith::ConstantOp, arith::AddIOp, exec::SizeOp,
                exec::BlockOffsetOp, SlotOp, LaunchOp, GemmOp, LibraryCallOp,
                CopyOp, exec::PermuteOp, RaggedAllToAllOp, exec::CoalescedOp,
                exec::AllReduceOp, exec::ReduceScatterOp, exec::AllGatherOp,
                exec::AllToAllOp, exec::ExchangeOp, exec::SendOp, exec::RecvOp,
                GroupOp, RecordOp, WaitOp, CallOp, ForOp, WhileOp, IfOp>(
              [&](auto typed) {
                body.push_back({convert(typed), numberedExtentsOf(typed),
                                tables.addCauses(typed)});
              })
          .Case<AllocOp, AddressOp, ViewOp, func::ReturnOp>([](auto) {})
          .DefaultUnreachable("an exec op has no instruction");
    return body;
  }

  instr::Constant convert(arith::ConstantOp op) {
    return {define(op), cast<IntegerAttr>(op.getValue()).getInt()};
  }
  instr::Constant convert(exec::SizeOp op) {
    return {define(op), numberOf(op.getSize())};
  }
  instr::Add convert(arith::AddIOp op) {
    return {define(op), registers.at(op.getLhs()), registers.at(op.getRhs())};
  }
  instr::BlockOffset convert(exec::BlockOffsetOp op) {
    return {define(op),
            {op.getSize(), op.getAxes().getValue()},
            registerIfAny(op.getMicroBatch())};
  }
  instr::Slot convert(exec::SlotOp op) {
    Size bytes = exec::bytesOf(op.getType());
    return {define(op),
            addressOf(op.getRing()),
            registers.at(op.getIndex()),
            exec::bytesOf(op.getRing().getType()) / bytes,
            numberOf(bytes),
            op.getTable().value_or(ArrayRef<int64_t>()).vec(),
            static_cast<int64_t>(op.getFrame())};
  }
  instr::Launch convert(exec::LaunchOp op) {
    auto kernel = symbols.lookup<func::FuncOp>(op.getKernelAttr().getAttr());
    return withArguments(instr::Launch{.kernel = tables.addKernel(kernel),
                                       .flops = numberOf(op.getFlops()),
                                       .stream = streamOf(op)},
                         op.getArguments());
  }
  instr::Gemm convert(exec::GemmOp op) {
    return {op.getGemmShape(numbering()),
            addressOf(op.getA()),
            addressOf(op.getB()),
            addressOf(op.getC()),
            streamOf(op),
            op.getBias() ? addressOf(op.getBias()) : Address()};
  }
  instr::LibraryCall convert(exec::LibraryCallOp op) {
    instr::LibraryCall call{.routine = op.getRoutine(numbering()),
                            .flops = numberOf(op.getFlops()),
                            .axes = op.getAxes() ? op.getAxes()->getValue()
                                                 : Axes(),
                            .stream = streamOf(op)};
    for (NamedAttribute setting : op.getSettings())
      if (Attribute values = setting.getValue();
          isSizesAttr(values) && !isSizeAttr(values))
        call.byRank[setting.getName().str()] =
            tables.sizes().numbersOf(sizesIn(values));
    return withArguments(call, op.getOperands());
  }
  instr::Copy convert(exec::CopyOp op) {
    return {addressOf(op.getFrom()), addressOf(op.getTo()), bytesOf(op.getTo()),
            streamOf(op)};
  }

  instr::Collective collective(auto op, CollectiveKind kind,
                               Reduction reduction = Reduction::Sum) {
    const Axes &axes = op.getAxes().getValue();
    bool takesPieces = kind == CollectiveKind::ReduceScatter ||
                       kind == CollectiveKind::AllToAll;
    return {kind,
            tables.addGroup(axes),
            typeOf(op.getFrom()),
            reduction,
            numberOf(numElementsOf(op.getFrom()) /
                     (takesPieces ? sizeOf(axes) : 1)),
            addressOf(op.getFrom()),
            addressOf(op.getTo()),
            streamOf(op)};
  }
  instr::Collective convert(exec::AllReduceOp op) {
    return collective(op, CollectiveKind::AllReduce, op.getReduction());
  }
  instr::Collective convert(exec::ReduceScatterOp op) {
    return collective(op, CollectiveKind::ReduceScatter, op.getReduction());
  }
  instr::Collective convert(exec::AllGatherOp op) {
    return collective(op, CollectiveKind::AllGather);
  }
  instr::Collective convert(exec::AllToAllOp op) {
    return collective(op, CollectiveKind::AllToAll);
  }
  /// Tensors of different types are gathered as bytes.
  instr::Collective convert(exec::CoalescedOp op) {
    bool hasOneType = llvm::all_equal(llvm::map_range(op.getFrom(), typeOf));
    DType type = hasOneType ? typeOf(op.getFrom()[0]) : DType::I8;
    std::vector<instr::Collective::Part> parts;
    for (auto [from, to] : llvm::zip(op.getFrom(), op.getTo()))
      parts.push_back(
          {numberOf(exec::bytesOf((op.getScatter() ? to : from).getType()) /
                    byteWidth(type)),
           addressOf(from), addressOf(to)});
    return {op.getScatter() ? CollectiveKind::ReduceScatter
                            : CollectiveKind::AllGather,
            tables.addGroup(op.getAxes().getValue()),
            type,
            Reduction::Sum,
            parts[0].count,
            parts[0].from,
            parts[0].to,
            streamOf(op),
            {parts.begin() + 1, parts.end()}};
  }
  instr::Permute convert(exec::PermuteOp op) {
    return {tables.addGroup(op.getAxes().getValue()),
            op.getSources().vec(),
            bytesOf(op.getTo()),
            addressOf(op.getFrom()),
            addressOf(op.getTo()),
            streamOf(op)};
  }
  instr::RaggedAllToAll convert(exec::RaggedAllToAllOp op) {
    Sizes own = shapeOf(op.getFrom()), atExperts = shapeOf(op.getTo()),
          counts = shapeOf(op.getCounts());
    if (op.getCombine())
      std::swap(own, atExperts);
    return {.isCombine = op.getCombine(),
            .group = tables.addGroup(op.getAxes().getValue()),
            .rowBytes = numberOf(own[1] * byteWidth(typeOf(op.getFrom()))),
            .slots = (counts[1] - 1) / counts[0],
            .ownRows = numberOf(own[0]),
            .capacity = numberOf(atExperts[0]),
            .load = numberOf(op.getLoad()),
            .from = addressOf(op.getFrom()),
            .to = addressOf(op.getTo()),
            .counts = addressOf(op.getCounts()),
            .round = op.getRound() ? std::optional(addressOf(op.getRound()))
                                   : std::nullopt,
            .stream = streamOf(op)};
  }
  instr::Exchange convert(exec::ExchangeOp op) {
    return {typeOf(op.getFrom()),
            op.describe(),
            addressOf(op.getFrom()),
            addressOf(op.getTo()),
            addressOf(op.getScratch()),
            registerIfAny(op.getMicroBatch()),
            streamOf(op)};
  }

  instr::Transfer transfer(auto op, bool isSend) {
    return {isSend,
            static_cast<int64_t>(op.getStage()),
            addressOf(op.getView()),
            bytesOf(op.getView()),
            streamOf(op),
            static_cast<int64_t>(op.getMessage()),
            typeOf(op.getView()),
            tables.sizes().numbersOf(
                op.getShape().value_or(shapeOf(op.getView())))};
  }
  instr::Transfer convert(exec::SendOp op) {
    return transfer(op, /*isSend=*/true);
  }
  instr::Transfer convert(exec::RecvOp op) {
    return transfer(op, /*isSend=*/false);
  }
  instr::Group convert(exec::GroupOp op) {
    return {exportBlock(*op.getBody()), streamOf(op)};
  }

  instr::Event event(auto op, bool isRecord) {
    program.events = std::max<int>(program.events, op.getEvent() + 1);
    return {isRecord, static_cast<int>(op.getEvent()), streamOf(op)};
  }
  instr::Event convert(exec::RecordOp op) {
    return event(op, /*isRecord=*/true);
  }
  instr::Event convert(exec::WaitOp op) {
    return event(op, /*isRecord=*/false);
  }

  instr::Call convert(exec::CallOp op) {
    auto callee = symbols.lookup<func::FuncOp>(op.getCalleeAttr().getAttr());
    return withArguments(
        instr::Call{.function = exportFunction(callee),
                    .arenaOffset = tables.sizes().empty()
                                       ? static_cast<int64_t>(*op.getOffset())
                                       : temporaryOf(op, 0)},
        op.getArguments());
  }
  instr::For convert(exec::ForOp op) {
    return {define(op.getBody()->getArgument(0)), numberOf(op.getCount()),
            exportBlock(*op.getBody()), static_cast<int64_t>(op.getStride())};
  }
  instr::While convert(exec::WhileOp op) {
    return {addressOf(op.getCondition()), exportBlock(*op.getBody()),
            op.getUnlikely()};
  }
  instr::If convert(exec::IfOp op) {
    return {addressOf(op.getCondition()), exportBlock(*op.getBody(0)),
            exportBlock(*op.getBody(1))};
  }

  SymbolTable symbols;
  ManifestTables &tables;
  DenseMap<StringAttr, int> tensors;
  DenseMap<Operation *, int> functions;
  DenseMap<Value, Register> registers;
  Register nextRegister = 0;
  /// The temporaries of the function in hand, if sizes are named.
  std::vector<Lifetime> temporaries;
  DenseMap<Operation *, int> temporaryNumbers;
};

/// Gives the arguments the first numbers, in the order of the source's
/// signature.
void numberArguments(ModuleOp module, ManifestTables &tables) {
  DenseMap<Attribute, exec::TensorOp> named;
  for (auto program : module.getOps<ModuleOp>())
    for (auto tensor : program.getOps<exec::TensorOp>())
      named.try_emplace(tensor.getInfo().get(kName), tensor);
  if (auto order = module->getAttrOfType<ArrayAttr>(kTensorOrder))
    for (Attribute name : order)
      if (exec::TensorOp tensor = named.lookup(name))
        tables.numberOf(tensor);
}

std::vector<Action> actionsOf(ModuleOp program) {
  std::vector<Action> actions;
  if (auto numbers = program->getAttrOfType<DenseI64ArrayAttr>(exec::kActions))
    for (int64_t i = 0; i + 2 < numbers.size(); i += 3)
      actions.push_back({static_cast<Action::Kind>(numbers[i]), numbers[i + 1],
                         numbers[i + 2]});
  return actions;
}

} // namespace

FailureOr<Bundle> exportPrograms(ModuleOp module, exec::KernelTable &kernels) {
  Bundle bundle;
  Manifest &manifest = bundle.manifest;
  manifest.mesh = getMesh(module).getValue();
  manifest.seed = getSeed(module);
  manifest.named.example = getExample(module);
  if (auto conditions = module->getAttrOfType<SizesAttr>(kConditions))
    manifest.named.assume(conditions.getValue());
  if (auto flops = module->getAttrOfType<SizesAttr>(kModelFlops))
    manifest.named.modelFlops = sizeIn(flops);
  if (auto plan = module->getAttrOfType<PlanAttr>(kPlan))
    manifest.plan = plan.getJson().str();
  if (auto flops = module->getAttrOfType<FloatAttr>(kModelFlops))
    manifest.modelFlops = flops.getValueAsDouble();
  if (auto reason = module->getAttrOfType<StringAttr>(kPrepass))
    manifest.prepass = reason.str();
  manifest.schedule.resize(manifest.mesh.numStages());

  ManifestTables tables(manifest, kernels);
  numberArguments(module, tables);
  std::optional<Axis> stages = manifest.mesh.find(AxisKind::Stages);
  for (auto program : module.getOps<ModuleOp>()) {
    if (failed(verifyExportable(program)))
      return failure();
    int64_t stage = stages ? (*getRanks(program))[stages->index].offset : 0;
    manifest.programs.push_back(
        ProgramExporter(program, stage, tables).program);
    manifest.schedule.at(stage) = actionsOf(program);
  }
  for (func::FuncOp kernel : kernels.kernels()) {
    FailureOr<LoopNest> nest = LoopNest::read(kernel);
    if (failed(nest))
      return failure();
    manifest.work.push_back(workOf(*nest, manifest.named));
  }
  bundle.files[Bundle::kConstantsFile] = serializeSafetensors(tables.constants);
  return bundle;
}

} // namespace distopt

// Lowers each rank class's program from tensors to `exec` ops and `linalg`
// kernels. The arguments and results of `@main` become `exec.tensor`s, and the
// values between tasks get frames (Frames.cpp). Each task becomes a function on
// its frames (Kernels/Lowering.cpp). A new `@main` calls the tasks in the
// schedule's order, with the repeating parts rolled into loops.
//
// For example, 16 micro-batches that add into one accumulator become:
//
//   %frame = exec.alloc
//   exec.call @before(%frame)
//   exec.for %i in 16 {
//     exec.call @forward0(%frame, %i)
//   }
//   exec.call @after(%frame)

#include "BucketMemory.h"
#include "Frames.h"
#include "distopt/Passes/ToExec/Kernels/Lowering.h"
#include "distopt/Support/Error.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_TOLINALG
#include "distopt/Passes/Passes.h.inc"

namespace {

class ProgramLowering {
public:
  explicit ProgramLowering(ModuleOp program)
      : program(program), symbols(program), programSymbols(program),
        main(symbols.lookup<func::FuncOp>("main")),
        builder(main.getLoc(), OpBuilder::atBlockEnd(program.getBody())),
        hasTime(!getMesh(program).getValue().timeAxes().empty()) {}

  LogicalResult run() {
    auto old = llvm::to_vector(llvm::make_pointer_range(*program.getBody()));
    if (failed(readSchedule()) || failed(declareTensors()))
      return failure();
    Frames layout(main, symbols, tensors, timeline);
    frames = &layout;
    for (auto task : main.getOps<TaskOp>())
      for (FlatSymbolRefAttr name : task.getFunctions())
        lowerTask(task, symbols.lookup<func::FuncOp>(name.getAttr()));
    buildMain();
    for (Operation *op : old)
      op->erase();
    return success();
  }

private:
  /// A function that a task runs.
  struct Callee {
    TaskOp task;
    FlatSymbolRefAttr name;
  };

  static Phase phaseOf(TaskOp task) {
    return getPlace(task.getOperation()).getPhase();
  }
  static bool isInPrepass(const Frames::RunGroup &group) {
    return phaseOf(group[0].first) == Phase::Prepass;
  }
  bool takesMicroBatch(TaskOp task) const {
    return hasTime && getPlace(task.getOperation()).isRepeated();
  }

  LogicalResult readSchedule() {
    auto schedules = program.getOps<ScheduleOp>();
    if (!llvm::hasSingleElement(schedules))
      return program.emitError("a pruned program needs one dist.schedule");
    ScheduleOp schedule = *schedules.begin();
    DenseMap<Attribute, TaskOp> tasks;
    for (auto task : main.getOps<TaskOp>())
      tasks[task.getCalleeAttr()] = task;

    for (auto [name, microBatch] :
         llvm::zip(schedule.getTasks(), schedule.getMicroBatches())) {
      TaskOp task = tasks.lookup(name);
      if (!task || !getPlace(task.getOperation()).isRepeated())
        return schedule.emitOpError()
               << "lists " << name << ", which is not a repeated task";
      if (timeline.empty() || !task.getTransfer() ||
          !timeline.back()[0].first.getTransfer() ||
          isInPrepass(timeline.back()) != (phaseOf(task) == Phase::Prepass))
        timeline.emplace_back();
      timeline.back().emplace_back(task, microBatch);
    }
    if (DenseI64ArrayAttr actions = schedule.getActionsAttr())
      program->setAttr(exec::kActions, actions);
    return success();
  }

  LogicalResult declare(Value value, NamedAttrList info, bool isResult) {
    Attribute shape = info.erase(kShape);
    auto sharding = dyn_cast_if_present<ShardingAttr>(info.erase(kSharding));
    if (Attribute home = info.erase(kHome))
      sharding = cast<ShardingAttr>(home);
    if (!shape || !sharding || !info.get(kName) || tensors.contains(value))
      return emitError(value.getLoc(),
                       "an argument or a result needs a name, a "
                       "shape, a sharding and a value of its own");
    if (isResult)
      info.set(kRole, builder.getStringAttr(toString(Role::Result)));
    tensors[value] = exec::TensorOp::create(
        builder, concat("tensor", tensors.size()),
        withShape(value.getType(), sizesIn(shape)), sharding,
        info.getDictionary(builder.getContext()), isResult, ElementsAttr());
    return success();
  }

  LogicalResult declareTensors() {
    for (BlockArgument argument : main.getArguments())
      if (failed(declare(argument, main.getArgAttrDict(argument.getArgNumber()),
                         false)))
        return failure();
    for (auto [number, value] :
         llvm::enumerate(main.front().getTerminator()->getOperands())) {
      if (std::optional<int64_t> argument =
              TensorAttrs(main, number).updates()) {
        exec::TensorOp tensor = tensors.at(main.getArgument(*argument));
        tensor.setWritten(true);
        tensors[value] = tensor;
      } else if (failed(declare(value, main.getResultAttrDict(number), true))) {
        return failure();
      }
    }
    return success();
  }

  MemRefType slotType(size_t frame) {
    return exec::bufferType(builder.getContext(), frames->all()[frame].bytes);
  }

  func::FuncOp addFunction(StringRef name, TypeRange arguments) {
    builder.setInsertionPointToEnd(program.getBody());
    auto function = func::FuncOp::create(
        builder, name, builder.getFunctionType(arguments, {}));
    builder.setInsertionPointToEnd(function.addEntryBlock());
    builder.setInsertionPoint(func::ReturnOp::create(builder));
    return function;
  }

  void lowerTask(TaskOp task, func::FuncOp source) {
    SmallVector<size_t> used = frames->usedBy(task);
    SmallVector<Type> types;
    for (size_t frame : used)
      types.push_back(slotType(frame));
    if (takesMicroBatch(task))
      types.push_back(builder.getI64Type());
    func::FuncOp function = addFunction(source.getName(), types);
    function.setPrivate();

    DenseMap<Operation *, Value> addresses;
    auto locate = [&](ValueRange values, TypeRange localTypes) {
      SmallVector<exec::Buffer> buffers;
      for (auto [value, type] : llvm::zip(values, localTypes)) {
        auto [tensor, frame, offset] = frames->storageOf(value);
        if (tensor && !addresses.contains(tensor))
          addresses[tensor] = exec::AddressOp::create(
              builder,
              exec::bufferType(builder.getContext(), exec::bytesOf(type)),
              tensor.getSymName());
        Value base =
            tensor
                ? addresses[tensor]
                : function.getArgument(llvm::find(used, frame) - used.begin());
        buffers.push_back({base, offset, cast<RankedTensorType>(type)});
      }
      return buffers;
    };
    auto arguments = locate(task.getInputs(), source.getArgumentTypes());
    auto results = locate(task.getResults(), source.getResultTypes());
    Value microBatch =
        takesMicroBatch(task) ? function.getArguments().back() : Value();
    exec::Lowering(builder, programSymbols, microBatch)
        .run(source.front(), arguments, results);
    shareBucketMemory(function);
    if (microBatch)
      function->setAttr(exec::kAccumulators, accumulatorsOf(source, results));
  }

  /// Returns the frame argument and the offset of each accumulator, which is a
  /// result that updates an argument element by element. Other updates only put
  /// the micro-batches' shards side by side.
  Attribute accumulatorsOf(func::FuncOp task, ArrayRef<exec::Buffer> results) {
    Sizes places;
    for (auto [number, value] :
         llvm::enumerate(task.front().getTerminator()->getOperands()))
      if (auto frame = dyn_cast<BlockArgument>(results[number].base);
          frame && TensorAttrs(task, number).updates() &&
          !results[number].isEmpty() &&
          value.getDefiningOp<ElementOpInterface>())
        places.insert(places.end(),
                      {frame.getArgNumber(), results[number].offset});
    return sizesAttr(builder.getContext(), places);
  }

  void buildCall(Callee callee, Value microBatch) {
    SmallVector<Value> arguments;
    for (size_t number : frames->usedBy(callee.task)) {
      const Frames::Frame &frame = frames->all()[number];
      Value ring = rings[frame.pool];
      arguments.push_back(
          frame.slots == 1
              ? ring
              : exec::SlotOp::create(
                    builder, slotType(number), ring, microBatch,
                    frame.table.empty()
                        ? nullptr
                        : builder.getDenseI64ArrayAttr(frame.table),
                    frame.table.empty() ? 0 : number));
    }
    if (takesMicroBatch(callee.task))
      arguments.push_back(microBatch);
    exec::CallOp::create(builder, callee.name, arguments, IntegerAttr(),
                         DenseI64ArrayAttr());
  }

  void buildCalls(Phase phase) {
    for (auto task : main.getOps<TaskOp>())
      if (phaseOf(task) == phase)
        buildCall({task, task.getCalleeAttr()}, Value());
  }

  void buildLoop(const TaskLoop &loop, ArrayRef<Callee> callees) {
    OpBuilder::InsertionGuard guard(builder);
    Value index;
    if (loop.count > 1) {
      Block &body = exec::ForOp::create(builder, loop.count, loop.stride)
                        .getRegion()
                        .emplaceBlock();
      index = body.addArgument(builder.getI64Type(), builder.getLoc());
      builder.setInsertionPointToEnd(&body);
    }
    for (const std::vector<TaskRun> &group : loop.body) {
      OpBuilder::InsertionGuard inLoop(builder);
      if (TaskOp first = callees[group[0].task].task; first.getTransfer())
        builder.setInsertionPointToEnd(
            &exec::GroupOp::create(builder).getRegion().emplaceBlock());
      for (TaskRun run : group) {
        Value microBatch;
        if (hasTime)
          microBatch = arith::ConstantOp::create(
              builder, builder.getI64IntegerAttr(run.microBatch));
        if (index)
          microBatch = arith::AddIOp::create(builder, index, microBatch);
        buildCall(callees[run.task], microBatch);
      }
    }
  }

  void buildMain() {
    // Runs are numbered by function, so that a loop ends where sizes change.
    SmallVector<Callee> callees;
    DenseMap<Attribute, size_t> numbers;
    std::vector<std::vector<TaskRun>> runs;
    for (const Frames::RunGroup &group : timeline) {
      runs.emplace_back();
      for (auto [task, microBatch] : group) {
        FlatSymbolRefAttr name = task.getFunction(microBatch);
        if (numbers.try_emplace(name, callees.size()).second)
          callees.push_back({task, name});
        runs.back().push_back({numbers[name], microBatch});
      }
    }

    addFunction("main", {});
    for (const Frames::Frame &frame : frames->all())
      rings.push_back(frame.pool != rings.size()
                          ? Value()
                          : exec::AllocOp::create(
                                builder,
                                exec::bufferType(builder.getContext(),
                                                 frame.bytes * frame.slots),
                                IntegerAttr(), DenseI64ArrayAttr()));
    buildCalls(Phase::Before);
    size_t prepassEnd =
        llvm::find_if_not(timeline, isInPrepass) - timeline.begin();
    for (const TaskLoop &loop : rollLoops(std::span(runs).first(prepassEnd)))
      buildLoop(loop, callees);
    buildCalls(Phase::Between);
    for (const TaskLoop &loop : rollLoops(std::span(runs).subspan(prepassEnd)))
      buildLoop(loop, callees);
    buildCalls(Phase::After);
  }

  ModuleOp program;
  SymbolTable symbols;
  exec::ProgramSymbols programSymbols;
  func::FuncOp main;
  ImplicitLocOpBuilder builder;
  bool hasTime;
  std::vector<Frames::RunGroup> timeline;
  DenseMap<Value, exec::TensorOp> tensors;
  const Frames *frames = nullptr;
  /// The memory of each frame's slots.
  SmallVector<Value> rings;
};

LogicalResult verifyLibrariesChosen(ModuleOp module) {
  return failure(module
                     .walk([](LibraryOpInterface op) -> WalkResult {
                       auto names =
                           op->getAttrOfType<ArrayAttr>(exec::kLibrary);
                       if (names && names.size() == 2 &&
                           llvm::all_of(names, llvm::IsaPred<StringAttr>))
                         return success();
                       return op->emitOpError(
                           "has no library yet; run nn-select-attention first");
                     })
                     .wasInterrupted());
}

struct ToLinalgPass : ModulePass<impl::ToLinalgBase<ToLinalgPass>> {
  LogicalResult run(ModuleOp module) override {
    if (failed(verifyLocal(module)) || failed(verifyLibrariesChosen(module)))
      return failure();
    for (auto program : module.getOps<ModuleOp>())
      if (failed(ProgramLowering(program).run()))
        return failure();
    return success();
  }
};

} // namespace
} // namespace distopt

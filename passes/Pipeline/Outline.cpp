// `dist-outline` groups the ops of `main` by their phase and chunk, and moves
// each group into a function of its own, which is a task. Each transfer between
// stages is a task too. `main` is left with one `dist.task` for each, so the
// activations that are saved for the backward pass are simply the values that
// pass between tasks. With two stages:
//
//   y  = dist.task @forward0(w)
//   y1 = dist.task transfer @forward0.to1(y)
//   s  = dist.task @forward1(y1)
//   d  = dist.task @backward1(s)
//   d0 = dist.task transfer @backward1.to0(d)
//        dist.task @backward0(d0, y)

#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Expr.h"
#include "distopt/Support/Error.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Recompute/BackwardPass.h"
#include "passes/Verify/States.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_OUTLINE
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Names a task. Keys sort in an order in which the tasks can run.
struct TaskKey {
  Phase phase = Phase::Before;
  /// The chunk's number, which is negated in the backward pass.
  int64_t position = 0;
  /// If the key names the transfer of a task's results, the stage that receives
  /// them.
  std::optional<int64_t> target;

  auto operator<=>(const TaskKey &) const = default;

  int64_t chunk() const { return std::abs(position); }
  std::string name() const {
    if (!isRepeated(phase))
      return nameOf(phase).str();
    constexpr std::array kNames{"forward", "backward", "input_gradient",
                                "weight_gradient"};
    return concat(phase == Phase::Prepass
                      ? "prepass"
                      : kNames[static_cast<int>(phase) -
                               static_cast<int>(Phase::Forward)],
                  chunk(), target ? concat(".to", *target) : "");
  }
};

TaskKey taskOf(Operation *op) {
  PlaceAttr place = getPlace(op);
  Operation *source =
      op->getNumOperands() > 0 ? op->getOperand(0).getDefiningOp() : nullptr;
  if (isa<AccumulateOp>(op) && source)
    return taskOf(source);
  if (!place.isRepeated())
    return {place.getPhase()};
  if (isa<TransferOp>(op) && source) {
    TaskKey key = taskOf(source);
    key.target = place.getStages().front();
    return key;
  }
  return {place.getPhase(), place.getPhase() <= Phase::Forward
                                ? place.getChunk()
                                : -place.getChunk()};
}

/// Moves each `dist.accumulate` directly after its operand, and initialises the
/// accumulator to the reduction's identity before the micro-batches.
void startAccumulators(func::FuncOp function) {
  for (AccumulateOp op : llvm::to_vector(function.getOps<AccumulateOp>())) {
    if (Operation *source = op.getInput().getDefiningOp())
      op->moveAfter(source);
    InheritingBuilder builder(op);
    builder.setPlace(getPlace(op.getOperation()).withPhase(Phase::Before));
    Value start =
        nn::Expr::splat(builder, op.getType(),
                        nn::identityOf(getLayout(op.getInput()).reduction,
                                       op.getType().getElementType()));
    setLayouts(start.getDefiningOp(), getMesh(op), getLayout(op.getResult()));
    op.getSofarMutable().assign(start);
  }
}

class Outliner {
public:
  explicit Outliner(func::FuncOp main)
      : main(main), end(main.front().getTerminator()), builder(end),
        mesh(getMesh(main)) {}

  LogicalResult run() {
    for (Operation &op : main.front().without_terminator()) {
      tasks[keys[&op] = taskOf(&op)].push_back(&op);
      if (PlaceAttr place = getPlace(&op); place.isRepeated())
        stageOf[place.getChunk()] = place.getStages().front();
    }
    for (Operation &op : main.front().without_terminator())
      for (Value operand : op.getOperands())
        if (keys.lookup(operand.getDefiningOp()) > keys.at(&op))
          return op.emitError()
                 << describe(&op) << " uses a value from a later chunk";
    findLateResults();

    for (auto &[key, ops] : tasks)
      if (failed(outline(key, ops)))
        return failure();
    for (OpOperand &result : end->getOpOperands())
      result.set(inMain.lookupOrDefault(result.get()));
    for (auto &[key, ops] : llvm::reverse(tasks))
      for (Operation *op : llvm::reverse(ops))
        op->erase();
    return success();
  }

private:
  /// A task may write a result in place only if it runs once and overwrites no
  /// argument that later tasks read. All other results pass through the last
  /// task.
  void findLateResults() {
    DenseSet<Value> seen;
    for (OpOperand &result : end->getOpOperands()) {
      unsigned number = result.getOperandNumber();
      Operation *source = result.get().getDefiningOp();
      if (source && getPlace(source).isRepeated() &&
          !TensorAttrs(main, number).updates() &&
          seen.insert(result.get()).second)
        continue;
      lateResults.push_back(number);
      tasks.try_emplace({Phase::After});
    }
  }

  NamedAttrList describeValue(Value value, ArrayRef<int64_t> stages) {
    NamedAttrList attrs;
    attrs.set(kSharding, getRealSharding(value));
    attrs.set(kStages, builder.getDenseI64ArrayAttr(stages));
    return attrs;
  }

  PlaceAttr placeOf(const TaskKey &key) {
    std::set<int64_t> stages;
    if (!isRepeated(key.phase))
      for (int64_t stage = 0; stage < mesh.getValue().numStages(); ++stage)
        stages.insert(stage);
    else
      stages = {stageOf.at(key.chunk()),
                key.target.value_or(stageOf.at(key.chunk()))};
    return PlaceAttr::get(builder.getContext(), key.phase, key.chunk(),
                          llvm::to_vector(stages));
  }

  LogicalResult outline(const TaskKey &key, ArrayRef<Operation *> ops) {
    auto isInside = [&](Operation *op) {
      return keys.contains(op) && keys.at(op) == key;
    };
    SetVector<Value> inputs;
    auto use = [&](Value value) {
      if (!isInside(value.getDefiningOp()))
        inputs.insert(value);
    };
    SmallVector<Value> outputs;
    SmallVector<DictionaryAttr> inputAttrs, outputAttrs;
    for (Operation *op : ops) {
      llvm::for_each(op->getOperands(), use);
      for (Value result : op->getResults()) {
        if (key.phase == Phase::After ||
            llvm::all_of(result.getUsers(), isInside))
          continue;
        NamedAttrList attrs = describeValue(result, getPlace(op).getStages());
        if (auto sum = dyn_cast<AccumulateOp>(op))
          attrs.set(kUpdates,
                    builder.getI64IntegerAttr(
                        llvm::find(inputs, sum.getSofar()) - inputs.begin()));
        outputs.push_back(result);
        outputAttrs.push_back(attrs.getDictionary(builder.getContext()));
      }
    }
    for (unsigned number : key.phase == Phase::After ? ArrayRef(lateResults)
                                                     : ArrayRef<unsigned>()) {
      use(outputs.emplace_back(end->getOperand(number)));
      outputAttrs.push_back(
          describeValue(outputs.back(), TensorAttrs(main, number).stages())
              .getDictionary(builder.getContext()));
    }
    for (Value input : inputs)
      inputAttrs.push_back(describeValue(input, getPlace(input).getStages())
                               .getDictionary(builder.getContext()));

    if (SymbolTable::lookupNearestSymbolFrom(main,
                                             builder.getStringAttr(key.name())))
      return main.emitError("the name @")
             << key.name() << " is needed for a task";
    func::FuncOp function =
        buildFunction(key, ops, inputs.getArrayRef(), outputs);
    function.setAllArgAttrs(inputAttrs);
    function.setAllResultAttrs(outputAttrs);
    buildTask(key, function, inputs.getArrayRef(), outputs);
    return success();
  }

  func::FuncOp buildFunction(const TaskKey &key, ArrayRef<Operation *> ops,
                             ValueRange inputs, ValueRange outputs) {
    OpBuilder inside(main);
    auto function = func::FuncOp::create(
        inside, main.getLoc(), key.name(),
        inside.getFunctionType(inputs.getTypes(), outputs.getTypes()));
    function.setPrivate();
    inside.setInsertionPointToEnd(function.addEntryBlock());
    IRMapping mapping;
    mapping.map(inputs, function.getArguments());
    for (Operation *op : ops)
      inside.clone(*op, mapping);
    func::ReturnOp::create(inside, end->getLoc(),
                           llvm::map_to_vector(outputs, [&](Value output) {
                             return mapping.lookup(output);
                           }));
    return function;
  }

  void buildTask(const TaskKey &key, func::FuncOp function, ValueRange inputs,
                 ValueRange outputs) {
    auto task = TaskOp::create(
        builder, main.getLoc(), outputs.getTypes(), function.getName(),
        llvm::map_to_vector(
            inputs, [&](Value input) { return inMain.lookupOrDefault(input); }),
        key.target.has_value(), ArrayAttr(), DenseI64ArrayAttr());
    setPlace(task, placeOf(key));
    task->setDiscardableAttr(kSharding,
                             builder.getArrayAttr(llvm::map_to_vector(
                                 outputs, [](Value output) -> Attribute {
                                   return getRealSharding(output);
                                 })));
    if (key.phase != Phase::After)
      return inMain.map(outputs, task.getResults());
    for (auto [number, value] : llvm::zip(lateResults, task.getResults()))
      end->setOperand(number, value);
  }

  func::FuncOp main;
  Operation *end;
  OpBuilder builder;
  MeshAttr mesh;
  DenseMap<Operation *, TaskKey> keys;
  std::map<TaskKey, SmallVector<Operation *>> tasks;
  /// The stage of each chunk.
  DenseMap<int64_t, int64_t> stageOf;
  /// The numbers of the results that the last task gives.
  SmallVector<unsigned> lateResults;
  /// Maps the results of ops to the matching results of their tasks.
  IRMapping inMain;
};

struct OutlinePass : ModulePass<impl::OutlineBase<OutlinePass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function =
        requireBackwardPhases(module, State::Sharded);
    if (failed(function))
      return failure();
    for (Operation &op : function->front())
      if (op.hasAttr(kRecompute) && isIn(Phase::Forward, &op) &&
          llvm::any_of(op.getUsers(), isBackward)) {
        emitWarning(op.getLoc(), "this is marked to be recomputed, but is "
                                 "saved; run dist-recompute-marked first");
        break;
      }
    startAccumulators(*function);
    return Outliner(*function).run();
  }
};

} // namespace
} // namespace distopt

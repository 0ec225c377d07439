// `dist-prune` makes one program for each pipeline stage of each rank class. It
// copies only the arguments, ops and tasks that are on that stage, and turns
// each transfer into its two ends:
//
//   before:   y = sin(a); z = dist.transfer y; r = div(z, b)
//   stage 0:  y = sin(a); dist.send y to stage 1
//   stage 1:  z = dist.recv from stage 0; r = div(z, b)

#include "distopt/Program/Manifest.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_PRUNE
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Copies one stage's share of a program into a module of its own.
class StagePruner {
public:
  StagePruner(ModuleOp program, int64_t stage, ModuleOp into)
      : symbols(program), stage(stage),
        outside(OpBuilder::atBlockEnd(into.getBody())) {}

  LogicalResult copyFunction(func::FuncOp function) {
    IRMapping mapping;
    auto body = std::make_unique<Block>();
    SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
    for (BlockArgument argument : function.getArguments()) {
      if (!isHere(TensorAttrs(argument).stages()))
        continue;
      mapping.map(argument,
                  body->addArgument(argument.getType(), argument.getLoc()));
      argumentAttrs.push_back(function.getArgAttrDict(argument.getArgNumber()));
    }

    OpBuilder builder(outside.getContext());
    builder.setInsertionPointToEnd(body.get());
    int64_t messages = 0;
    for (Operation &op : function.front().without_terminator()) {
      auto transfer = dyn_cast<TransferOp>(op);
      if (failed(transfer ? copyTransfer(transfer, messages++, builder, mapping)
                          : copyOp(&op, builder, mapping)))
        return failure();
    }

    Operation *end = function.front().getTerminator();
    SmallVector<Value> results;
    for (auto [number, value] : llvm::enumerate(end->getOperands())) {
      TensorAttrs attrs(function, number);
      if (!isHere(attrs.stages()))
        continue;
      if (failed(requireHere(end, value, mapping)))
        return failure();
      results.push_back(mapping.lookup(value));
      NamedAttrList kept(function.getResultAttrs(number));
      if (std::optional<int64_t> old = attrs.updates()) {
        if (failed(requireHere(end, function.getArgument(*old), mapping)))
          return failure();
        auto argument =
            cast<BlockArgument>(mapping.lookup(function.getArgument(*old)));
        kept.set(kUpdates, builder.getI64IntegerAttr(argument.getArgNumber()));
      }
      resultAttrs.push_back(kept.getDictionary(builder.getContext()));
    }
    func::ReturnOp::create(builder, end->getLoc(), results);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*body)))
      if (isOpTriviallyDead(&op))
        op.erase();

    auto copy = func::FuncOp::create(
        outside, function.getLoc(), function.getName(),
        builder.getFunctionType(body->getArgumentTypes(),
                                ValueRange(results).getTypes()));
    copy.setVisibility(function.getVisibility());
    copy.getBody().push_back(body.release());
    copy.setAllArgAttrs(argumentAttrs);
    copy.setAllResultAttrs(resultAttrs);
    return success();
  }

private:
  bool isHere(ArrayRef<int64_t> stages) const {
    return llvm::is_contained(stages, stage);
  }

  LogicalResult requireHere(Operation *user, ValueRange values,
                            const IRMapping &mapping) const {
    for (Value value : values)
      if (!mapping.lookupOrNull(value))
        return user->emitError("this runs on stage ")
               << stage << ", but uses a value that is not on that stage";
    return success();
  }

  LogicalResult copyOp(Operation *op, OpBuilder &builder, IRMapping &mapping) {
    // A function that is pruned already has no places.
    PlaceAttr place = getPlace(op);
    if (place && !isHere(place.getStages()))
      return success();
    if (auto task = dyn_cast<TaskOp>(op))
      return copyTask(task, builder, mapping);
    if (failed(requireHere(op, op->getOperands(), mapping)))
      return failure();
    builder.clone(*op, mapping)->removeDiscardableAttr(kPlace);
    return success();
  }

  LogicalResult copyTransfer(TransferOp op, int64_t message, OpBuilder &builder,
                             IRMapping &mapping) const {
    Value own = mapping.lookupOrNull(op.getInput());
    if (std::cmp_equal(op.getSource(), stage)) {
      if (failed(requireHere(op, op.getInput(), mapping)))
        return failure();
      for (int64_t target : op.getTargets())
        SendOp::create(builder, op.getLoc(), own, target, message);
    }
    if (isHere(op.getTargets()))
      own = RecvOp::create(builder, op.getLoc(), op.getType(), op.getSource(),
                           message);
    mapping.map(op.getResult(), own);
    return success();
  }

  LogicalResult copyTask(TaskOp task, OpBuilder &builder, IRMapping &mapping) {
    for (FlatSymbolRefAttr name : task.getFunctions())
      if (failed(copyFunction(symbols.lookup<func::FuncOp>(name.getAttr()))))
        return failure();
    auto callee = symbols.lookup<func::FuncOp>(task.getCallee());
    SmallVector<Value> inputs, outputs;
    for (auto [input, argument] :
         llvm::zip(task.getInputs(), callee.getArguments()))
      if (isHere(TensorAttrs(argument).stages()))
        inputs.push_back(input);
    if (failed(requireHere(task, inputs, mapping)))
      return failure();
    for (Value &input : inputs)
      input = mapping.lookup(input);
    for (OpResult output : task.getResults())
      if (isHere(TensorAttrs(callee, output.getResultNumber()).stages()))
        outputs.push_back(output);
    auto copy =
        TaskOp::create(builder, task.getLoc(), ValueRange(outputs).getTypes(),
                       inputs, task->getAttrs());
    mapping.map(outputs, copy.getResults());
    return success();
  }

  SymbolTable symbols;
  int64_t stage;
  OpBuilder outside;
};

struct PrunePass : ModulePass<impl::PruneBase<PrunePass>> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<ModuleOp>> programs =
        requirePrograms(module, /*pruned=*/false);
    if (failed(programs))
      return failure();
    const Mesh &mesh = getMesh(programs->front()).getValue();
    if (rank < -1 || rank >= mesh.numRanks())
      return module.emitError() << "there is no rank " << rank.getValue()
                                << ": the mesh has " << mesh.numRanks();
    for (ModuleOp program : *programs) {
      FailureOr<func::FuncOp> main = requireOutlinedEntry(program);
      if (failed(main))
        return failure();
      for (auto schedule : program.getOps<ScheduleOp>()) {
        std::vector<Interval> ranks = *getRanks(program);
        int64_t stage = schedule.getStage();
        if (std::optional<Axis> stages = mesh.find(AxisKind::Stages))
          ranks[stages->index] = {stage, 1};
        if (rank != -1 && !Program{ranks}.runsAt(mesh.coordinatesOf(rank)))
          continue;
        OpBuilder builder(program);
        auto pruned = ModuleOp::create(builder, program.getLoc());
        setRanks(pruned, ranks);
        if (failed(StagePruner(program, stage, pruned).copyFunction(*main)))
          return failure();
        pruned.push_back(schedule.clone());
      }
      program.erase();
    }
    return success();
  }
};

} // namespace
} // namespace distopt

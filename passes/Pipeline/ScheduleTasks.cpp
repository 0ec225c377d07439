#include "../Entry.h"
#include "distopt/Schedule/Timeline.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_SCHEDULETASKS
#include "distopt/Passes/Passes.h.inc"

namespace {

std::vector<Task> describeTasks(ArrayRef<TaskOp> ops) {
  std::vector<Task> tasks;
  for (TaskOp op : ops) {
    PlaceAttr place = getPlace(op.getOperation());
    Task &task = tasks.emplace_back();
    task.kind = *parseActionKind(nameOf(place.getPhase()));
    task.chunk = place.getChunk();
    for (auto [number, other] : llvm::enumerate(ops))
      if (llvm::any_of(op.getInputs(), [&](Value input) {
            return input.getDefiningOp<TaskOp>() == other;
          }))
        task.inputs.push_back(number);
    for (int64_t stage : place.getStages())
      if (op.getTransfer() && stage != task.chunk && !task.inputs.empty())
        task.target = stage;
  }
  return tasks;
}

LogicalResult schedule(ModuleOp module, func::FuncOp main) {
  auto name = module->getAttrOfType<StringAttr>(kSchedule);
  std::optional<ScheduleKind> kind =
      name ? parseScheduleKind(name.getValue()) : ScheduleKind::OneFOneB;
  if (!kind)
    return module.emitError() << name << " is not a schedule";

  auto ops = llvm::filter_to_vector(main.getOps<TaskOp>(), [](TaskOp op) {
    return getPlace(op.getOperation()).isRepeated();
  });
  std::vector<Task> tasks = describeTasks(ops);
  bool training = llvm::any_of(tasks, [](const Task &task) {
    return task.kind != Action::Kind::Forward;
  });
  const Mesh &mesh = getMesh(module).getValue();
  auto runs = orderTasks(
      makeSchedule(*kind, mesh.numStages(), mesh.numMicroBatches(), training),
      tasks);
  if (!runs)
    return module.emitError("the schedule cannot run these tasks: some would "
                            "wait for one another");

  for (auto old : llvm::make_early_inc_range(module.getOps<ScheduleOp>()))
    old.erase();
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  for (auto [stage, list] : llvm::enumerate(*runs)) {
    SmallVector<Attribute> names;
    SmallVector<int64_t> microBatches;
    for (TaskRun run : list) {
      names.push_back(ops[run.task].getCalleeAttr());
      microBatches.push_back(run.microBatch);
    }
    ScheduleOp::create(builder, main.getLoc(), stage,
                       builder.getArrayAttr(names), microBatches);
  }
  return success();
}

struct SchedulePass : impl::ScheduleTasksBase<SchedulePass> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> main = getOutlinedEntry(getOperation());
    if (failed(main) || failed(schedule(getOperation(), *main)))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt

#include "../Bodies.h"
#include "../Entry.h"
#include "../StandIns.h"
#include "PlanSteps.h"
#include "distopt/NN/Signature.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_APPLYPLAN
#include "distopt/Passes/Passes.h.inc"

std::string_view moduleOf(Operation *op) {
  auto path =
      dyn_cast_if_present<StringAttr>(op->getDiscardableAttr(nn::kModule));
  return path ? path.getValue() : "";
}

std::set<std::string> moduleNames(func::FuncOp function) {
  std::set<std::string> names;
  auto add = [&](std::string_view path) {
    while (!path.empty() && names.emplace(path).second)
      path = parentOf(path);
  };
  for (Operation &op : function.front())
    add(moduleOf(&op));
  for (BlockArgument argument : function.getArguments())
    for (const std::string &name : TensorAttrs(argument).names())
      add(parentOf(name));
  return names;
}

namespace {

/// Gives a name to whatever has none, since tensor files go by names.
void nameTensors(func::FuncOp function) {
  nn::SignatureEditor editor(function);
  Builder builder(function);
  for (auto [number, attrs] : llvm::enumerate(editor.arguments))
    if (!attrs.get(kName))
      attrs.set(kName, builder.getStringAttr("arg" + Twine(number)));
  for (auto [number, result] : llvm::enumerate(editor.results))
    if (!result.attrs.get(kName) && !result.attrs.get(kUpdates))
      result.attrs.set(kName, builder.getStringAttr("result" + Twine(number)));
}

/// The inputs whose dim 0 is the batch. Beside those, one with a single row,
/// such as the positions, is shared by all rows.
SmallVector<BlockArgument> batchInputs(func::FuncOp function) {
  auto inputs = llvm::filter_to_vector(
      function.getArguments(), [](BlockArgument argument) {
        return TensorAttrs(argument).role() == Role::Input &&
               !shapeOf(argument).empty();
      });
  auto isSingleRow = [](Value input) { return shapeOf(input)[0] == 1; };
  if (!llvm::all_of(inputs, isSingleRow))
    llvm::erase_if(inputs, isSingleRow);
  return inputs;
}

void countMicroBatches(Plan &plan, ArrayRef<BlockArgument> batch) {
  int64_t replicas = sizeOf(plan.dataAxes());
  if (batch.empty()) {
    if (replicas > 1 || plan.microBatches > 1 || plan.microBatchSize)
      throw errorIn(plan.source, "the plan splits the batch, but the model has "
                                 "no input with a dim to split");
    return;
  }
  int64_t rows = shapeOf(batch.front())[0];
  if (std::optional<int64_t> size = std::exchange(plan.microBatchSize, {}))
    plan.microBatches =
        std::max<int64_t>(ceilDiv(ceilDiv(rows, replicas), *size), 1);
  if (plan.microBatches > std::max<int64_t>(rows, 1))
    throw errorIn(plan.source, "micro_batches is ", plan.microBatches,
                  ", but the batch has only ", rows, " rows");
}

/// An input is stored cut over the data axes. Each micro-batch takes its part.
void cutBatch(const Plan &plan, func::FuncOp function,
              ArrayRef<BlockArgument> batch) {
  MeshAttr mesh = getMesh(function);
  Axes time = mesh.getValue().timeAxes();
  auto builder = OpBuilder::atBlockBegin(&function.front());
  for (BlockArgument input : batch) {
    Sharding sharding = Sharding::uncut(shapeOf(input).size(), /*open=*/false);
    sharding.dims[0].factors[0].axes = plan.dataAxes();
    if (ShardingAttr given = getSharding(input))
      sharding = given.getValue();
    function.setArgAttr(input.getArgNumber(), kSharding,
                        ShardingAttr::get(mesh, sharding));
    if (time.empty() ||
        overlaps(sharding.layout(shapeOf(input)).usedAxes(), time))
      continue;
    sharding.dims[0].factors[0].axes.push_back(time.front());
    auto piece = ConstraintOp::create(builder, input.getLoc(), input,
                                      ShardingAttr::get(mesh, sharding));
    input.replaceAllUsesExcept(piece, piece);
  }
}

void replicateOtherArguments(func::FuncOp function) {
  nn::SignatureEditor editor(function);
  for (auto [argument, attrs] :
       llvm::zip(function.getArguments(), editor.arguments))
    if (!attrs.get(kSharding))
      attrs.set(kSharding,
                ShardingAttr::get(getMesh(function),
                                  Layout::replicated(shapeOf(argument))));
}

void apply(Plan plan, ModuleOp module, func::FuncOp function) {
  SmallVector<BlockArgument> batch = batchInputs(function);
  countMicroBatches(plan, batch);
  const Mesh &annotated = getMesh(module).getValue();
  if (!annotated.axes.empty() && annotated != plan.mesh())
    throw errorIn(plan.source, "the program is annotated for another mesh; "
                               "leave out the plan, or make the two agree");
  if (std::optional<std::string> why = plan.mesh().whyInvalid())
    throw errorIn(plan.source, *why);

  Builder builder(module);
  module->setAttr(kMesh, MeshAttr::get(module.getContext(), plan.mesh()));
  module->setAttr(kPlan, builder.getStringAttr(plan.toJson()));
  module->setAttr(kSeed, builder.getI64IntegerAttr(plan.training.seed));
  module->setAttr(kSchedule, builder.getStringAttr(toString(plan.schedule)));
  if (plan.training.optimizer)
    module->setAttr(nn::kOptimizer,
                    builder.getStringAttr(plan.training.optimizer->toJson()));
  // Split points come first, so that none parts a weight's constraint from its
  // op.
  insertSplitPoints(plan, function);
  applyStyles(plan, function);
  cutBatch(plan, function, batch);
  replicateOtherArguments(function);
}

struct ApplyPlanPass : impl::ApplyPlanBase<ApplyPlanPass> {
  using ApplyPlanBase::ApplyPlanBase;
  explicit ApplyPlanPass(Plan given) : plan(std::move(given)) {}

  LogicalResult run(ModuleOp module) {
    FailureOr<func::FuncOp> function = getEntry(module, State::Valid);
    if (failed(function) || failed(diagnoseErrors(module, [&] {
          nameTensors(*function);
          if (!planFile.empty())
            plan = Plan::parse(readFile(planFile.getValue()), planFile);
          if (plan)
            apply(*plan, module, *function);
        })))
      return failure();

    // From here on a module's path serves only to explain errors.
    for (Operation *op : opsIn(*function))
      if (auto path = dyn_cast_if_present<StringAttr>(
              op->removeDiscardableAttr(nn::kModule)))
        op->setLoc(NameLoc::get(path, op->getLoc()));
    return success();
  }

  void runOnOperation() override {
    if (failed(runForAnySize(getOperation(),
                             [&](ModuleOp module) { return run(module); })))
      signalPassFailure();
  }

  std::optional<Plan> plan;
};

} // namespace

std::unique_ptr<Pass> createApplyPlan(const Plan &plan) {
  return std::make_unique<ApplyPlanPass>(plan);
}

} // namespace distopt

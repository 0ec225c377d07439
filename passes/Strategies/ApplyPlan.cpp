// `dist-apply-plan` turns a plan into annotations on the single-device program.
// It records the mesh and the settings on the module, and then runs each
// strategy of Strategies.h. No strategy inserts a collective: collectives
// follow later from the shardings.
//
// For example, with dp = 2, mp = 2, two micro-batches and a colwise layer:
//
//   x: [rows{dp}, in]      w: [out{mp}, in]
//   x1 = dist.constraint x to [{dp, mb}, {}]
//   w1 = dist.constraint w to [{mp}, {}] pinned
//   y  = matmul(x1, w1)

#include "Strategies.h"
#include "distopt/NN/Signature.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Files.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_APPLYPLAN
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Names the arguments and results that have no name, since tensor files are
/// keyed by name.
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

LogicalResult setMesh(const Plan &plan, ModuleOp module,
                      func::FuncOp function) {
  const Mesh &annotated = getMesh(module).getValue();
  if (!annotated.axes.empty() && annotated != plan.mesh())
    return emitPlanError(plan, function,
                         "the program is annotated for another mesh; "
                         "leave out the plan, or make the two agree",
                         plan.microBatches > 1
                             ? concat("\nnote: the plan's last axis is mb = ",
                                      plan.microBatches, " time")
                             : "");
  if (std::optional<std::string> why = plan.mesh().whyInvalid())
    return emitPlanError(plan, function, *why);
  module->setAttr(kMesh, MeshAttr::get(module.getContext(), plan.mesh()));
  return success();
}

void recordSettings(const Plan &plan, ModuleOp module) {
  Builder builder(module);
  auto setType = [&](StringRef name, DType type) {
    if (type != DType::F32)
      module->setAttr(name, TypeAttr::get(type == DType::F16
                                              ? builder.getF16Type()
                                              : builder.getBF16Type()));
  };
  auto setNumber = [&](StringRef name, std::optional<double> number) {
    if (number)
      module->setAttr(name, builder.getF64FloatAttr(*number));
  };
  const Plan::Training &training = plan.training;
  module->setAttr(kPlan, PlanAttr::get(module.getContext(), plan.toJson()));
  module->setAttr(kSeed, builder.getI64IntegerAttr(training.seed));
  module->setAttr(kSchedule,
                  ScheduleAttr::get(module.getContext(), plan.schedule));
  if (plan.partialSends)
    module->setAttr(kSendOver, builder.getStringAttr("mp"));
  if (!plan.overlap)
    module->setAttr(kNoOverlap, builder.getUnitAttr());
  if (plan.generatedAttention)
    module->setAttr(nn::kGeneratedAttention, builder.getUnitAttr());
  if (plan.strict)
    module->setAttr(kStrict, builder.getUnitAttr());
  if (plan.bucketBytes)
    module->setAttr(kBucketBytes, builder.getI64IntegerAttr(*plan.bucketBytes));
  if (plan.capacityFactor != Plan::kCapacityFactor)
    setNumber(kCapacityFactor, plan.capacityFactor);
  setType(nn::kPrecision, training.precision);
  if (!training.optimizer)
    return;
  module->setAttr(nn::kOptimizer, nn::OptimizerAttr::get(module.getContext(),
                                                         *training.optimizer));
  setType(nn::kReductionType, training.reductionType);
  setNumber(nn::kLossScale, training.lossScale);
  setNumber(nn::kClipNorm, training.clipNorm);
  if (plan.zero.offload)
    module->setAttr(nn::kOffload, builder.getUnitAttr());
}

LogicalResult apply(Plan plan, ModuleOp module, func::FuncOp function,
                    std::vector<SideInput> sideInputs) {
  if (plan.open)
    return emitPlanError(
        plan, function,
        "auto needs a search, which this pass does not do; "
        "use --dist-pipeline, or the plan that dist-estimate writes");
  if (failed(countMicroBatches(plan, function)) ||
      failed(setMesh(plan, module, function)))
    return failure();
  Model model(plan, function);
  model.sideInputs = std::move(sideInputs);
  if (plan.lacksStyles()) {
    plan.weightStyles = inferStyles(model);
    for (const WeightStyle &style : plan.weightStyles)
      remarkDone(function, "dist-apply-plan") << remark::add(
          "inferred that {0} is {1}", style.pattern, style.name());
  }
  if (plan.lacksStyles())
    return model.error(
        "mp_config.parallelize_plan must say which layers to split, since "
        "mesh.mp is ",
        plan.degree("mp"),
        " and the model has no linear layer with as many features");
  if (plan.experts.empty() && plan.degree("ep") > 1)
    plan.experts = inferExperts(model);
  recordSettings(plan, module);

  // Split points are inserted first, so that no split point separates a
  // constraint from its op.
  if (failed(insertSplitPoints(model)) || failed(markRecomputed(model)))
    return failure();
  repeatKeyHeadsForStyles(model);
  FailureOr<std::vector<ParallelLayer>> layers = applyStyles(model);
  if (failed(layers) || failed(shardExperts(model)) ||
      failed(shardSequence(model, *layers)) || failed(shardContext(model)) ||
      failed(applyZero(model)) || failed(shardBatch(model)))
    return failure();
  for (BlockArgument argument : function.getArguments())
    if (!model.givenLayout(argument))
      model.annotate(argument, kSharding, model.storedLayout(argument));
  return success();
}

struct ApplyPlanPass : ModulePass<impl::ApplyPlanBase<ApplyPlanPass>> {
  using ModulePass::ModulePass;
  explicit ApplyPlanPass(Plan given) : plan(std::move(given)) {}
  explicit ApplyPlanPass(PlanFinder finder) : findPlan(std::move(finder)) {}

  LogicalResult prepare(ModuleOp module) override {
    if (findPlan)
      plan = findPlan(module);
    else if (!planFile.empty())
      plan = Plan::read(planFile);
    return success();
  }

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    // After this pass, a module's path serves only to explain errors and
    // collectives.
    for (Operation *op : opsIn(*function))
      if (auto path = op->getAttrOfType<StringAttr>(nn::kModule))
        op->setLoc(NameLoc::get(path, op->getLoc()));
    for (BlockArgument argument : function->getArguments())
      if (std::string name = TensorAttrs(argument).name();
          !parentOf(name).empty())
        argument.setLoc(NameLoc::get(
            StringAttr::get(&getContext(), parentOf(name)), argument.getLoc()));
    nameTensors(*function);
    std::vector<SideInput> sideInputs = markSharedInputs(*function);
    if (plan && failed(preferEvenShards(*plan, *function)))
      return failure();
    if (plan && failed(runInSizeScope(module, [&] {
          return apply(*plan, module, *function, std::move(sideInputs));
        })))
      return failure();
    for (Operation *op : opsIn(*function))
      op->removeDiscardableAttr(nn::kModule);
    return plan ? verify(*function) : success();
  }

  std::optional<Plan> plan;
  PlanFinder findPlan;
};

} // namespace

std::unique_ptr<Pass> createFindAndApplyPlan(PlanFinder finder) {
  return std::make_unique<ApplyPlanPass>(std::move(finder));
}

std::unique_ptr<Pass> createApplyPlan(const Plan &plan) {
  return std::make_unique<ApplyPlanPass>(plan);
}

} // namespace distopt

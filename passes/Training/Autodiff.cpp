// Reverse-mode differentiation of the first result, which is the loss. Counted
// loops are unrolled, and composites without a gradient are decomposed. The ops
// are then visited in reverse, and each builds its operands' gradients.
//
// A gradient op is in phase I (dgrad) if its value depends on an input, and in
// phase W (wgrad) otherwise, so that a zero bubble schedule can run the two
// apart:
//
//   h = matmul(x, a)       dh = matmul(dy, b)    phase I
//   y = matmul(h, b)       db = matmul(h, dy)    phase W
//                          da = matmul(x, dh)    phase W
//
// The body of an `nn.custom_gradient` is copied in place of its values' own
// gradients. Each trained parameter's gradient becomes a further result of the
// function.

#include "Decompose.h"
#include "Gradients.h"
#include "LossScale.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Locality.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/Provenance.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_AUTODIFF
#include "distopt/Passes/Passes.h.inc"

namespace {

class Differentiator {
public:
  explicit Differentiator(func::FuncOp function)
      : function(function), end(function.front().getTerminator()),
        provenance(function), locality(function), builder(end) {}

  LogicalResult run() {
    auto forward = llvm::to_vector(
        llvm::make_pointer_range(function.front().without_terminator()));
    Value loss = end->getOperand(0);
    builder.setPlace(placeOfGradient(loss));
    scale = getLossScale(function);
    gradients[loss] = scale ? nn::Expr(builder, scale)
                                  .convert(getElementTypeOrSelf(loss))
                                  .broadcast(shapeOf(loss))
                            : nn::Expr::splat(builder, loss.getType(), 1);
    for (Operation *op : llvm::reverse(forward))
      if (failed(differentiate(op)))
        return failure();

    nn::SignatureEditor editor(function);
    size_t numResults = editor.results.size();
    for (BlockArgument argument : function.getArguments())
      if (Value gradient = gradientOf(argument)) {
        TensorAttrs parameter(argument);
        editor.addResult(gradient, gradientName(parameter.name()));
        editor.results.back().attrs.set(kGradientOf,
                                        parameter.get<StringAttr>(kName));
      }
    if (editor.results.size() == numResults)
      return function.emitError(
          "the first result depends on no argument with "
          "dist.role = \"parameter\", so there is nothing to train");
    return success();
  }

private:
  bool isActive(Value value) const {
    return isa<FloatType>(getElementTypeOrSelf(value)) &&
           provenance.dependsOn(value, Role::Parameter);
  }

  /// Returns the argument's gradient, or null if the argument is not trained. A
  /// gradient of zeros belongs to no chunk, so it is made after the
  /// micro-batches, on the stages that update the parameter.
  Value gradientOf(BlockArgument argument) {
    if (!isActive(argument))
      return {};
    if (gradients.contains(argument) ||
        !TensorAttrs(argument).get<UnitAttr>(kAlwaysUpdated))
      return gradients.lookup(argument);
    InheritingBuilder late(end);
    late.setPlace(phaseOnly(late.getContext(), Phase::After));
    return nn::Expr::splat(late, argument.getType(), 0);
  }

  PlaceAttr placeOfGradient(Value value) const {
    return phaseOnly(value.getContext(),
                     provenance.dependsOn(value, Role::Input)
                         ? Phase::InputGradient
                         : Phase::WeightGradient);
  }

  LogicalResult differentiate(Operation *op) {
    builder.setLoc(op->getLoc());
    builder.inherit(nn::kFullPrecision, op);
    if (isa<SplitPointOp>(op)) {
      builder.setPlace({});
      SplitPointOp::create(builder, /*backward=*/true);
      return success();
    }
    if (auto custom = dyn_cast<nn::CustomGradientOp>(op)) {
      inlineBackward(custom);
      return success();
    }
    if (llvm::none_of(op->getResults(),
                      [&](Value result) { return gradients.contains(result); }))
      return success();
    auto active = llvm::filter_to_vector(
        llvm::seq(op->getNumOperands()),
        [&](unsigned operand) { return isActive(op->getOperand(operand)); });
    if (active.empty())
      return success();
    if (auto joint = dyn_cast<JointGradientOpInterface>(op))
      return differentiateJointly(joint, active);
    auto differentiable = dyn_cast<DifferentiableOpInterface>(op);
    if (!differentiable)
      return op->emitError() << describe(op) << " has no gradient, but the "
                             << "loss depends on a parameter through it";
    for (unsigned operand : active) {
      builder.setPlace(placeOfGradient(op->getOperand(operand)));
      if (failed(differentiable.verifyDifferentiable(operand)))
        return failure();
      addPart(op->getOpOperand(operand),
              differentiable.buildGradient(builder, operand,
                                           gradients.lookup(op->getResult(0))));
    }
    return success();
  }

  /// The shared work runs in the earliest phase that needs any of it.
  LogicalResult differentiateJointly(JointGradientOpInterface op,
                                     ArrayRef<unsigned> active) {
    auto placeOf = [&](unsigned operand) {
      return placeOfGradient(op->getOperand(operand));
    };
    builder.setPlace(
        placeOf(std::ranges::min(active, {}, [&](unsigned operand) {
          return placeOf(operand).getPhase();
        })));
    FailureOr<SmallVector<Value>> parts = op.buildGradients(
        builder, active,
        llvm::map_to_vector(op->getResults(), [&](Value result) {
          return gradients.lookup(result);
        }));
    if (failed(parts))
      return failure();
    for (auto [operand, part] : llvm::zip(active, *parts)) {
      builder.setPlace(placeOf(operand));
      addPart(op->getOpOperand(operand), part);
    }
    return success();
  }

  /// Returns the values of the body that the active inputs' gradients need,
  /// each with the earliest phase that needs it.
  DenseMap<Value, Phase> phasesInBackward(nn::CustomGradientOp op) const {
    DenseMap<Value, Phase> phases;
    auto need = [&](Value value, Phase phase) {
      Phase &earliest = phases.try_emplace(value, phase).first->second;
      earliest = std::min(earliest, phase);
    };
    Block &body = *op.getBody();
    for (auto [input, part] :
         llvm::zip(op.getInputs(), body.back().getOperands()))
      if (isActive(input))
        need(part, placeOfGradient(input).getPhase());
    for (Operation &inner : llvm::reverse(body.without_terminator()))
      for (Value result : inner.getResults())
        for (Value operand : inner.getOperands())
          if (phases.contains(result))
            need(operand, phases.at(result));
    return phases;
  }

  /// Copies a model's own backward pass. That may clip or add, and so must not
  /// see the loss scale. Its matmuls then stay in f32, or they would underflow.
  void inlineBackward(nn::CustomGradientOp op) {
    Block &body = *op.getBody();
    DenseMap<Value, Phase> phases = phasesInBackward(op);
    auto enterPhaseOf = [&](ValueRange values) {
      std::optional<Phase> earliest;
      for (Value value : values)
        if (phases.contains(value))
          earliest =
              std::min(phases.at(value), earliest.value_or(Phase::After));
      if (earliest)
        builder.setPlace(phaseOnly(op.getContext(), *earliest));
      return earliest.has_value();
    };
    IRMapping copies;
    copies.map(body.getArguments().drop_front(op.getNumResults()),
               op.getSaved());
    for (auto [result, argument] :
         llvm::zip(op.getResults(), body.getArguments())) {
      if (!enterPhaseOf(argument))
        continue;
      Value gradient = gradients.lookup(result);
      if (!gradient)
        gradient = nn::Expr::splat(builder, result.getType(), 0);
      else if (scale)
        gradient = scaled({builder, gradient}, 1 / nn::Expr(builder, scale));
      copies.map(argument, gradient);
    }
    for (Operation &inner : body.without_terminator()) {
      if (!enterPhaseOf(inner.getResults()))
        continue;
      Operation *copy = builder.clone(inner, copies);
      copy->removeDiscardableAttr(kRecompute);
      if (scale)
        copy->setDiscardableAttr(nn::kFullPrecision, builder.getUnitAttr());
    }
    for (auto [input, yielded] :
         llvm::zip(op->getOpOperands().drop_front(op.getNumResults()),
                   body.back().getOperands())) {
      if (!isActive(input.get()))
        continue;
      builder.setPlace(placeOfGradient(input.get()));
      nn::Expr part(builder, copies.lookup(yielded));
      addPart(input, scale ? scaled(part, scale) : part);
    }
  }

  /// Adds what one use contributes to a value's gradient, unless that is null.
  void addPart(OpOperand &use, Value part) {
    if (!part)
      return;
    Operation *op = use.getOwner();
    Value input = use.get();

    // If a local region uses a replicated value, each rank gets a partial sum
    // of that value's gradient.
    if (Axes users = subtract(locality.of(op), locality.of(input));
        !users.empty() && !isa<ToLocalOp>(op))
      part = buildSumOverRanks(builder, getMesh(op), part, users);
    Value &sum = gradients[input];
    sum = sum ? nn::AddOp::create(builder, sum, part) : part;
  }

  func::FuncOp function;
  Operation *end;
  Provenance provenance;
  Locality locality;
  InheritingBuilder builder;
  /// The loss scale, or null.
  Value scale;
  DenseMap<Value, Value> gradients;
};

/// Returns the loop's results, as copies of its body compute them.
SmallVector<Value> unroll(ControlOpInterface loop) {
  Block &body = loop->getRegion(0).front();
  SmallVector<Value> inputs(loop->getOperands());
  OpBuilder builder(loop);
  for (int64_t run = 0; run < loop.getRuns()->value(); ++run) {
    IRMapping mapping;
    mapping.map(body.getArguments(), inputs);
    for (Operation &op : body.without_terminator())
      builder.clone(op, mapping);
    for (auto [input, next] :
         llvm::zip(inputs, body.getTerminator()->getOperands()))
      input = mapping.lookup(next);
  }
  inputs.truncate(loop->getNumResults());
  return inputs;
}

/// Refuses random ops in loops and branches, since an unrolled body would draw
/// the same numbers in each iteration. Decomposing a copy of the module finds
/// such ops.
LogicalResult refuseRandomBodies(func::FuncOp function) {
  if (function.getOps<ControlOpInterface>().empty())
    return success();
  OwningOpRef<ModuleOp> trial = function->getParentOfType<ModuleOp>().clone();
  return decomposeComposites(*findMain(*trial),
                             [](Operation *) { return false; });
}

/// Unrolls the counted loops that depend on a parameter, so that they are
/// differentiated as straight-line code.
LogicalResult unrollTrainedLoops(func::FuncOp function) {
  constexpr int64_t kMaxOps = 1'000'000;
  int64_t room = kMaxOps;
  while (true) {
    Provenance provenance(function);
    auto loops = llvm::filter_to_vector(
        function.getOps<ControlOpInterface>(), [&](ControlOpInterface op) {
          return op.getRuns() && op->getNumResults() > 0 &&
                 provenance.dependsOn(op->getResult(0), Role::Parameter);
        });
    if (loops.empty())
      return success();
    for (ControlOpInterface loop : loops) {
      room -= std::min(loop.getRuns()->value(), kMaxOps + 1) *
              std::ssize(opsIn(loop));
      if (room < 0)
        return loop.emitOpError("is unrolled to be differentiated, which is "
                                "past the limit of ")
               << kMaxOps << " ops";
      loop->replaceAllUsesWith(unroll(loop));
      loop.erase();
    }
  }
}

LogicalResult checkTrainable(func::FuncOp function) {
  auto loss = function.getNumResults() > 0
                  ? cast<RankedTensorType>(function.getResultTypes()[0])
                  : RankedTensorType();
  if (!loss || numElementsOf(loss) != 1 ||
      !isa<FloatType>(loss.getElementType()))
    return function.emitError("to be trained, the program's first result must "
                              "be its loss: a tensor of one float");
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument);
        attrs.role() == Role::Parameter && attrs.name().empty())
      return emitError(argument.getLoc(),
                       "this parameter has no name; run dist-apply-plan first");
  return success();
}

struct AutodiffPass : ModulePass<impl::AutodiffBase<AutodiffPass>> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    if (onlyWithOptimizer && !module->hasAttr(nn::kOptimizer))
      return success();
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    return failure(
        failed(checkTrainable(*function)) ||
        failed(refuseRandomBodies(*function)) ||
        failed(unrollTrainedLoops(*function)) ||
        failed(decomposeComposites(
            *function,
            llvm::IsaPred<DifferentiableOpInterface, nn::CustomGradientOp>)) ||
        failed(Differentiator(*function).run()) ||
        failed(decomposeComposites(
            *function, std::not_fn(llvm::IsaPred<nn::CustomGradientOp>))));
  }
};

} // namespace
} // namespace distopt

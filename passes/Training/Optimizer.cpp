// `nn-optimizer` turns the gradients that `nn-autodiff` returns into updates by
// SGD, Adam or AdamW, with PyTorch's formulas. Settings such as the learning
// rate and state such as the moments become arguments. Each new value is a
// result that updates its argument. For SGD with momentum, in outline:
//
//   before:  main(w, x) -> (loss, dw)
//   after:   main(w, x, lr, momentum, buffer) -> (loss, buffer', w')
//            buffer' = momentum * buffer + dw
//            w'      = w - lr * buffer'
//
// Loss scaling and gradient clipping come between the gradients and the
// updates. All of these ops run after the micro-batches. They are written on
// global tensors, and ZeRO is only a matter of the state's sharding.

#include "FullPrecision.h"
#include "Gradients.h"
#include "LateWrites.h"
#include "LossScale.h"
#include "UpdateCounts.h"
#include "Writes.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"
#include "distopt/Plan/OptimizerGroups.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

#include <ranges>

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_OPTIMIZER
#include "distopt/Passes/Passes.h.inc"

namespace {

using Algorithm = OptimizerConfig::Type;

/// What the updates of all groups have in common.
struct UpdateContext {
  /// Null if the optimizer has no moments.
  const UpdateCounts *counts = nullptr;
  /// Whether this step's update takes place. Null if the update always does.
  Value applies;
  /// Whether a 16-bit parameter has an f32 master weight and f32 state.
  bool hasMasters = false;
  /// The attribute that offloads a tensor, or null if the state stays on the
  /// device.
  Attribute offload;
};

/// Builds the updates of one group's parameters. Scalars are worked out in
/// f64, as PyTorch does, and once for the whole group. Factors that depend on a
/// parameter's count of updates are vectors, of which each update reads its own
/// element.
class GroupUpdater {
public:
  GroupUpdater(const OptimizerConfig &config, size_t number,
               ArrayRef<BlockArgument> members, const UpdateContext &context,
               ImplicitLocOpBuilder &builder, nn::SignatureEditor &editor)
      : type(config.type), group(config.groups[number]), context(context),
        builder(builder), editor(editor) {
    auto setting = [&](const char *key, double value) {
      BlockArgument argument =
          editor.addArgument(RankedTensorType::get({}, builder.getF64Type()),
                             settingName(number, key), Role::Setting);
      editor.arguments.back().set(
          kInit, builder.getDictionaryAttr(builder.getNamedAttr(
                     "mean", builder.getF64FloatAttr(value))));
      return Expr(builder, argument);
    };
    Expr lr = setting("lr", group.lr);
    Expr decay = setting("weight_decay", group.weightDecay);
    weightDecay = type == Algorithm::AdamW ? 1 - lr * decay : decay;
    rate = lr;
    if (type == Algorithm::Sgd && group.momentum != 0) {
      // The first step's buffer is the gradient itself, and the old one is
      // zero.
      Expr counts = countsOf(members);
      firstDecay = setting("momentum", group.momentum);
      firstGain = 1 - setting("dampening", group.dampening)
                          .broadcast(counts.shape())
                          .onlyWhere(counts.compare(nn::Comparison::ne, 0));
    } else if (type != Algorithm::Sgd) {
      Expr beta1 = setting("beta1", group.beta1);
      Expr beta2 = setting("beta2", group.beta2);
      Expr counts = (countsOf(members) + 1).convert(builder.getF64Type());
      auto bias = [&](Expr beta) {
        return 1 -
               beta.broadcast(counts.shape()).apply<nn::PowOp>(Value(counts));
      };
      epsilon = setting("eps", group.eps);
      firstGain = 1 - beta1;
      secondDecay = beta2;
      secondGain = 1 - beta2;
      rate = lr.broadcast(counts.shape()) / bias(beta1);
      correction = bias(beta2).apply<nn::RsqrtOp>();
    }
  }

  /// `written` is null, or the value that the forward pass gave the parameter.
  void update(BlockArgument argument, Value gradientValue, Value written) {
    parameter = argument;
    Expr gradient(builder, gradientValue);
    auto next = [&](Expr weight) { return updated(weight, gradient); };
    auto likeState = [&](Value weight) {
      return isolate({builder, weight},
                     stateShardingOf(TensorAttrs(parameter)));
    };
    if (stateType() == parameter.getType()) {
      store(parameter, likeState(written ? written : parameter), next);
      return;
    }
    BlockArgument master = addState(kMasterKey);
    editor.arguments.back().set(kCopyOf,
                                TensorAttrs(parameter).get<StringAttr>(kName));
    Expr start(builder, master);
    // The elements that a write leaves alone keep the master's further bits.
    if (written) {
      Expr fresh = likeState(written);
      start = fresh.compare(nn::Comparison::eq, likeState(parameter))
                  .select(start, fresh.convert(start.elementType()));
    }
    editor.addUpdate(
        store(master, start, next).convert(getElementTypeOrSelf(parameter)),
        parameter);
  }

private:
  /// Returns the slice of the update counts that runs from the group's first
  /// member to its last.
  Expr countsOf(ArrayRef<BlockArgument> members) {
    Expr all(builder, context.counts->counts);
    if (members.empty())
      return all;
    firstEntry = context.counts->entryOf(members.front());
    return all.narrow(0, firstEntry,
                      context.counts->entryOf(members.back()) + 1 - firstEntry);
  }

  Expr updated(Expr weight, Expr gradient) {
    if (group.maximize)
      gradient = -gradient;
    if (type == Algorithm::AdamW)
      weight = weight * broadcastToParameter(weightDecay);
    else
      gradient = gradient + decayOf(weight);
    Expr direction = type == Algorithm::Sgd ? sgd(gradient) : adam(gradient);
    return weight - broadcastToParameter(rate) * direction;
  }

  /// Broadcasts a scalar, or the parameter's element of a vector, to the
  /// parameter's shape.
  Expr broadcastToParameter(Value factor) {
    mlir::Type element = nn::computeType(getElementTypeOrSelf(parameter));
    Value &converted = conversions[{factor, element}];
    if (!converted)
      converted = Expr(builder, factor).convert(element);
    Expr scalar(builder, converted);
    if (scalar.rank() == 1)
      scalar =
          scalar.narrow(0, context.counts->entryOf(parameter) - firstEntry, 1)
              .reshape({});
    return scalar.broadcast(shapeOf(parameter));
  }

  /// Returns the weight decay's term. If the decay is zero, so is the term,
  /// even for an infinite weight.
  Expr decayOf(Expr weight) {
    Expr decays = weight.with(weightDecay).compare(nn::Comparison::ne, 0);
    return (broadcastToParameter(weightDecay) * weight)
        .onlyWhere(decays.broadcast(weight.shape()));
  }

  /// Updates the argument to `next(old)`, where `old` is the argument's value.
  /// Returns the new value before it is rounded to the argument's type.
  Expr store(BlockArgument argument, Expr old, function_ref<Expr(Expr)> next) {
    Expr wide = old.convert(nn::computeType(old.elementType()));
    Expr value = next(wide);
    if (context.applies)
      value = wide.with(context.applies)
                  .broadcast(wide.shape())
                  .select(value, wide);
    editor.addUpdate(value.convert(old.elementType()), argument);
    return value;
  }

  RankedTensorType stateType() const {
    auto own = cast<RankedTensorType>(parameter.getType());
    return context.hasMasters ? own.clone(nn::computeType(own.getElementType()))
                              : own;
  }

  BlockArgument addState(std::string_view key) {
    TensorAttrs attrs(parameter);
    BlockArgument state = editor.addArgument(
        stateType(), stateName(attrs.name(), key), Role::State);
    state.setLoc(parameter.getLoc());
    NamedAttrList &own = editor.arguments.back();
    own.set(kStateOf, attrs.get<StringAttr>(kName));
    if (ShardingAttr sharding = stateShardingOf(attrs))
      own.set(kSharding, sharding);
    if (context.offload)
      own.set(kOffloaded, context.offload);
    return state;
  }

  /// Adds a tensor of state that `next` updates, and returns the tensor's new
  /// value.
  Expr advance(std::string_view key, function_ref<Expr(Expr)> next) {
    BlockArgument state = addState(key);
    return store(state, {builder, state}, next);
  }

  Expr sgd(Expr gradient) {
    if (!firstDecay)
      return gradient;
    Expr buffer = advance("momentum_buffer", [&](Expr old) {
      return broadcastToParameter(firstDecay) * old +
             broadcastToParameter(firstGain) * gradient;
    });
    return group.nesterov ? gradient + broadcastToParameter(firstDecay) * buffer
                          : buffer;
  }

  Expr adam(Expr gradient) {
    Expr first = advance(kFirstMomentKey, [&](Expr old) {
      return old + broadcastToParameter(firstGain) * (gradient - old);
    });
    Expr second = advance("exp_avg_sq", [&](Expr old) {
      return broadcastToParameter(secondDecay) * old +
             broadcastToParameter(secondGain) * gradient * gradient;
    });
    if (group.amsgrad)
      second = advance("max_exp_avg_sq", [&](Expr old) {
        return old.apply<nn::MaxOp>(Value(second));
      });
    return first /
           (second.apply<nn::SqrtOp>() * broadcastToParameter(correction) +
            broadcastToParameter(epsilon));
  }

  Algorithm type;
  const OptimizerConfig::Group &group;
  UpdateContext context;
  ImplicitLocOpBuilder &builder;
  nn::SignatureEditor &editor;
  Value weightDecay, rate, firstDecay, firstGain, secondDecay, secondGain,
      correction, epsilon;
  DenseMap<std::pair<Value, mlir::Type>, Value> conversions;
  /// The entry of the counts with which the group's vectors begin.
  int64_t firstEntry = 0;
  /// The parameter that is being updated.
  BlockArgument parameter;
};

/// Returns the number of each parameter's group. A parameter that is in no
/// group is not updated.
FailureOr<DenseMap<Value, size_t>> assignGroups(const OptimizerConfig &config,
                                                func::FuncOp function) {
  std::vector<BlockArgument> parameters;
  std::vector<std::vector<std::string>> names;
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument); attrs.role() == Role::Parameter) {
      parameters.push_back(argument);
      names.push_back(attrs.names());
    }
  OptimizerGroups assigned(config, names);
  if (!assigned.mistake.empty())
    return function->getParentOp()->emitError(assigned.mistake);
  DenseMap<Value, size_t> groups;
  for (auto [parameter, number] : llvm::zip(parameters, assigned.numbers))
    if (number)
      groups[parameter] = *number;
  return groups;
}

/// Maps each parameter to the number of the result that is its gradient.
llvm::MapVector<BlockArgument, size_t> findGradients(func::FuncOp function) {
  DenseMap<Attribute, size_t> results;
  for (size_t number = 0; number < function.getNumResults(); ++number)
    if (Attribute parameter = function.getResultAttr(number, kGradientOf))
      results[parameter] = number;
  llvm::MapVector<BlockArgument, size_t> found;
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument); attrs.role() == Role::Parameter)
      if (auto result = results.find(attrs.get<StringAttr>(kName));
          result != results.end())
        found[argument] = result->second;
  return found;
}

bool hasMoments(const OptimizerConfig &config) {
  return config.type != Algorithm::Sgd ||
         llvm::any_of(config.groups, [](const OptimizerConfig::Group &group) {
           return group.momentum != 0;
         });
}

/// Returns the factor by which `torch.nn.utils.clip_grad_norm_` scales the
/// gradients.
Expr clippingFactor(Expr norm, double limit) {
  constexpr double kGuard = 1e-6;
  return (limit / (norm + kGuard)).apply<nn::MinOp>(Value(norm.like(1)));
}

LogicalResult addUpdates(const OptimizerConfig &config, ModuleOp module,
                         func::FuncOp function, bool keepGradients) {
  std::optional<DenseMap<Value, size_t>> assigned =
      assignGroups(config, function);
  if (!assigned)
    return failure();
  DenseMap<Value, size_t> &groups = *assigned;
  llvm::MapVector<BlockArgument, size_t> results = findGradients(function);
  if (results.empty())
    return module.emitError(
        "the program has no gradients; run nn-autodiff first");
  Writes writes = findWrites(function);
  // The forward pass must read a written parameter in full precision. The ops
  // that do so are marked before the write is postponed, while they can still
  // be found from it.
  postponeWrites(function, Role::Frozen);
  if (module->hasAttr(nn::kPrecision))
    markWrittenWeights(function);
  postponeWrites(function, Role::Parameter);
  InheritingBuilder builder(function.front().getTerminator());
  builder.setPlace(phaseOnly(builder.getContext(), Phase::After));
  Expr steps(builder, nn::getStepCounter(function));
  UpdateContext context{.hasMasters = module->hasAttr(nn::kPrecision),
                        .offload = module->getAttr(nn::kOffload)};
  BlockArgument scale = getLossScale(function);
  auto limit = module->getAttrOfType<FloatAttr>(nn::kClipNorm);
  nn::SignatureEditor editor(function);

  Gradients gradients(function, builder, scale);
  Value clipping;
  if (scale || limit) {
    for (auto [parameter, number] : results)
      if (groups.contains(parameter))
        gradients.sum(parameter, editor.results[number].value);
    builder.setLoc(function.getLoc());
    Expr norm = gradients.norm();
    editor.addResult(norm.convert(builder.getF32Type()),
                     std::string(kGradientNormName));
    if (scale) {
      Expr isFinite = norm.compare(nn::Comparison::lt, HUGE_VAL);
      context.applies = isFinite;
      steps = steps - adaptLossScale(scale, isFinite, editor);
    }
    // The largest double stands for infinity, under which nothing is scaled.
    if (limit && limit.getValueAsDouble() < std::numeric_limits<double>::max())
      clipping = clippingFactor(norm, limit.getValueAsDouble());
  }

  std::optional<UpdateCounts> counts;
  if (hasMoments(config))
    context.counts = &counts.emplace(
        function, editor, steps, context.applies, [&](BlockArgument weight) {
          return groups.contains(weight) && results.contains(weight);
        });
  std::vector<SmallVector<BlockArgument>> members(config.groups.size());
  for (BlockArgument parameter : results.keys())
    if (groups.contains(parameter))
      members[groups[parameter]].push_back(parameter);
  std::vector<GroupUpdater> updaters;
  for (size_t number = 0; number < config.groups.size(); ++number)
    updaters.emplace_back(config, number, members[number], context, builder,
                          editor);
  // Unless the norm needs all gradients first, each gradient is reduced just
  // before its update, so that the reduced gradients can share memory.
  for (auto [parameter, number] : results) {
    Value result = editor.results[number].value;
    if (groups.contains(parameter)) {
      builder.setLoc(parameter.getLoc());
      Expr gradient = gradients.sum(parameter, result);
      result = gradient.convert(getElementTypeOrSelf(result));
      Value written;
      if (writes.contains(parameter))
        std::swap(written, editor.results[writes[parameter]].value);
      updaters[groups[parameter]].update(
          parameter, clipping ? scaled(gradient, clipping) : gradient, written);
    }
    editor.results[number].value = keepGradients ? result : Value();
  }
  std::erase_if(editor.results,
                [](const auto &result) { return !result.value; });
  return success();
}

struct OptimizerPass : ModulePass<impl::OptimizerBase<OptimizerPass>> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    std::optional<OptimizerConfig> config = nn::getOptimizer(module);
    if (!config)
      return success();
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function) ||
        failed(addUpdates(*config, module, *function, keepGradients)))
      return failure();
    for (StringRef name :
         {nn::kOptimizer, nn::kReductionType, nn::kLossScale, nn::kClipNorm})
      module->removeAttr(name);
    return success();
  }
};

} // namespace
} // namespace distopt

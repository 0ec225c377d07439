#include "../Entry.h"
#include "../StandIns.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"
#include "distopt/Plan/Pattern.h"
#include "distopt/Runtime/TensorNames.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_OPTIMIZER
#include "distopt/Passes/Passes.h.inc"

namespace {

using Type = OptimizerConfig::Type;

/// Builds the updates of one group's parameters. Scalars are worked out in
/// f64, as PyTorch does, and once for the whole group.
class GroupUpdater {
public:
  GroupUpdater(const OptimizerConfig &config, size_t number, Expr step,
               ImplicitLocOpBuilder &builder, nn::SignatureEditor &editor)
      : type(config.type), group(config.groups[number]), builder(builder),
        editor(editor) {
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
    weightDecay = type == Type::AdamW ? 1 - lr * decay : decay;
    rate = lr;
    if (type == Type::Sgd && group.momentum != 0) {
      // The first step's buffer is the gradient itself, and the old one is
      // zero.
      firstDecay = setting("momentum", group.momentum);
      firstGain = 1 - setting("dampening", group.dampening)
                          .onlyWhere(step.compare(nn::Comparison::ne, 0));
    } else if (type != Type::Sgd) {
      Expr beta1 = setting("beta1", group.beta1);
      Expr beta2 = setting("beta2", group.beta2);
      Value count = (step + 1).convert(builder.getF64Type());
      epsilon = setting("eps", group.eps);
      firstGain = 1 - beta1;
      secondDecay = beta2;
      secondGain = 1 - beta2;
      rate = lr / (1 - beta1.apply<nn::PowOp>(count));
      correction = (1 - beta2.apply<nn::PowOp>(count)).apply<nn::RsqrtOp>();
    }
  }

  void update(BlockArgument argument, Value gradientValue) {
    parameter = argument;
    Expr weight = widened(argument), gradient = widened(gradientValue);
    if (group.maximize)
      gradient = -gradient;
    if (type == Type::AdamW)
      weight = weight * spread(weightDecay);
    else
      gradient = gradient + decayOf(weight);
    Expr direction = type == Type::Sgd ? sgd(gradient) : adam(gradient);
    store(parameter, weight - spread(rate) * direction);
  }

private:
  Expr widened(Value value) {
    return Expr(builder, value)
        .convert(exec::computeType(getElementTypeOrSelf(value)));
  }

  /// A scalar, shaped like the parameter.
  Expr spread(Value scalar) {
    mlir::Type element = exec::computeType(getElementTypeOrSelf(parameter));
    Value &converted = conversions[{scalar, element}];
    if (!converted)
      converted = Expr(builder, scalar).convert(element);
    return Expr(builder, converted).broadcast(shapeOf(parameter));
  }

  /// With no decay, an infinite weight must not make NaN.
  Expr decayOf(Expr weight) {
    Expr decays = weight.with(weightDecay).compare(nn::Comparison::ne, 0);
    return (spread(weightDecay) * weight)
        .onlyWhere(decays.broadcast(weight.shape()));
  }

  void store(BlockArgument argument, Expr value) {
    editor.addUpdate(value.convert(getElementTypeOrSelf(argument)), argument);
  }

  /// Adds a tensor of state, stored like the parameter, and returns what `next`
  /// makes of it.
  Expr advance(const char *key, function_ref<Expr(Expr)> next) {
    TensorAttrs attrs(parameter);
    BlockArgument state = editor.addArgument(
        parameter.getType(), stateName(attrs.name(), key), Role::State);
    if (attrs.sharding())
      editor.arguments.back().set(kSharding, attrs.sharding());
    Expr value = next(widened(state));
    store(state, value);
    return value;
  }

  Expr sgd(Expr gradient) {
    if (!firstDecay)
      return gradient;
    Expr buffer = advance("momentum_buffer", [&](Expr old) {
      return spread(firstDecay) * old + spread(firstGain) * gradient;
    });
    return group.nesterov ? gradient + spread(firstDecay) * buffer : buffer;
  }

  Expr adam(Expr gradient) {
    Expr first = advance("exp_avg", [&](Expr old) {
      return old + spread(firstGain) * (gradient - old);
    });
    Expr second = advance("exp_avg_sq", [&](Expr old) {
      return spread(secondDecay) * old +
             spread(secondGain) * gradient * gradient;
    });
    if (group.amsgrad)
      second = advance("max_exp_avg_sq", [&](Expr old) {
        return old.apply<nn::MaxOp>(Value(second));
      });
    return first /
           (second.apply<nn::SqrtOp>() * spread(correction) + spread(epsilon));
  }

  Type type;
  const OptimizerConfig::Group &group;
  ImplicitLocOpBuilder &builder;
  nn::SignatureEditor &editor;
  Value weightDecay, rate, firstDecay, firstGain, secondDecay, secondGain,
      correction, epsilon;
  DenseMap<std::pair<Value, mlir::Type>, Value> conversions;
  /// The one that is being updated.
  BlockArgument parameter;
};

/// The number of each parameter's group. One that is in none is not updated.
DenseMap<Value, size_t> assignGroups(const OptimizerConfig &config,
                                     func::FuncOp function) {
  // A parameter goes by its own names, and by those of the modules around it.
  std::multimap<std::string, BlockArgument> named;
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument); attrs.role() == Role::Parameter)
      for (const std::string &name : attrs.names())
        for (std::string_view path = name; !path.empty(); path = parentOf(path))
          named.emplace(path, argument);

  DenseMap<Value, size_t> groups;
  for (auto [number, group] : llvm::enumerate(config.groups)) {
    for (const std::string &pattern : group.params) {
      auto [each, end] = named.equal_range(pattern);
      if (each == end)
        std::tie(each, end) = std::pair(named.begin(), named.end());
      bool matched = false;
      for (; each != end; ++each) {
        if (!matches(pattern, each->first))
          continue;
        matched = true;
        if (groups.try_emplace(each->second, number).first->second != number)
          throw Error("the parameter ",
                      inQuotes(TensorAttrs(each->second).name()),
                      " is in two of the optimizer's groups");
      }
      auto names = llvm::make_first_range(named);
      if (!matched)
        throw Error("the optimizer's ", inQuotes(pattern),
                    " matches no parameter",
                    suggestPattern(pattern, {names.begin(), names.end()}));
    }
  }
  for (auto [number, group] : llvm::enumerate(config.groups))
    if (group.params.empty())
      for (BlockArgument parameter : llvm::make_second_range(named))
        groups.try_emplace(parameter, number);
  return groups;
}

void addUpdates(const OptimizerConfig &config, func::FuncOp function,
                bool keepGradients) {
  DenseMap<Value, size_t> groups = assignGroups(config, function);
  std::map<std::string, Value> results, gradients;
  Operation *end = function.front().getTerminator();
  for (auto [number, value] : llvm::enumerate(end->getOperands()))
    results[TensorAttrs(function, number).name()] = value;
  for (BlockArgument argument : function.getArguments())
    if (TensorAttrs attrs(argument); attrs.role() == Role::Parameter)
      gradients.insert(results.extract(gradientName(attrs.name())));
  if (gradients.empty())
    throw Error("the program has no gradients; run nn-autodiff first");

  InheritingBuilder builder(end);
  builder.setPlace(phaseOnly(builder.getContext(), Phase::After));
  Expr step(builder, nn::getStepCounter(function));
  SmallVector<BlockArgument> arguments(function.getArguments());
  nn::SignatureEditor editor(function);
  if (!keepGradients)
    std::erase_if(editor.results, [&](nn::SignatureEditor::Result &result) {
      auto name = dyn_cast_if_present<StringAttr>(result.attrs.get(kName));
      return name && gradients.contains(name.str());
    });

  std::vector<GroupUpdater> updaters;
  for (size_t number = 0; number < config.groups.size(); ++number)
    updaters.emplace_back(config, number, step, builder, editor);
  for (BlockArgument argument : arguments) {
    auto gradient = gradients.find(gradientName(TensorAttrs(argument).name()));
    builder.setLoc(argument.getLoc());
    if (gradient != gradients.end() && groups.contains(argument))
      updaters[groups[argument]].update(argument, gradient->second);
  }
}

struct OptimizerPass : impl::OptimizerBase<OptimizerPass> {
  using OptimizerBase::OptimizerBase;

  LogicalResult run(ModuleOp module) {
    auto json = module->getAttrOfType<StringAttr>(nn::kOptimizer);
    if (!json)
      return success();
    module->removeAttr(nn::kOptimizer);
    FailureOr<func::FuncOp> function = getEntry(module, State::Valid);
    return failed(function) ? failure() : diagnoseErrors(module, [&] {
      addUpdates(OptimizerConfig::parse(json.getValue(), nn::kOptimizer.str()),
                 *function, keepGradients);
    });
  }

  void runOnOperation() override {
    if (failed(runForAnySize(getOperation(),
                             [&](ModuleOp module) { return run(module); })))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt

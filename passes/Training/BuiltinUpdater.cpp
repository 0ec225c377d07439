#include "BuiltinUpdater.h"

#include "distopt/NN/ElementTypes.h"
#include "distopt/Program/TensorNames.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

using Algorithm = OptimizerConfig::Type;

BuiltinUpdater::BuiltinUpdater(const OptimizerConfig::Group &group,
                               size_t number, ArrayRef<BlockArgument> members,
                               UpdateFrame &frame)
    : group(group), frame(frame), builder(frame.builder) {
  auto setting = [&](const char *key, double value) {
    return Expr(builder, frame.addSetting(
                             RankedTensorType::get({}, builder.getF64Type()),
                             settingName(number, key),
                             builder.getDictionaryAttr(builder.getNamedAttr(
                                 "mean", builder.getF64FloatAttr(value)))));
  };
  Expr lr = setting("lr", group.lr);
  Expr decay = setting("weight_decay", group.weightDecay);
  weightDecay = group.type == Algorithm::AdamW ? 1 - lr * decay : decay;
  rate = lr;
  if (group.type == Algorithm::Sgd && group.momentum != 0) {
    // The first step's buffer is the gradient itself, and the old one is
    // zero.
    Expr counts = countsOf(members);
    firstDecay = setting("momentum", group.momentum);
    firstGain = 1 - setting("dampening", group.dampening)
                        .broadcast(counts.shape())
                        .onlyWhere(counts.compare(nn::Comparison::ne, 0));
  } else if (group.type != Algorithm::Sgd) {
    Expr beta1 = setting("beta1", group.beta1);
    Expr beta2 = setting("beta2", group.beta2);
    Expr counts = (countsOf(members) + 1).convert(builder.getF64Type());
    auto bias = [&](Expr beta) {
      return 1 - beta.broadcast(counts.shape()).apply<nn::PowOp>(Value(counts));
    };
    epsilon = setting("eps", group.eps);
    firstGain = 1 - beta1;
    secondDecay = beta2;
    secondGain = 1 - beta2;
    rate = lr.broadcast(counts.shape()) / bias(beta1);
    correction = bias(beta2).apply<nn::RsqrtOp>();
  }
}

void BuiltinUpdater::update(const UpdateFrame::Weight &weight, Expr gradient) {
  parameter = weight.parameter;
  frame.write(weight, updated({builder, weight.value}, gradient));
}

/// Returns the slice of the update counts that runs from the group's first
/// member to its last.
Expr BuiltinUpdater::countsOf(ArrayRef<BlockArgument> members) {
  Expr all(builder, frame.counts->counts);
  if (members.empty())
    return all;
  firstEntry = frame.counts->entryOf(members.front());
  return all.narrow(0, firstEntry,
                    frame.counts->entryOf(members.back()) + 1 - firstEntry);
}

Expr BuiltinUpdater::updated(Expr weight, Expr gradient) {
  if (group.maximize)
    gradient = -gradient;
  if (group.type == Algorithm::AdamW)
    weight = weight * broadcastToParameter(weightDecay);
  else
    gradient = gradient + decayOf(weight);
  Expr direction =
      group.type == Algorithm::Sgd ? sgd(gradient) : adam(gradient);
  return weight - broadcastToParameter(rate) * direction;
}

/// Broadcasts a scalar, or the parameter's element of a vector, to the
/// parameter's shape.
Expr BuiltinUpdater::broadcastToParameter(Value factor) {
  mlir::Type element = nn::computeType(getElementTypeOrSelf(parameter));
  Value &converted = conversions[{factor, element}];
  if (!converted)
    converted = Expr(builder, factor).convert(element);
  Expr scalar(builder, converted);
  if (scalar.rank() == 1)
    scalar = scalar.narrow(0, frame.counts->entryOf(parameter) - firstEntry, 1)
                 .reshape({});
  return scalar.broadcast(shapeOf(parameter));
}

/// Returns the weight decay's term. If the decay is zero, so is the term,
/// even for an infinite weight.
Expr BuiltinUpdater::decayOf(Expr weight) {
  Expr decays = weight.with(weightDecay).compare(nn::Comparison::ne, 0);
  return (broadcastToParameter(weightDecay) * weight)
      .onlyWhere(decays.broadcast(weight.shape()));
}

/// Adds a tensor of state that `next` updates, and returns the tensor's new
/// value.
Expr BuiltinUpdater::advance(std::string_view key,
                             function_ref<Expr(Expr)> next) {
  BlockArgument state =
      frame.addState(parameter, key, frame.stateTypeOf(parameter));
  Expr old = Expr(builder, state)
                 .convert(nn::computeType(getElementTypeOrSelf(state)));
  return frame.store(state, old, next(old));
}

Expr BuiltinUpdater::sgd(Expr gradient) {
  if (!firstDecay)
    return gradient;
  Expr buffer = advance("momentum_buffer", [&](Expr old) {
    return broadcastToParameter(firstDecay) * old +
           broadcastToParameter(firstGain) * gradient;
  });
  return group.nesterov ? gradient + broadcastToParameter(firstDecay) * buffer
                        : buffer;
}

Expr BuiltinUpdater::adam(Expr gradient) {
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

} // namespace distopt

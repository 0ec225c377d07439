// Models hide a score in many ways: they add -inf or a huge negative number, or
// put one in its place. Only a hidden score can be skipped, but a finite number
// hides a score only beside a visible one. In a row that is masked throughout,
// all keys weigh the same, the future ones included. So a finite number becomes
// a mask if:
//
// - there are sinks, or every query sees a key, as under a causal mask;
// - or the blind rows can be given the values' mean afterwards.
//
// Otherwise it stays a bias, with a gain of 0 where it replaces the score.

#include "ScoreSteps.h"

#include "Views.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using distopt::nn::Attention;
using distopt::nn::Expr;

namespace distopt {
namespace {

using StepKind = ScoreStep::Kind;

/// Scores and moderate biases are taken to be far smaller than `kHiding` in
/// magnitude. A sum with `kSwallowing` is that number, whatever the score.
constexpr double kModerate = 5e3, kHiding = -1e9, kSwallowing = -1e29;

/// Whether the tensor is made of moderate numbers. The results of layers are,
/// and so are weights and integers, but an input may be a mask.
bool isModerate(Value tensor) {
  SetVector<Value> values;
  values.insert(tensor);
  for (size_t next = 0; next < values.size(); ++next) {
    Value value = values[next];
    Operation *op = value.getDefiningOp();
    if (!isa<FloatType>(getElementTypeOrSelf(value)))
      continue;
    if (auto argument = dyn_cast<BlockArgument>(value);
        argument && (!isa<func::FuncOp>(argument.getOwner()->getParentOp()) ||
                     dist::TensorAttrs(argument).role() != Role::Parameter))
      return false;
    if (auto constant = dyn_cast_if_present<nn::ConstantOp>(op)) {
      auto elements = constant.getValue().getValues<APFloat>();
      if (std::any_of(elements.begin(),
                      constant.getValue().isSplat()
                          ? std::next(elements.begin())
                          : elements.end(),
                      [](const APFloat &each) {
                        return !(std::abs(each.convertToDouble()) < kModerate);
                      }))
        return false;
    }
    if (isa_and_present<nn::PadOp, nn::WindowsOp, nn::LogOp,
                        ControlOpInterface>(op))
      return false;
    if (op && !isa<ContractionOpInterface>(op))
      values.insert_range(op->getOperands());
  }
  return true;
}

/// A step that may be taken for a mask.
struct Hiding {
  MaskCondition visible;
  double fill;
  bool isAdded;
};

class StepApplier {
public:
  StepApplier(Attention &attention, MaskAnalysis &masks,
              ImplicitLocOpBuilder &builder)
      : attention(attention), masks(masks), builder(builder) {}

  BlindQuery run(ArrayRef<ScoreStep> given, BlindQuery blind,
                 bool isDifferentiated) {
    for (const ScoreStep &step : given)
      add(step);
    SmallVector<Hiding> finite;
    bool isRestModerate = true, hasRest = false, hasInfinite = false;
    for (const auto &[step, hiding] : steps) {
      if (hiding && std::isfinite(hiding->fill))
        finite.push_back(*hiding);
      hasInfinite |= hiding && !std::isfinite(hiding->fill);
      hasRest |= !hiding;
      isRestModerate &= hiding || (std::abs(step.number) < kModerate &&
                                   isModerate(step.operand));
    }

    Attention trial = attention;
    bool allSee =
        hide(trial, /*finiteToo=*/true) || attention[Attention::Sinks];
    if (finite.empty() || attention[Attention::Sinks] ||
        (allSee && isRestModerate)) {
      attention = trial;
      applyRest(/*finiteToo=*/false);
      return allSee && (isRestModerate || attention[Attention::Sinks])
                 ? BlindQuery::Zeros
                 : blind;
    }

    auto isLikeFirst = [&](const Hiding &each) {
      return !each.isAdded && each.fill == finite[0].fill;
    };
    bool isReplaced =
        llvm::all_of(finite, isLikeFirst) &&
        (!hasRest || (finite[0].fill <= kSwallowing && isRestModerate));
    bool isSwallowed = finite.size() == 1 && finite[0].isAdded &&
                       finite[0].fill <= kSwallowing && !hasRest &&
                       !attention.cap && !isDifferentiated;
    if ((isReplaced || isSwallowed) && !hasInfinite &&
        attention.band.isOpen() && !attention[Attention::DropoutMask]) {
      attention = trial;
      applyRest(/*finiteToo=*/false);
      return isReplaced ? BlindQuery::Mean : BlindQuery::MeanWithGradient;
    }
    allSee = hide(attention, /*finiteToo=*/false);
    applyRest(/*finiteToo=*/true);
    return allSee && isRestModerate && finite.size() == 1 ? BlindQuery::Zeros
                                                          : blind;
  }

private:
  bool hides(double fill, Value tensor) const {
    auto type = dyn_cast<FloatType>(getElementTypeOrSelf(tensor));
    Type narrow = getElementTypeOrSelf(attention[Attention::Query]);
    // The lowest f16 is only -65504, and models use it as they do the lowest
    // f32.
    return fill <= kHiding ||
           (fill == -65504 && (narrow.isF16() || (type && type.isF16())));
  }

  void add(ScoreStep step) {
    Expr operand(builder, step.operand);
    if (step.kind == StepKind::Multiply ||
        (step.kind == StepKind::Keep && !hides(step.number, operand))) {
      // Such a step may uncover what an earlier one has hidden.
      for (auto &earlier : steps)
        earlier.second.reset();
      steps.emplace_back(step, std::nullopt);
      return;
    }
    if (step.kind == StepKind::Keep) {
      // A finite number also takes the place of an earlier -inf.
      for (auto &earlier : steps)
        if (earlier.second && std::isfinite(step.number) &&
            !std::isfinite(earlier.second->fill))
          earlier.second.reset();
      steps.emplace_back(step,
                         Hiding{{operand, step.isNegated}, step.number, false});
      return;
    }
    if (constantOf(operand) == 0)
      return;
    std::optional<TwoValued> two = masks.asTwoValued(operand);
    if (two && (two->ifTrue == 0 || two->ifFalse == 0))
      if (double fill = (two->ifTrue + two->ifFalse) * step.number;
          hides(fill, operand)) {
        steps.emplace_back(
            step, Hiding{{two->condition, two->ifTrue != 0}, fill, true});
        return;
      }
    // A bias may have had its mask filled in.
    if (auto select = rootOf(operand).getDefiningOp<nn::SelectOp>())
      for (unsigned side : {1, 2})
        if (std::optional<double> fill = constantOf(select->getOperand(side));
            fill && *fill * step.number <= kSwallowing &&
            constantOf(select->getOperand(3 - side)) != 0) {
          Expr condition = viewLike(operand, select.getCondition());
          Expr rest = viewLike(operand, select->getOperand(3 - side));
          Expr hidden = operand.like(*fill), zero = operand.like(0);
          add({StepKind::Add, rest, step.number});
          return add({StepKind::Add,
                      side == 1 ? condition.select(hidden, zero)
                                : condition.select(zero, hidden),
                      step.number});
        }
    auto sum = rootOf(operand).getDefiningOp<nn::AddOp>();
    if (!sum || isModerate(operand)) {
      steps.emplace_back(step, std::nullopt);
      return;
    }
    for (Value term : sum->getOperands())
      add({StepKind::Add, viewLike(operand, term), step.number});
  }

  bool hide(Attention &parts, bool finiteToo) {
    SmallVector<MaskCondition> conditions;
    for (const std::optional<Hiding> &hiding : llvm::make_second_range(steps))
      if (hiding && (finiteToo || !std::isfinite(hiding->fill)))
        conditions.push_back(hiding->visible);
    return masks.hide(parts, conditions);
  }

  /// Folds the steps that have not become masks into `score * gain + bias`.
  void applyRest(bool finiteToo) {
    Type element = attention.computeType();
    auto type = dist::tensorType(attention.shapeOf(Attention::Bias), element);
    Value &bias = attention[Attention::Bias],
          &gain = attention[Attention::Gain];
    auto orElse = [&](Value tensor, double otherwise) {
      return tensor ? Expr(builder, tensor)
                    : Expr::splat(builder, type, otherwise);
    };
    for (const auto &[step, hiding] : steps) {
      if (hiding && !(finiteToo && std::isfinite(hiding->fill)))
        continue;
      Expr operand(builder, step.operand);
      if (step.kind == StepKind::Keep) {
        Expr kept = MaskCondition{operand, step.isNegated}.build();
        gain = orElse(gain, 1).onlyWhere(kept);
        bias = kept.select(orElse(bias, 0), orElse({}, step.number));
        continue;
      }
      operand = operand.convert(element);
      if (step.kind == StepKind::Multiply) {
        gain = gain ? orElse(gain, 1) * operand : operand;
        bias = bias ? Value(orElse(bias, 0) * operand) : bias;
        continue;
      }
      operand = step.number == 1 ? operand : operand * step.number;
      bias = bias ? orElse(bias, 0) + operand : operand;
    }
  }

  Attention &attention;
  MaskAnalysis &masks;
  ImplicitLocOpBuilder &builder;
  SmallVector<std::pair<ScoreStep, std::optional<Hiding>>> steps;
};

} // namespace

BlindQuery applySteps(Attention &attention, ArrayRef<ScoreStep> steps,
                      BlindQuery blind, bool isDifferentiated,
                      MaskAnalysis &masks, ImplicitLocOpBuilder &builder) {
  return StepApplier(attention, masks, builder)
      .run(steps, blind, isDifferentiated);
}

void shiftHugeBias(Attention &attention, ImplicitLocOpBuilder &builder) {
  Value bias = attention[Attention::Bias];
  if (!bias || attention[Attention::Shift] || attention[Attention::Sinks] ||
      isModerate(bias))
    return;
  // One maximum serves all the rows that have the same bias and mask.
  Expr shift = attention.buildShift(builder);
  auto alike =
      llvm::filter_to_vector(llvm::seq(shift.rank()), [&](int64_t dim) {
        return !variesAlong(shift, dim);
      });
  attention[Attention::Shift] =
      withoutDims(shift, alike).repeat(shift.shape(), alike);
}

} // namespace distopt

// Defines each composite by simpler ops. The primitives' rules then shard it,
// so no composite needs a distributed version. For example, a cross entropy of
// logits [tokens, vocabulary] becomes
//
//   logsumexp(logits along 1) - gather "t*,t->t" logits[labels]
//
// If the vocabulary is sharded, the maximum and the sum within `logsumexp` and
// the gather all give partial values of shape [tokens]. Reducing those is
// Megatron's vocabulary-parallel cross entropy.

#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"

#include <numbers>

using namespace mlir;

namespace distopt::nn {

/// Statistics of 16-bit floats are taken in f32.
static Expr widened(ImplicitLocOpBuilder &builder, Value input) {
  return Expr(builder, input).convert(computeType(getElementTypeOrSelf(input)));
}

Value StopGradientOp::decompose(ImplicitLocOpBuilder &) { return getInput(); }

Value SiluOp::decompose(ImplicitLocOpBuilder &builder) {
  Expr x(builder, getInput());
  return x * x.apply<SigmoidOp>();
}

Value GeluOp::decompose(ImplicitLocOpBuilder &builder) {
  using namespace std::numbers;
  Expr x = widened(builder, getInput());
  Expr odd =
      getTanh()
          ? (sqrt2 * inv_sqrtpi * (x + 0.044715 * (x * x * x))).apply<TanhOp>()
          : (x * (1 / sqrt2)).apply<ErfOp>();
  return (0.5 * x * (1 + odd)).convert(getType().getElementType());
}

/// Each row's maximum, or zero where subtracting that would make NaN.
static Expr finiteMaximum(Expr x, int64_t dim) {
  Expr maximum = x.reduce(Reduction::Max, dim);
  return maximum.onlyWhere(
      maximum.apply<AbsOp>().compare(Comparison::ne, HUGE_VAL));
}

Value SoftmaxOp::decompose(ImplicitLocOpBuilder &builder) {
  Expr x = widened(builder, getInput());
  int64_t dim = getDim();
  Expr maximum =
      getMasked() ? finiteMaximum(x, dim) : x.reduce(Reduction::Max, dim);
  Expr exponentials = (x - maximum.repeat(x.shape(), dim)).apply<ExpOp>();
  Expr total = exponentials.sum(dim), scale = 1 / total;
  if (getMasked())
    scale = scale.onlyWhere(total.compare(Comparison::ne, 0));
  return (exponentials * scale.repeat(x.shape(), dim))
      .convert(getType().getElementType());
}

Value LogSumExpOp::decompose(ImplicitLocOpBuilder &builder) {
  Expr x = widened(builder, getInput());
  int64_t dim = getDim();
  Expr maximum =
      getNormalizer() ? x.reduce(Reduction::Max, dim) : finiteMaximum(x, dim);
  Expr total = (x - maximum.repeat(x.shape(), dim)).apply<ExpOp>().sum(dim);
  return (total.apply<LogOp>() + maximum).convert(getType().getElementType());
}

static Expr meanOfRows(Expr x) {
  Size width = x.shape().back();
  Expr total = x.sum(x.rank() - 1);
  return width.isStatic() ? total * (1.0 / static_cast<double>(width.value()))
                          : total / width;
}

static Expr normalizeRows(Expr x, const APFloat &epsilon) {
  Expr scale = (meanOfRows(x * x) + epsilon.convertToDouble()).apply<RsqrtOp>();
  return x * scale.repeat(x.shape(), x.rank() - 1);
}

Value LayerNormOp::decompose(ImplicitLocOpBuilder &builder) {
  Expr x = widened(builder, getInput());
  Expr centred = x - meanOfRows(x).repeat(x.shape(), x.rank() - 1);
  return normalizeRows(centred, getEpsilon())
      .convert(getType().getElementType());
}

Value RmsNormOp::decompose(ImplicitLocOpBuilder &builder) {
  return normalizeRows(widened(builder, getInput()), getEpsilon())
      .convert(getType().getElementType());
}

Value EmbeddingOp::decompose(ImplicitLocOpBuilder &builder) {
  std::string ids = EinsumSpec::leadingLetters(getIds().getType().getRank());
  return GatherOp::create(builder, getType(),
                          EinsumSpec::join("*h", ids, ids + "h"), getTable(),
                          getIds());
}

Value CrossEntropyOp::decompose(ImplicitLocOpBuilder &builder) {
  Expr logits = widened(builder, getLogits()), labels(builder, getLabels());
  RankedTensorType perToken = labels.type().clone(logits.elementType());
  std::string tokens = EinsumSpec::leadingLetters(labels.rank());
  Expr total(builder, LogSumExpOp::create(builder, perToken, logits,
                                          labels.rank(), /*normalizer=*/true));
  Expr picked(builder,
              GatherOp::create(builder, perToken,
                               EinsumSpec::join(tokens + "*", tokens, tokens),
                               logits, getLabels()));
  Expr counts = labels.compare(
      Comparison::ne, Expr::splat(builder, labels.type(), getIgnoreAttr()));
  return (total - picked).onlyWhere(counts).convert(getType().getElementType());
}

Value RandomOp::decompose(ImplicitLocOpBuilder &builder) {
  Sizes shape = dist::shapeOf(getResult());
  auto function = (*this)->getParentOfType<func::FuncOp>();
  Expr step(builder, getStepCounter(function));
  Expr key = Expr(builder, getRandomSeed(function))
                 .apply<HashOp>(
                     Value(Expr::splat(builder, step.type(), getStreamAttr())))
                 .apply<HashOp>(Value(step))
                 .broadcast(shape);
  Expr position = key.like(0);
  for (auto [dim, size] : llvm::enumerate(shape))
    position = position * size + Expr::iota(builder, shape, dim);

  // With as many bits as the type has, no number rounds up to 1.
  auto element = cast<FloatType>(getType().getElementType());
  double range = std::ldexp(1, static_cast<int>(element.getFPMantissaWidth()));
  Expr bits = key.apply<HashOp>(Value(position))
                  .apply<AndOp>(Value(position.like(range - 1)));
  return bits.convert(element) * (1 / range);
}

Value DropoutOp::decompose(ImplicitLocOpBuilder &builder) {
  Expr x(builder, getInput());
  double rate = getRate().convertToDouble();
  Expr random(builder,
              RandomOp::create(builder, x.type().clone(builder.getF32Type()),
                               getStream()));
  return (x * (rate < 1 ? 1 / (1 - rate) : 0))
      .onlyWhere(random.compare(Comparison::ge, rate));
}

Value ArgmaxOp::decompose(ImplicitLocOpBuilder &builder) {
  Expr x(builder, getInput());
  int64_t dim = getDim();
  Expr maximum = x.reduce(Reduction::Max, dim).repeat(x.shape(), dim);
  Expr wins = x.compare(Comparison::eq, maximum)
                  .apply<OrOp>(Value(x.compare(Comparison::ne, x)));
  Expr positions = Expr::iota(builder, x.shape(), dim);
  return wins.select(positions, positions.like(x.shape()[dim]))
      .reduce(Reduction::Min, dim);
}

} // namespace distopt::nn

// An abstract interpretation of the ops that depend on a product of queries and
// keys. Up to the softmax, a tensor is described as `Logits`. From there on it
// is a polynomial, so any way to write the softmax or its gradient comes to the
// same form. With E for the exponentials, L for their sum in each row, and G
// for the gradient of the weights, this is how JAX differentiates a softmax:
//
//   p  = e / l                            E / L
//   a  = g / l                            G / L
//   b  = sum(g * pow(l, -2) * e)          sum(E G) / L^2
//   ds = (a - b) * e                      E G / L - E sum(E G) / L^2
//
// An op that has no meaning here is an *exit*. RaiseAttention.cpp requires each
// exit to be one of the matmuls of an attention or of its gradient.

#include "ScoreFlow.h"

#include "Views.h"
#include "distopt/NN/EinsumSpec.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {

ScoreFlow::ScoreFlow(nn::MatmulOp product, ScoreLayout given)
    : layout(std::move(given)), atoms(kTanh + 1) {
  atoms[kTotal].summed = {{kExponentials, 1}};
  meanings[product] = {layout.productStrides, std::make_shared<Logits>()};
  SmallVector<Operation *> pending;
  auto addUsers = [&](Operation *op) {
    for (Operation *user : op->getUsers())
      if (!llvm::is_contained(pending, user))
        pending.push_back(user);
  };
  // An attention has few exits, so many mean that the product is something
  // else.
  constexpr size_t kMostExits = 8, kMostTensors = 128;
  for (addUsers(product); !pending.empty();) {
    auto *earliest = llvm::min_element(pending, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
    Operation *op = *earliest;
    pending.erase(earliest);
    if (std::optional<Meaning> meaning =
            exits.size() < kMostExits && meanings.size() < kMostTensors
                ? interpret(op)
                : std::nullopt) {
      meanings[op->getResult(0)] = std::move(*meaning);
      addUsers(op);
      continue;
    }
    for (OpOperand &use : op->getOpOperands())
      if (const Meaning *known = find(use.get()))
        exits.push_back({&use, known->strides, known->value});
  }
}

const ScoreFlow::Meaning *ScoreFlow::find(Value tensor) const {
  auto found = meanings.find(tensor);
  return found == meanings.end() ? nullptr : &found->second;
}

Value ScoreFlow::asScores(OpOperand &use, const ScoreStrides &strides) const {
  ImplicitLocOpBuilder builder(use.getOwner()->getLoc(), use.getOwner());
  return layout.asScores({builder, use.get()}, strides);
}

std::optional<ScoreFlow::Meaning> ScoreFlow::interpret(Operation *op) {
  if (op->getNumResults() != 1 || op->hasAttr(dist::kSharding))
    return std::nullopt;
  Meaning operand = *find(*llvm::find_if(
      op->getOperands(), [&](Value each) { return find(each); }));
  if (isa<nn::TransposeOp, nn::ReshapeOp, nn::BroadcastOp>(op)) {
    std::optional<ScoreStrides> strides =
        ScoreLayout::throughView(op, operand.strides);
    if (!strides)
      return std::nullopt;
    operand.strides = *strides;
    return operand;
  }
  if (isa<nn::ConvertOp>(op) &&
      isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
    return operand.argmaxOf ? std::nullopt : std::optional(operand);
  bool isMaximumAgain =
      isa<nn::StopGradientOp>(op) ||
      (isa<nn::MaxOp>(op) && llvm::any_of(op->getOperands(), [](Value each) {
         return constantOf(each) == -HUGE_VAL;
       }));
  if (isMaximumAgain)
    return operand.maximumOf ? std::optional(operand) : std::nullopt;
  if (isa<nn::ReduceOp, nn::ArgmaxOp, nn::GatherOp>(op))
    return interpretReduction(op, operand);
  if (isa<nn::ConcatOp, nn::SliceOp>(op))
    return interpretSinks(op, operand);
  if (llvm::any_of(op->getOperands(), [&](Value each) {
        return find(each) && find(each)->strides != operand.strides;
      }))
    return std::nullopt;
  return interpretElementwise(op, operand.strides);
}

std::optional<ScoreFlow::Meaning>
ScoreFlow::interpretReduction(Operation *op, const Meaning &operand) {
  std::optional<int64_t> keys = ScoreLayout::keyDimOf(operand.strides);
  auto reduce = dyn_cast<nn::ReduceOp>(op);
  SmallVector<int64_t> dims;
  if (reduce)
    dims.assign(reduce.getDims().begin(), reduce.getDims().end());
  else if (auto argmax = dyn_cast<nn::ArgmaxOp>(op))
    dims = {static_cast<int64_t>(argmax.getDim())};
  else if (keys)
    dims = {*keys};
  Meaning result;
  for (auto [dim, stride] : llvm::enumerate(operand.strides))
    if (!llvm::is_contained(dims, static_cast<int64_t>(dim)))
      result.strides.push_back(stride);
    else if (stride != 0 && stride != 1)
      return std::nullopt;
  if (reduce && (!keys || !llvm::is_contained(dims, *keys))) {
    Meaning same = operand;
    same.strides = result.strides;
    return same;
  }
  if (!keys || !llvm::is_contained(dims, *keys))
    return std::nullopt;
  if (auto gather = dyn_cast<nn::GatherOp>(op)) {
    const Meaning *indices = find(gather.getIndices()[0]);
    nn::EinsumSpec spec(gather.getSpec());
    if (find(gather.getInput()) && indices &&
        indices->argmaxOf == operand.logits &&
        indices->strides == result.strides && spec.lhs[*keys] == '*' &&
        spec.lhs.str().erase(*keys, 1) == spec.rhs && spec.rhs == spec.result)
      result.maximumOf = operand.logits;
  } else if (!reduce) {
    result.argmaxOf = operand.logits;
  } else if (reduce.getReduction() == Reduction::Max) {
    result.maximumOf = operand.logits;
  } else if (reduce.getReduction() == Reduction::Sum && operand.value &&
             shapeOf(reduce.getInput())[*keys] == layout.keys) {
    result.value = sumOfRows(*operand.value);
  }
  return result.maximumOf || result.argmaxOf || result.value
             ? std::optional(result)
             : std::nullopt;
}

/// Sinks are one more column, which is joined to the logits and left out of the
/// probabilities again.
std::optional<ScoreFlow::Meaning> ScoreFlow::interpretSinks(Operation *op,
                                                            Meaning operand) {
  std::optional<int64_t> keys = ScoreLayout::keyDimOf(operand.strides);
  if (!keys || !find(op->getOperand(0)))
    return std::nullopt;
  Sizes shape = shapeOf(op->getOperand(0));
  if (auto slice = dyn_cast<nn::SliceOp>(op)) {
    shape[*keys] = layout.keys;
    bool dropsSinks = operand.value && shapeOf(slice) == shape &&
                      llvm::count(slice.getStarts(), 0) == std::ssize(shape) &&
                      llvm::count(slice.getSteps(), 1) == std::ssize(shape);
    return dropsSinks ? std::optional(operand) : std::nullopt;
  }
  shape[*keys] = layout.keys + 1;
  if (!operand.logits || operand.logits->sinks || op->getNumOperands() != 2 ||
      find(op->getOperand(1)) || shapeOf(op->getResult(0)) != shape)
    return std::nullopt;
  auto joined = std::make_shared<Logits>(*operand.logits);
  joined->sinks = asScores(op->getOpOperand(1), operand.strides);
  if (variesAlong(joined->sinks, std::ssize(layout.batch) + 1))
    return std::nullopt;
  return Meaning{operand.strides, joined};
}

std::optional<ScoreFlow::Meaning>
ScoreFlow::interpretElementwise(Operation *op, const ScoreStrides &strides) {
  std::optional<int64_t> keys = ScoreLayout::keyDimOf(strides);
  if (isa<nn::SoftmaxOp, nn::ExpOp>(op)) {
    std::shared_ptr<const Logits> input = find(op->getOperand(0))->logits;
    auto whole = dyn_cast<nn::SoftmaxOp>(op);
    if (softmax || !input ||
        (whole ? keys != whole.getDimAttr().getInt() : bool(input->sinks)))
      return std::nullopt;
    softmax = op;
    logits = input;
    Polynomial value = Polynomial::atom(kExponentials);
    return Meaning{.strides = strides,
                   .value =
                       whole ? value * Polynomial::atom(kTotal, -1) : value};
  }
  if (!isa<nn::AddOp, nn::SubOp, nn::MulOp, nn::DivOp, nn::NegOp, nn::PowOp,
           nn::SelectOp, nn::TanhOp, nn::DropoutOp>(op))
    return std::nullopt;
  Meaning result{strides, logitsOf(op, strides)};
  if (!keys || shapeOf(op->getResult(0))[*keys] == layout.keys)
    result.value = valueOf(op, strides);
  if (isa<nn::TanhOp>(op) && result.logits && !tanh) {
    tanh = op;
    result.value = Polynomial::atom(kTanh);
  }
  return result.logits || result.value ? std::optional(result) : std::nullopt;
}

std::shared_ptr<const Logits> ScoreFlow::logitsOf(Operation *op,
                                                  const ScoreStrides &strides) {
  using Kind = ScoreStep::Kind;
  auto known = llvm::filter_to_vector(
      llvm::seq(op->getNumOperands()),
      [&](unsigned number) { return find(op->getOperand(number)); });
  std::shared_ptr<const Logits> before = find(op->getOperand(known[0]))->logits;
  // A softmax is the same after a row's maximum has been subtracted.
  if (known.size() == 2 && isa<nn::SubOp>(op) &&
      find(op->getOperand(1))->maximumOf == before) {
    isShifted |= before != nullptr;
    return before;
  }
  if (!before || known.size() > 1 || before->sinks || isShifted)
    return nullptr;
  auto after = std::make_shared<Logits>(*before);
  if (isa<nn::TanhOp>(op)) {
    after->gain = 1;
    return before->gain || !before->steps.empty() ? nullptr : after;
  }
  if (isa<nn::SelectOp>(op)) {
    std::optional<double> fill = constantOf(op->getOperand(3 - known[0]));
    if (!fill)
      return nullptr;
    after->steps.push_back({Kind::Keep, asScores(op->getOpOperand(0), strides),
                            *fill, known[0] == 2});
    return after;
  }
  if (!isa<nn::AddOp, nn::MulOp>(op) &&
      (!isa<nn::SubOp, nn::DivOp>(op) || known[0] != 0))
    return nullptr;
  OpOperand &other = op->getOpOperand(1 - known[0]);
  if (std::optional<double> factor = constantOf(other.get());
      isa<nn::MulOp, nn::DivOp>(op) && factor > 0) {
    factor = isa<nn::DivOp>(op) ? 1 / *factor : *factor;
    (after->gain ? *after->gain : after->scale) *= *factor;
    for (ScoreStep &step : after->steps)
      step.number *= step.kind == Kind::Multiply ? 1 : *factor;
    return after;
  }
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Expr operand(builder, asScores(other, strides));
  if (isa<nn::AddOp, nn::SubOp>(op))
    after->steps.push_back(
        {Kind::Add, operand, isa<nn::SubOp>(op) ? -1.0 : 1.0});
  else
    after->steps.push_back(
        {Kind::Multiply, isa<nn::DivOp>(op) ? 1 / operand : operand});
  return after;
}

Polynomial ScoreFlow::atomOf(Value tensor, bool isNegated) {
  auto found = llvm::find_if(atoms, [&](const Atom &atom) {
    return atom.tensor && atom.isNegated == isNegated &&
           isSameView(atom.tensor, tensor);
  });
  if (found == atoms.end())
    found = atoms.insert(found, {tensor, isNegated});
  return Polynomial::atom(static_cast<int>(found - atoms.begin()));
}

Polynomial ScoreFlow::slopeOf(const ScoreStep &step) {
  return step.kind == ScoreStep::Kind::Add
             ? Polynomial::constant(1)
             : atomOf(step.operand, step.isNegated);
}

Polynomial ScoreFlow::sumOfRows(const Polynomial &scores) {
  Polynomial sum;
  for (const auto &[monomial, factor] : scores.terms) {
    Polynomial::Monomial ofRows, summed;
    for (auto [atom, power] : monomial)
      (atoms[atom].summed ? ofRows : summed)[atom] = power;
    auto found = std::ranges::find(atoms, std::optional(summed), &Atom::summed);
    if (found == atoms.end())
      found = atoms.insert(found, {.summed = summed});
    sum = sum + Polynomial().add(ofRows, factor) *
                    Polynomial::atom(static_cast<int>(found - atoms.begin()));
  }
  return sum;
}

/// Whether a few products and casts lead from a matmul to the tensor, as they
/// do from the weights' gradient through that of a dropout.
static bool comesFromMatmul(Value tensor, int depth = 6) {
  Operation *op = tensor.getDefiningOp();
  return isa_and_present<nn::MatmulOp>(op) ||
         (depth > 0 &&
          isa_and_present<nn::TransposeOp, nn::ConvertOp, nn::MulOp, nn::DivOp,
                          nn::SelectOp>(op) &&
          llvm::any_of(op->getOperands(), [&](Value operand) {
            return comesFromMatmul(operand, depth - 1);
          }));
}

std::optional<Polynomial> ScoreFlow::valueOf(OpOperand &use,
                                             const ScoreStrides &strides) {
  if (const Meaning *known = find(use.get()))
    return known->strides == strides ? known->value : std::nullopt;
  if (std::optional<double> constant = constantOf(use.get()))
    return std::isfinite(*constant)
               ? std::optional(Polynomial::constant(*constant))
               : std::nullopt;
  if (!ScoreLayout::keyDimOf(strides))
    return std::nullopt;
  if (!softmax || !comesFromMatmul(use.get()))
    return atomOf(asScores(use, strides));
  Operation *op = use.get().getDefiningOp();
  if (auto transpose = dyn_cast<nn::TransposeOp>(op)) {
    ScoreStrides inner(strides.size());
    for (auto [stride, dim] : llvm::zip(strides, transpose.getPermutation()))
      inner[dim] = stride;
    return valueOf(op->getOpOperand(0), inner);
  }
  if (!isa<nn::MatmulOp>(op))
    return valueOf(op, strides);
  if (weightGradient &&
      (weightGradient != op || weightGradientStrides != strides))
    return std::nullopt;
  weightGradient = cast<nn::MatmulOp>(op);
  weightGradientStrides = strides;
  return Polynomial::atom(kWeightGradient);
}

std::optional<Polynomial> ScoreFlow::valueOf(Operation *op,
                                             const ScoreStrides &strides) {
  if (isa<nn::TanhOp>(op) || llvm::any_of(op->getOperands(), [&](Value each) {
        return find(each) && !find(each)->value;
      }))
    return std::nullopt;
  if (isa<nn::SelectOp>(op)) {
    unsigned kept = constantOf(op->getOperand(2)) == 0 ? 1 : 2;
    std::optional<Polynomial> value = valueOf(op->getOpOperand(kept), strides);
    if (!value || constantOf(op->getOperand(3 - kept)) != 0 ||
        !ScoreLayout::keyDimOf(strides))
      return std::nullopt;
    return *value * atomOf(asScores(op->getOpOperand(0), strides), kept == 2);
  }
  std::optional<Polynomial> x = valueOf(op->getOpOperand(0), strides);
  if (!x || isa<nn::ConvertOp>(op))
    return x;
  if (isa<nn::NegOp>(op))
    return Polynomial() - *x;
  if (auto dropout = dyn_cast<nn::DropoutOp>(op)) {
    if (!ScoreLayout::keyDimOf(strides))
      return std::nullopt;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    Expr factors =
        Expr::splat(builder, dropout.getType(), 1)
            .apply<nn::DropoutOp>(dropout.getRate(), dropout.getStream());
    return *x * atomOf(layout.asScores(factors, strides));
  }
  if (isa<nn::PowOp>(op)) {
    std::optional<double> exponent = constantOf(op->getOperand(1));
    return exponent && std::abs(*exponent) <= 4 &&
                   *exponent == std::trunc(*exponent)
               ? x->power(static_cast<int>(*exponent))
               : std::nullopt;
  }
  std::optional<Polynomial> y = valueOf(op->getOpOperand(1), strides);
  if (y && isa<nn::DivOp>(op))
    y = y->power(-1);
  // An attention's polynomials are short, and others must not grow without
  // bound.
  constexpr size_t kMostTerms = 64;
  if (!y || x->terms.size() * y->terms.size() > kMostTerms)
    return std::nullopt;
  return isa<nn::AddOp>(op) ? *x + *y : isa<nn::SubOp>(op) ? *x - *y : *x * *y;
}

Polynomial ScoreFlow::selectionsIn(const Polynomial &term) const {
  Polynomial selections = Polynomial::constant(1);
  for (int number : llvm::make_first_range(term.terms.begin()->first))
    if (Value tensor = atoms[number].tensor;
        tensor && getElementTypeOrSelf(tensor).isInteger(1))
      selections = selections * Polynomial::atom(number);
  return selections;
}

Value ScoreFlow::build(const Polynomial &term, Type element,
                       ImplicitLocOpBuilder &builder) const {
  if (term.terms.size() != 1)
    return {};
  const auto &[monomial, factor] = *term.terms.begin();
  Sizes shape = layout.batch;
  shape.insert(shape.end(), {layout.keyHeads * layout.groupSize, layout.queries,
                             layout.keys});
  Expr product = Expr::splat(builder, dist::tensorType(shape, element), factor);
  for (auto [number, power] : monomial) {
    const Atom &atom = atoms[number];
    if (!atom.tensor || std::abs(power) != 1)
      return {};
    Expr tensor(builder, atom.tensor);
    if (tensor.elementType().isInteger(1))
      product =
          product.onlyWhere(MaskCondition{tensor, atom.isNegated}.build());
    else
      product = power == 1 ? product * tensor.convert(element)
                           : product / tensor.convert(element);
  }
  return product;
}

} // namespace distopt

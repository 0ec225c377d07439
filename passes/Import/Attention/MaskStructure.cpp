// A mask is split into terms that must all hold, and each term is told by what
// it depends on. With `s` for a query's position and `t` for a key's:
//
//   t <= s,  t > s - 128,  abs(s - t) < 64      a band of diagonals
//   kept[b, t]                                  valid keys
//   id[b, s] == id[b, t],  s / 64 == t / 64     documents
//
// Any other term stays in the op's `mask`. An op's operands are read through
// the views that lie between the op and the mask, so all tensors here have the
// mask's shape. The ops that this builds and does not use are erased
// afterwards.

#include "MaskStructure.h"

#include "Views.h"
#include "passes/Analysis/TensorExpression.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Attention;
using distopt::nn::Comparison;
using distopt::nn::Expr;

namespace distopt {
namespace {

Operation *opOf(Value tensor) { return rootOf(tensor).getDefiningOp(); }

Expr operandOf(Expr tensor, unsigned number) {
  return viewLike(tensor, opOf(tensor)->getOperand(number));
}

DenseElementsAttr literalOf(Value tensor) {
  auto constant = dyn_cast_if_present<nn::ConstantOp>(opOf(tensor));
  return constant ? dyn_cast<DenseElementsAttr>(constant.getValue())
                  : DenseElementsAttr();
}

bool holds(Comparison comparison, double left, double right) {
  return std::array{left == right, left != right,
                    left<right, left <= right, left> right,
                    left >= right}[static_cast<int>(comparison)];
}

Comparison negated(Comparison comparison) {
  using enum Comparison;
  return std::array{ne, eq, ge, gt, le, lt}[static_cast<int>(comparison)];
}

bool isWideInteger(Value tensor) {
  Type element = getElementTypeOrSelf(tensor);
  return element.isInteger(32) || element.isInteger(64);
}

/// `row * s + column * t + constant`.
struct AffineForm {
  int64_t row = 0, column = 0, constant = 0;

  AffineForm plus(const AffineForm &other, int64_t times = 1) const {
    return {row + times * other.row, column + times * other.column,
            constant + times * other.constant};
  }
};

/// Reads comparisons of positions as bands.
class BandReader {
public:
  /// Each of `positions` is an index along the queries or the keys, up to a
  /// constant that is the same for any query and a key that it sees.
  explicit BandReader(std::array<Value, 2> positions) : positions(positions) {}

  std::optional<Band> read(MaskCondition term) {
    auto compare = dyn_cast_if_present<nn::CompareOp>(opOf(term.tensor));
    if (!compare || !isWideInteger(compare.getLhs()))
      return std::nullopt;
    Comparison comparison = term.isNegated ? negated(compare.getComparison())
                                           : compare.getComparison();
    Expr less = operandOf(term.tensor, 0), more = operandOf(term.tensor, 1);
    if (comparison == Comparison::gt || comparison == Comparison::ge)
      std::swap(less, more);
    else if (comparison != Comparison::lt && comparison != Comparison::le)
      return std::nullopt;
    int64_t gap =
        comparison == Comparison::lt || comparison == Comparison::gt ? 1 : 0;
    bool isDistance = isa_and_present<nn::AbsOp>(opOf(less));
    usesPositions = usesIndices = false;
    std::optional<AffineForm> left = formOf(isDistance ? operandOf(less, 0)
                                                       : less),
                              right = formOf(more);
    if (!left || !right || (usesPositions && usesIndices))
      return std::nullopt;
    Band band;
    for (int64_t sign : isDistance ? Shape{1, -1} : Shape{1}) {
      // The comparison says that this form is at most 0.
      AffineForm form =
          AffineForm{0, 0, gap}.plus(*left, sign).plus(*right, -1);
      if (std::abs(form.column) != 1 || form.row != -form.column)
        return std::nullopt;
      if (form.column == 1)
        band.most = std::min(band.most, -form.constant);
      else
        band.least = std::max(band.least, form.constant);
    }
    return band;
  }

private:
  std::optional<AffineForm> formOf(Expr tensor, int depth = 8) {
    constexpr double kLargest = 1 << 30;
    if (!isWideInteger(tensor) || depth == 0)
      return std::nullopt;
    if (std::optional<double> constant = constantOf(tensor))
      return std::abs(*constant) <= kLargest
                 ? std::optional(
                       AffineForm{0, 0, static_cast<int64_t>(*constant)})
                 : std::nullopt;
    for (size_t side : {0, 1})
      if (positions[side] && isSameView(tensor, positions[side])) {
        usesPositions = true;
        return side == 0 ? AffineForm{1, 0} : AffineForm{0, 1};
      }
    Operation *op = opOf(tensor);
    if (!isa_and_present<nn::ConvertOp, nn::NegOp, nn::AddOp, nn::SubOp,
                         nn::MulOp>(op))
      return formOfRamp(tensor);
    std::optional<AffineForm> x = formOf(operandOf(tensor, 0), depth - 1);
    if (!x || op->getNumOperands() == 1)
      return x ? std::optional(
                     AffineForm().plus(*x, isa<nn::NegOp>(op) ? -1 : 1))
               : x;
    std::optional<AffineForm> y = formOf(operandOf(tensor, 1), depth - 1);
    if (!y || !isa<nn::MulOp>(op))
      return y ? std::optional(x->plus(*y, isa<nn::SubOp>(op) ? -1 : 1)) : y;
    if (y->row != 0 || y->column != 0)
      std::swap(x, y);
    return y->row == 0 && y->column == 0 && std::abs(y->constant) <= 1
               ? std::optional(AffineForm().plus(*x, y->constant))
               : std::nullopt;
  }

  /// Reads an iota, or a literal that counts up, along the queries or the keys.
  std::optional<AffineForm> formOfRamp(Expr tensor) {
    Value root = rootOf(tensor);
    DenseElementsAttr literal = literalOf(tensor);
    usesIndices = true;
    for (int64_t side : {0, 1}) {
      int64_t dim = tensor.rank() - 2 + side;
      Size size = tensor.shape()[dim];
      SmallVector<int64_t> own = rootDimsOf(tensor, dim);
      if (own.size() != 1 || shapeOf(root)[own[0]] != size)
        continue;
      AffineForm form{1 - side, side};
      if (tensor.with(root).isIotaAlong(own[0]))
        return form;
      if (!literal || literal.size() != size)
        continue;
      form.constant = (*literal.value_begin<APInt>()).getSExtValue();
      auto elements = llvm::map_range(literal.getValues<APInt>(),
                                      std::mem_fn(&APInt::getSExtValue));
      if (llvm::isInt<31>(form.constant) &&
          llvm::equal(elements,
                      llvm::seq(form.constant, form.constant + size.value())))
        return form;
    }
    return std::nullopt;
  }

  std::array<Value, 2> positions;
  bool usesPositions = false, usesIndices = false;
};

/// Packed rows are often given by positions that start anew in each document.
/// The documents are then `cumsum(positions - previous != 1)`, so within one
/// the positions count up as the indices do. Returns those positions, if there
/// are any.
Value positionsBehind(Expr documents) {
  auto sum = dyn_cast_if_present<nn::CumsumOp>(opOf(documents));
  auto count = sum ? sum.getInput().getDefiningOp<nn::ConvertOp>() : nullptr;
  auto jump = count ? count.getInput().getDefiningOp<nn::CompareOp>() : nullptr;
  auto step = jump ? jump.getLhs().getDefiningOp<nn::SubOp>() : nullptr;
  if (!step || jump.getComparison() != Comparison::ne ||
      constantOf(jump.getRhs()) != 1 || !isWideInteger(sum))
    return {};
  auto own = step.getLhs().getDefiningOp<nn::SliceOp>(),
       previous = step.getRhs().getDefiningOp<nn::SliceOp>();
  auto joined = own ? own.getInput().getDefiningOp<nn::ConcatOp>() : nullptr;
  Shape starts(shapeOf(sum).size(), 0), steps(starts.size(), 1), later = starts;
  later[sum.getDim()] = 1;
  if (!joined || !previous || previous.getInput() != joined ||
      joined.getDim() != sum.getDim() || joined.getInputs().size() != 2 ||
      shapeOf(joined.getInputs()[0])[sum.getDim()] != 1 ||
      shapeOf(joined.getInputs()[1]) != shapeOf(sum) ||
      own.getStarts() != later || previous.getStarts() != starts ||
      own.getSteps().vec() != steps || previous.getSteps().vec() != steps)
    return {};
  for (int64_t dim = documents.rank() - 2; dim < documents.rank(); ++dim)
    if (rootDimsOf(documents, dim) ==
        SmallVector<int64_t>{static_cast<int64_t>(sum.getDim())})
      return viewLike(documents, joined.getInputs()[1]);
  return {};
}

/// Returns the documents of the queries and of the keys, if the term compares
/// them.
std::optional<std::array<Expr, 2>> asDocuments(MaskCondition term) {
  auto compare = dyn_cast_if_present<nn::CompareOp>(opOf(term.tensor));
  if (!compare || isa<FloatType>(getElementTypeOrSelf(compare.getLhs())) ||
      compare.getComparison() !=
          (term.isNegated ? Comparison::ne : Comparison::eq))
    return std::nullopt;
  int64_t columns = term.tensor.rank() - 1, rows = columns - 1;
  std::array sides{operandOf(term.tensor, 0), operandOf(term.tensor, 1)};
  if (variesAlong(sides[0], columns))
    std::swap(sides[0], sides[1]);
  if (variesAlong(sides[0], columns) || variesAlong(sides[1], rows) ||
      variesAlong(term.tensor, rows - 1))
    return std::nullopt;
  return sides;
}

/// Whether two tensors are computed alike, by a few elementwise ops.
bool isComputedAlike(Expr one, Expr other, int depth = 6) {
  if (isSameView(one, other) ||
      (constantOf(one) && constantOf(one) == constantOf(other)))
    return true;
  Operation *left = opOf(one), *right = opOf(other);
  if (depth == 0 || !left || !right || left->getName() != right->getName() ||
      one.elementType() != other.elementType())
    return false;
  if (isa<nn::IotaOp>(left))
    return llvm::all_of(llvm::seq(one.rank()), [&](int64_t dim) {
      return variesAlong(one, dim) == variesAlong(other, dim);
    });
  return isPointwise(left) &&
         left->getPropertiesAsAttribute() ==
             right->getPropertiesAsAttribute() &&
         llvm::all_of(llvm::seq(left->getNumOperands()), [&](unsigned number) {
           return isComputedAlike(operandOf(one, number),
                                  operandOf(other, number), depth - 1);
         });
}

} // namespace

std::optional<TwoValued> MaskAnalysis::asTwoValued(Expr tensor,
                                                   DenseElementsAttr literal) {
  auto [entry, isNew] = literals.try_emplace(literal);
  auto &[isFirst, first, second] = entry->second;
  if (isNew) {
    SmallVector<bool> flags;
    first = second = (*literal.value_begin<APFloat>()).convertToDouble();
    for (const APFloat &element : literal.getValues<APFloat>()) {
      double value = element.convertToDouble();
      second = second == first ? value : second;
      if (value != first && value != second)
        return std::nullopt;
      flags.push_back(value == first);
    }
    isFirst = DenseElementsAttr::get(
        literal.getType().clone(tensor.getBuilder().getI1Type()), flags);
  }
  if (!isFirst)
    return std::nullopt;
  return {
      {viewLike(tensor, nn::ConstantOp::create(tensor.getBuilder(), isFirst)),
       first, second}};
}

std::optional<TwoValued> MaskAnalysis::asTwoValued(Expr tensor) {
  Type element = tensor.elementType();
  if (element.isInteger(1))
    return {{tensor}};
  if (DenseElementsAttr literal = literalOf(tensor))
    return isa<FloatType>(element) && !literal.empty()
               ? asTwoValued(tensor, literal)
               : std::nullopt;
  Operation *op = opOf(tensor);
  if (auto select = dyn_cast_if_present<nn::SelectOp>(op)) {
    std::optional<double> ifTrue = constantOf(select.getIfTrue()),
                          ifFalse = constantOf(select.getIfFalse());
    if (ifTrue && ifFalse)
      return {{operandOf(tensor, 0), *ifTrue, *ifFalse}};
    // This is how `masked_fill` turns an inverted mask into a bias.
    std::optional<TwoValued> rest =
        ifTrue ? asTwoValued(operandOf(tensor, 2)) : std::nullopt;
    SmallVector<MaskCondition> terms;
    if (rest)
      split({operandOf(tensor, 0)}, terms);
    if (terms.size() != 1 || !isSameView(terms[0].tensor, rest->condition))
      return std::nullopt;
    (terms[0].isNegated ? rest->ifFalse : rest->ifTrue) = *ifTrue;
    return rest;
  }
  if (!isa_and_present<nn::ConvertOp, nn::AddOp, nn::SubOp, nn::MulOp>(op))
    return std::nullopt;
  bool isCast = isa<nn::ConvertOp>(op);
  std::optional<double> left = isCast ? std::nullopt
                                      : constantOf(op->getOperand(0)),
                        right = isCast ? 0 : constantOf(op->getOperand(1));
  std::optional<TwoValued> found =
      left || right ? asTwoValued(operandOf(tensor, left ? 1 : 0))
                    : std::nullopt;
  if (!found)
    return found;
  for (double *value : {&found->ifTrue, &found->ifFalse}) {
    double x = left.value_or(*value), y = left ? *value : *right;
    *value = isa<nn::MulOp>(op) ? x * y : isa<nn::SubOp>(op) ? x - y : x + y;
    if (isa<FloatType>(element))
      *value = FloatAttr::get(element, *value).getValueAsDouble();
    else if (*value != 0 && std::abs(*value) != 1)
      return std::nullopt;
  }
  return found;
}

void MaskAnalysis::split(MaskCondition condition,
                         SmallVectorImpl<MaskCondition> &terms) {
  auto [tensor, isNegated] = condition;
  Operation *op = opOf(tensor);
  auto operand = [&](unsigned number) {
    return MaskCondition{operandOf(condition.tensor, number),
                         condition.isNegated};
  };
  double passing = isNegated ? 0 : 1;
  if (constantOf(tensor) == passing)
    return;
  if (isa_and_present<nn::NotOp>(op))
    return split(!operand(0), terms);
  if (isNegated ? isa_and_present<nn::OrOp, nn::MaxOp>(op)
                : isa_and_present<nn::AndOp, nn::MinOp>(op)) {
    split(operand(0), terms);
    return split(operand(1), terms);
  }
  for (unsigned side : {1, 2})
    if (isa_and_present<nn::SelectOp>(op) &&
        constantOf(op->getOperand(3 - side)) == 1 - passing) {
      split({operandOf(tensor, 0), side == 2}, terms);
      return split(operand(side), terms);
    }
  // A number that stands for a condition is compared, or cast back to one.
  auto compare = dyn_cast_if_present<nn::CompareOp>(op);
  std::optional<double> bound = compare ? constantOf(compare.getRhs()) : 0;
  if (std::optional<double> left =
          compare ? constantOf(compare.getLhs()) : std::nullopt;
      left && bound &&
      holds(compare.getComparison(), *left, *bound) != isNegated)
    return;
  if (std::optional<TwoValued> number =
          bound && (compare || isa_and_present<nn::ConvertOp>(op))
              ? asTwoValued(operandOf(tensor, 0))
              : std::nullopt) {
    Comparison comparison = compare ? compare.getComparison() : Comparison::ne;
    if (bool ifTrue = holds(comparison, number->ifTrue, *bound);
        ifTrue != holds(comparison, number->ifFalse, *bound))
      return split({number->condition, isNegated == ifTrue}, terms);
  }
  terms.push_back(condition);
}

std::optional<Band> MaskAnalysis::bandOfLiteral(MaskCondition condition) {
  DenseElementsAttr literal = literalOf(condition.tensor);
  int64_t rank = condition.tensor.rank();
  Sizes matrix = ArrayRef(condition.tensor.shape()).take_back(2);
  if (!matrix.isStatic())
    return std::nullopt;
  int64_t rows = matrix[0], columns = matrix[1];
  SmallVector<int64_t> row = rootDimsOf(condition.tensor, rank - 2),
                       column = rootDimsOf(condition.tensor, rank - 1);
  if (!literal || literal.size() != rows * columns || row.size() != 1 ||
      column.size() != 1 || row == column)
    return std::nullopt;
  bool isTransposed = row[0] > column[0];
  auto [entry, isNew] = bands.try_emplace(
      {literal.getAsOpaquePointer(), condition.isNegated, isTransposed});
  if (!isNew)
    return entry->second;
  Band band{Band::kOpen, -Band::kOpen};
  int64_t position = 0, visible = 0;
  for (bool element : literal.getValues<bool>()) {
    int64_t diagonal = isTransposed ? position / rows - position % rows
                                    : position % columns - position / columns;
    ++position;
    if (element == condition.isNegated)
      continue;
    band = {std::min(band.least, diagonal), std::max(band.most, diagonal)};
    ++visible;
  }
  if (visible > 0 && band.count(rows, columns) == visible)
    entry->second = band;
  return entry->second;
}

bool MaskAnalysis::hide(Attention &attention,
                        ArrayRef<MaskCondition> conditions) {
  SmallVector<MaskCondition> terms, rest;
  for (MaskCondition condition : conditions)
    split(condition, terms);
  int64_t heads = attention.batchRank(), rows = heads + 1, columns = heads + 2;
  Size queries = attention.sizeOf('s'), keys = attention.sizeOf('t');
  std::array<Value, 2> positions;
  bool seesOwnDocument = true;
  for (MaskCondition term : terms) {
    auto documents =
        attention[Attention::KeyDocuments] ? std::nullopt : asDocuments(term);
    if (!documents) {
      rest.push_back(term);
      continue;
    }
    Expr ofQueries = withoutDims((*documents)[0], {heads, columns}),
         ofKeys = withoutDims((*documents)[1], {heads, rows});
    Type wide = ofKeys.getBuilder().getI64Type();
    attention[Attention::QueryDocuments] = ofQueries.convert(wide);
    attention[Attention::KeyDocuments] = ofKeys.convert(wide);
    seesOwnDocument = queries == keys && isComputedAlike(ofQueries, ofKeys);
    if (seesOwnDocument)
      positions = {positionsBehind((*documents)[0]),
                   positionsBehind((*documents)[1])};
  }

  Band &band = attention.band;
  for (MaskCondition term : rest) {
    std::optional<Band> own = BandReader(positions).read(term);
    own = own ? own : bandOfLiteral(term);
    if (own) {
      band = {std::max(band.least, own->least), std::min(band.most, own->most)};
      continue;
    }
    bool isOfKeys =
        !variesAlong(term.tensor, rows) && !variesAlong(term.tensor, heads);
    if (isOfKeys)
      term.tensor = withoutDims(term.tensor, {heads, rows});
    Value &mask = attention[isOfKeys ? Attention::ValidKeys : Attention::Mask];
    mask = mask ? term.build().apply<nn::AndOp>(mask) : term.build();
  }
  band = band.within(queries, keys);

  if (attention[Attention::ValidKeys] || attention[Attention::Mask])
    return false;
  if (attention[Attention::KeyDocuments])
    return seesOwnDocument && band.least <= 0 && band.most >= 0;
  return keys != 0 && band.least <= band.most && band.most >= 0 &&
         (band.least == Band().least ||
          isKnownAtMost(queries + band.least, keys));
}

} // namespace distopt

// Takes a structured op apart, into one op for each result that can stand
// alone. Each new op can then be sharded as far as its own result allows.
//
// For example, one `linalg.generic` that yields the rows' sums and the columns'
// maxima becomes two ops. Each starts from its reduction's identity, and its
// initial value is combined with the total afterwards, so that the value counts
// once however many ranks share the reduction. Results that need each other's
// running values, as those of an argmax do, stay in one op.

#include "Nest.h"
#include "Replacements.h"
#include "distopt/Exec/Scalars.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using distopt::nn::Expr;

namespace distopt::structured {
namespace {

/// Bounds on an index, as floats so that none overflows.
using IndexRange = std::pair<double, double>;

/// Fails for a dividend that may be negative, because a kernel's division
/// rounds toward zero, and for a divisor that is not positive.
FailureOr<IndexRange> rangeOf(AffineExpr index, const Shape &sizes) {
  if (auto loop = dyn_cast<AffineDimExpr>(index))
    return IndexRange(0, sizes[loop.getPosition()] - 1);
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return IndexRange(constant.getValue(), constant.getValue());
  auto binary = cast<AffineBinaryOpExpr>(index);
  FailureOr<IndexRange> lhs = rangeOf(binary.getLHS(), sizes),
                        rhs = rangeOf(binary.getRHS(), sizes);
  if (failed(lhs) || failed(rhs))
    return failure();
  auto [low, high] = *lhs;
  auto [by, byAtMost] = *rhs;
  if (index.getKind() == AffineExprKind::Add)
    return IndexRange(low + by, high + byAtMost);
  if (index.getKind() == AffineExprKind::Mul)
    return std::minmax({low * by, high * by});
  if (low < 0 || by <= 0)
    return failure();
  if (index.getKind() == AffineExprKind::Mod)
    return IndexRange(0, std::min(high, by - 1));
  if (index.getKind() == AffineExprKind::CeilDiv)
    return IndexRange(std::ceil(low / by), std::ceil(high / by));
  return IndexRange(std::floor(low / by), std::floor(high / by));
}

/// MLIR's verifier tries only the first and the last iteration.
LogicalResult checkBounds(linalg::LinalgOp op, const Shape &sizes) {
  bool isEmpty = llvm::is_contained(sizes, 0);
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [index, size] :
         llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                   op.getShape(&operand))) {
      FailureOr<IndexRange> range = rangeOf(index, sizes);
      if (failed(range))
        return op.emitOpError("divides a negative index, or by a number that "
                              "is not positive, in an indexing map");
      auto [low, high] = *range;
      bool isPlain = isa<AffineDimExpr>(index);
      if (isPlain ? high + 1 != size : !isEmpty && (low < 0 || high >= size))
        return op.emitOpError("has loops that do not fit operand ")
               << operand.getOperandNumber();
    }
  }
  return success();
}

/// Whether a result is a reduction, so that its element is shared by several
/// iterations. A dim of size 1 that no loop moves along does not count.
bool isRunning(linalg::LinalgOp op, OpOperand &output) {
  return !Nest::squeezed(op.getMatchingIndexingMap(&output),
                         op.getShape(&output))
              .isPermutation();
}

/// Gathers and assertions are computed ahead of the loops, where no running
/// value exists.
bool looksUpByRunningValue(linalg::LinalgOp op) {
  DenseSet<Value> dependent;
  for (OpOperand &output : op.getDpsInitsMutable())
    if (isRunning(op, output) && op.payloadUsesValueFromOperand(&output))
      dependent.insert(op.getMatchingBlockArgument(&output));
  for (Operation &scalar : *op.getBlock()) {
    if (llvm::none_of(scalar.getOperands(), [&](Value operand) {
          return dependent.contains(operand);
        }))
      continue;
    if (isa<tensor::ExtractOp, cf::AssertOp>(scalar))
      return true;
    dependent.insert_range(scalar.getResults());
  }
  return false;
}

Shape loopSizesOf(linalg::LinalgOp op) {
  return ArrayRef<int64_t>(op.getStaticLoopRanges()).vec();
}

class Splitter {
public:
  Splitter(ImplicitLocOpBuilder &builder, linalg::LinalgOp op)
      : builder(builder), op(op), nest(builder, loopSizesOf(op)),
        yielded(op.getBlock()->getTerminator()->getOperands()) {
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
      Value element = op.getMatchingBlockArgument(operand);
      Nest::Access access{operand->get(), op.getMatchingIndexingMap(operand)};
      if (op.isScalar(operand))
        element.replaceAllUsesWith(operand->get());
      else if (op.isDpsInput(operand))
        nest.read(element, access);
      else
        addOutput(element, nest.squeezed(access));
    }
    for (auto index : op.getBlock()->getOps<linalg::IndexOp>())
      nest.count(index, index.getDim());
  }

  SmallVector<Value> run() {
    SmallVector<Value> results;
    if (areCoupled())
      results = keepTogether(llvm::to_vector(llvm::seq(outputs.size())));
    for (size_t number = results.size(); number < outputs.size(); ++number)
      results.push_back(split(number));
    for (auto [result, old] : llvm::zip(results, op->getResults()))
      result = Expr(builder, result).reshape(dist::shapeOf(old));
    return results;
  }

  Value countFailures(Value condition) {
    Loops loops = nest.loopsOf(condition);
    return Expr(builder, nest.evaluate(condition, loops))
        .compare(nn::Comparison::eq, 0)
        .convert(builder.getI64Type())
        .sum(llvm::to_vector(llvm::seq<int64_t>(loops.size())));
  }

private:
  /// An output that each iteration has to itself is read like an input.
  void addOutput(Value element, Nest::Access access) {
    outputs.push_back(access);
    running.push_back(element);
    if (access.map.isPermutation())
      nest.read(element, access);
  }

  /// Whether a result needs the running value of another, as an argmax does.
  bool areCoupled() const {
    return llvm::any_of(llvm::seq(outputs.size()), [&](size_t number) {
      return nest.dependsOn(
          yielded[number], llvm::filter_to_vector(running, [&](Value other) {
            return other != running[number] && !nest.isRead(other);
          }));
    });
  }

  Value split(size_t number) {
    AffineMap map = outputs[number].map;
    if (map.isPermutation())
      return nest.evaluate(yielded[number], loopsByDim(map));
    if (std::optional<Reducer> fold = matchReducer(op, number);
        fold && map.isProjectedPermutation())
      return foldOnce(*fold, outputs[number]);
    return keepTogether({number}).front();
  }

  SmallVector<Value> keepTogether(ArrayRef<size_t> numbers) {
    SmallVector<Value> scalars, own;
    SmallVector<Nest::Access> accesses;
    for (size_t number : numbers) {
      scalars.push_back(yielded[number]);
      own.push_back(running[number]);
      accesses.push_back(outputs[number]);
    }
    return nest
        .build(nest.allLoops(), scalars, accesses, own,
               [](ImplicitLocOpBuilder &, ValueRange copies) {
                 return SmallVector<Value>(copies);
               })
        .getResults();
  }

  /// Every rank that has a part of the fold would count its initial value, so
  /// that value is combined with the total. Sums of 16-bit floats are kept in
  /// f32.
  Value foldOnce(Reducer fold, Nest::Access output) {
    Expr start(builder, output.tensor);
    Type narrow = start.elementType();
    Type wide =
        fold.reduction == Reduction::Sum ? nn::computeType(narrow) : narrow;
    output.tensor = Expr::splat(builder, start.type().clone(wide),
                                nn::identityOf(fold.reduction, wide));
    Expr total(builder, foldFromNothing(fold, output));

    if (start.splatValue() == nn::identityOf(fold.reduction, narrow))
      return total.convert(narrow);
    if (fold.reduction == Reduction::Sum)
      return (total + start.convert(wide)).convert(narrow);
    return fold.reduction == Reduction::Max
               ? total.apply<nn::MaxOp>(Value(start))
               : total.apply<nn::MinOp>(Value(start));
  }

  /// Returns the two factors if the fold is a contraction, and otherwise
  /// nothing. What the factors compute, such as a cast or the removal of a zero
  /// point, is done ahead of the contraction.
  ValueRange factorsOf(Reducer fold, AffineMap output) {
    Operation *product = fold.term.getDefiningOp();
    if (fold.reduction != Reduction::Sum ||
        !isa_and_present<arith::MulFOp, arith::MulIOp>(product))
      return {};
    Value lhs = product->getOperand(0), rhs = product->getOperand(1);
    Loops left = nest.loopsOf(lhs), right = nest.loopsOf(rhs);
    // Over the same loops, computed factors are better fused with the sum.
    bool isWorthIt =
        left != right || (lhs != rhs && nest.isRead(lhs) && nest.isRead(rhs));
    return isWorthIt && nest.loopsOf(fold.term) == nest.allLoops() &&
                   formMatmul(left, right, loopsIn(output))
               ? ValueRange(product->getOperands())
               : ValueRange();
  }

  Value foldFromNothing(Reducer fold, Nest::Access blank) {
    Type element = getElementTypeOrSelf(blank.tensor);
    ValueRange factors = factorsOf(fold, blank.map);
    Nest contraction(builder, nest.sizes());
    for (Value factor : factors) {
      auto [tensor, map] = nest.locate(factor);
      contraction.read(factor, {Expr(builder, tensor).convert(element), map});
    }
    linalg::GenericOp made =
        (factors.empty() ? nest : contraction)
            .build(nest.allLoops(),
                   factors.empty() ? ValueRange(fold.term) : factors, blank, {},
                   [&](ImplicitLocOpBuilder &body, ValueRange x) {
                     Value term =
                         x.size() == 2
                             ? exec::buildProduct(body, x[0], x[1])
                             : exec::buildFloatCast(body, x[0], element);
                     return SmallVector<Value>{exec::buildCombine(
                         body, fold.reduction,
                         body.getBlock()->getArguments().back(), term)};
                   });
    made->setAttr(kBlankOuts, builder.getUnitAttr());
    return made.getResult(0);
  }

  ImplicitLocOpBuilder &builder;
  linalg::LinalgOp op;
  Nest nest;
  ValueRange yielded;
  SmallVector<Nest::Access> outputs;
  /// For each output, its element before the iteration.
  SmallVector<Value> running;
};

} // namespace

LogicalResult checkStructuredOp(linalg::LinalgOp op) {
  if (op.getNumLoops() > Nest::kMaxLoops)
    return op.emitOpError("is past the limit of ")
           << Nest::kMaxLoops << " loops";
  SmallVector<Value> scalars(op.getBlock()->getTerminator()->getOperands());
  for (cf::AssertOp check : op.getBlock()->getOps<cf::AssertOp>())
    scalars.push_back(check.getArg());
  if (failed(checkBounds(op, loopSizesOf(op))) ||
      failed(checkScalars(op, scalars)))
    return failure();
  if (looksUpByRunningValue(op))
    return op.emitOpError(
        "looks an element up by its running value, which is not supported");
  return success();
}

SmallVector<Value> replaceStructuredOp(ImplicitLocOpBuilder &builder,
                                       linalg::LinalgOp op) {
  return Splitter(builder, op).run();
}

Value countFailures(ImplicitLocOpBuilder &builder, linalg::LinalgOp op,
                    Value condition) {
  return Splitter(builder, op).countFailures(condition);
}

} // namespace distopt::structured

// Converts loops and branches. Their regions hold `nn` ops by the time that
// they come here, but still end in a `stablehlo.return`.
//
// A loop with a constant trip count becomes `nn.for`, which can be
// differentiated. For example, `i = 0; while (i < 10) i += 3` is a loop of 4
// iterations. Any other loop becomes `nn.while`, which carries its condition,
// so the test is copied before the loop and to the end of its body.

#include "Families.h"
#include "distopt/NN/Notation.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace distopt::stablehlo {
using namespace nn::notation;

namespace {

Type scalarOf(unsigned width, ForeignOp op) {
  return RankedTensorType::get({}, op.builder.getIntegerType(width));
}

/// Makes what the op's bodies use from outside into their last arguments.
/// Splats are copied in instead, where they fuse with their users.
void isolate(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  for (Value value : captured) {
    SplatElementsAttr splat;
    bool isCopied = matchPattern(value, m_Constant(&splat));
    if (!isCopied)
      op->insertOperands(op->getNumOperands(), value);
    for (Region &body : op->getRegions())
      replaceAllUsesInRegionWith(
          value,
          isCopied ? OpBuilder(body).clone(*value.getDefiningOp())->getResult(0)
                   : Value(body.addArgument(value.getType(), value.getLoc())),
          body);
  }
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// With explicit axes, JAX annotates even a loop's counter.
Value unconstrained(Value value) {
  while (auto constraint = value.getDefiningOp<dist::ConstraintOp>())
    value = constraint.getInput();
  return value;
}

std::optional<APInt> constantOf(Value value) {
  APInt known;
  if (matchPattern(unconstrained(value), m_ConstantInt(&known)))
    return known;
  return std::nullopt;
}

class Loop {
public:
  explicit Loop(ForeignOp op)
      : builder(op.builder), test(op.op->getRegion(0).front()),
        body(op.op->getRegion(1).front()), starts(op.op->getOperands()),
        results(starts) {
    removeInvariants();
  }

  Values build() {
    std::optional<int64_t> count = tripCount();
    Operation *loop = count ? buildCounted(*count) : buildConditional();
    isolate(loop);
    for (auto [number, result] :
         llvm::zip(carried, loop->getResults().take_back(carried.size())))
      results[number] = result;
    return results;
  }

private:
  /// What the body passes through unchanged is used from outside instead.
  void removeInvariants() {
    BitVector isInvariant(results.size());
    starts.clear();
    for (auto [number, start] : llvm::enumerate(results)) {
      if (body.back().getOperand(number) != body.getArgument(number)) {
        carried.push_back(number);
        starts.push_back(start);
        continue;
      }
      isInvariant.set(number);
      test.getArgument(number).replaceAllUsesWith(start);
      body.getArgument(number).replaceAllUsesWith(start);
    }
    body.back().eraseOperands(isInvariant);
    body.eraseArguments(isInvariant);
    test.eraseArguments(isInvariant);
  }

  /// Returns the number of iterations, if a counter goes up by a constant from
  /// one constant to another.
  std::optional<int64_t> tripCount() {
    auto compare =
        unconstrained(test.back().getOperand(0)).getDefiningOp<nn::CompareOp>();
    if (!compare || compare.getComparison() != nn::Comparison::lt)
      return std::nullopt;
    auto counter = dyn_cast<BlockArgument>(unconstrained(compare.getLhs()));
    if (!counter || counter.getOwner() != &test)
      return std::nullopt;
    unsigned number = counter.getArgNumber();
    auto next = unconstrained(body.back().getOperand(number))
                    .getDefiningOp<nn::AddOp>();
    if (!next || unconstrained(next.getLhs()) != body.getArgument(number))
      return std::nullopt;

    std::optional<APInt> first = constantOf(starts[number]),
                         stride = constantOf(next.getRhs()),
                         limit = constantOf(compare.getRhs());
    if (!first || !stride || !limit || !stride->isStrictlyPositive())
      return std::nullopt;
    if (limit->sle(*first))
      return 0;
    bool isTooLong = false, wraps = false;
    APInt distance = (*limit - 1).ssub_ov(*first, isTooLong);
    std::ignore = (*limit - 1).sadd_ov(*stride, wraps);
    if (isTooLong || wraps || distance.isMaxSignedValue())
      return std::nullopt;
    return distance.sdiv(*stride).getSExtValue() + 1;
  }

  /// Copies the test, for these carried values.
  Value buildTest(ValueRange values) {
    IRMapping mapping;
    mapping.map(test.getArguments(), values);
    for (Operation &op : llvm::drop_end(test))
      builder.clone(op, mapping);
    return mapping.lookupOrDefault(test.back().getOperand(0));
  }

  Operation *buildCounted(int64_t count) {
    auto loop = nn::ForOp::create(builder, ValueRange(starts).getTypes(), count,
                                  starts);
    OpBuilder::InsertionGuard guard(builder);
    nn::YieldOp::create(builder, enterBody(loop.getRegion()));
    return loop;
  }

  Operation *buildConditional() {
    Values inputs{buildTest(starts)};
    llvm::append_range(inputs, starts);
    auto loop = nn::WhileOp::create(builder, ValueRange(inputs).getTypes(),
                                    inputs, /*unlikely=*/false);
    OpBuilder::InsertionGuard guard(builder);
    Values next = enterBody(loop.getRegion());
    body.insertArgument(0U, inputs[0].getType(), builder.getLoc());
    next.insert(next.begin(), buildTest(next));
    nn::YieldOp::create(builder, next);
    return loop;
  }

  /// Moves the body into `region`, and the builder to its open end. Returns the
  /// next carried values.
  Values enterBody(Region &region) {
    region.takeBody(*body.getParent());
    Values next(body.back().getOperands());
    body.back().erase();
    builder.setInsertionPointToEnd(&body);
    return next;
  }

  ImplicitLocOpBuilder &builder;
  Block &test, &body;
  /// The initial values of what the loop carries, and the positions of those
  /// values in `results`.
  Values starts;
  SmallVector<size_t> carried;
  Values results;
};

FailureOr<Values> convertWhile(ForeignOp op) {
  TypeRange carried = op.op->getOperandTypes();
  if (op.requireRegion(0, carried, scalarOf(1, op)) ||
      op.requireRegion(1, carried, carried))
    return failure();
  return Loop(op).build();
}

//===----------------------------------------------------------------------===//
// Branches
//===----------------------------------------------------------------------===//

Values buildIf(ForeignOp op, Value condition, function_ref<Values()> ifTrue,
               function_ref<Values()> ifFalse) {
  auto branch = nn::IfOp::create(op.builder, op.op->getResultTypes(), condition,
                                 ValueRange());
  OpBuilder::InsertionGuard guard(op.builder);
  op.builder.createBlock(&branch.getThenRegion());
  nn::YieldOp::create(op.builder, ifTrue());
  op.builder.createBlock(&branch.getElseRegion());
  nn::YieldOp::create(op.builder, ifFalse());
  isolate(branch);
  return Values(branch.getResults());
}

ParseResult requireBranches(ForeignOp op, unsigned count) {
  for (Region &branch : op.op->getRegions().take_front())
    for (auto [result, given] :
         llvm::zip(op.op->getResults(), branch.front().back().getOperands()))
      op.refine(dist::shapeOf(given), result.getResultNumber());
  for (unsigned number = 0; number < count; ++number)
    if (op.requireRegion(number, {}, op.op->getResultTypes()))
      return failure();
  return success();
}

FailureOr<Values> convertIf(ForeignOp op) {
  if (requireBranches(op, 2))
    return failure();
  return buildIf(
      op, op.operand(0), [&] { return op.inlineRegion(0, {}); },
      [&] { return op.inlineRegion(1, {}); });
}

/// Builds a balanced tree of branches, in which an index that is out of range
/// takes the last one.
Values chooseAmong(ForeignOp op, unsigned begin, unsigned end) {
  if (end - begin <= 1)
    return op.inlineRegion(begin, {});
  unsigned middle = (begin + end) / 2;
  Expr index = op.operand(0);
  return buildIf(
      op, (index >= 0) & (index < middle),
      [&] { return chooseAmong(op, begin, middle); },
      [&] { return chooseAmong(op, middle, end); });
}

FailureOr<Values> convertCase(ForeignOp op) {
  if (op.operand(0).type() != scalarOf(32, op))
    return op.refuse("needs a tensor<i32> as its index");
  if (requireBranches(op, std::max(op.op->getNumRegions(), 1U)))
    return failure();
  return chooseAmong(op, 0, op.op->getNumRegions());
}

} // namespace

void enterLoop(Operation *loop) {
  if (loop->getNumRegions() != 2)
    return;
  Block &body = loop->getRegion(1).front();
  for (Region &region : loop->getRegions())
    for (auto [argument, start, next] :
         llvm::zip(region.getArguments(), loop->getOperands(),
                   body.back().getOperands())) {
      if (dist::hasUnnamedDim(argument.getType()) &&
          succeeded(verifyCompatibleShape(argument.getType(), start.getType())))
        argument.setType(
            dist::withShape(argument.getType(), dist::shapeOf(start)));
      // JAX carries its symbols through a loop, whose shapes follow from them.
      auto passed = dyn_cast<BlockArgument>(next);
      if (passed && passed.getOwner() == &body &&
          passed.getArgNumber() == argument.getArgNumber() &&
          argument.getType() == start.getType())
        argument.replaceAllUsesExcept(start, &body.back());
    }
}

void addControlConverters(Converters &converters) {
  converters.add("while", 0, convertWhile);
  converters.add("if", 1, convertIf);
  converters.add("case", 1, convertCase);
}

} // namespace distopt::stablehlo

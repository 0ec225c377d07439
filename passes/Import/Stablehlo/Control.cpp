// Loops and branches. Their regions hold `nn` ops by the time that they come
// here, but still end in a `stablehlo.return`.

#include "Formulas.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace distopt {
using namespace formulas;

namespace {

using Values = SmallVector<Value, 1>;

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
      : builder(op.builder),
        test(op.region(0, op.op->getOperandTypes(), scalarOf(1, op))),
        body(op.region(1, op.op->getOperandTypes(), op.op->getOperandTypes())),
        starts(op.op->getOperands()), results(starts) {
    removeInvariants();
  }

  Values build() {
    std::optional<int64_t> count = countRuns();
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

  /// For a counter that goes up by a constant, from one constant to another.
  std::optional<int64_t> countRuns() {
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
                         step = constantOf(next.getRhs()),
                         limit = constantOf(compare.getRhs());
    if (!first || !step || !limit || !step->isStrictlyPositive())
      return std::nullopt;
    if (limit->sle(*first))
      return 0;
    bool isTooLong = false, wraps = false;
    APInt distance = (*limit - 1).ssub_ov(*first, isTooLong);
    std::ignore = (*limit - 1).sadd_ov(*step, wraps);
    if (isTooLong || wraps || distance.isMaxSignedValue())
      return std::nullopt;
    return distance.sdiv(*step).getSExtValue() + 1;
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
    auto loop =
        nn::WhileOp::create(builder, ValueRange(inputs).getTypes(), inputs);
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
  /// The first values of those that are carried, and their numbers in
  /// `results`.
  Values starts;
  SmallVector<size_t> carried;
  Values results;
};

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

Values inlineBranch(ForeignOp op, unsigned number) {
  return op.inlineRegion(op.region(number, {}, op.op->getResultTypes()), {});
}

/// A balanced tree, in which an index that is out of range ends up last.
Values chooseAmong(ForeignOp op, unsigned begin, unsigned end) {
  if (end - begin <= 1)
    return inlineBranch(op, begin);
  unsigned middle = (begin + end) / 2;
  Expr index = op.operand(0);
  return buildIf(
      op, (index >= 0) & (index < middle),
      [&] { return chooseAmong(op, begin, middle); },
      [&] { return chooseAmong(op, middle, end); });
}

} // namespace

void addControlConverters(Converters &converters) {
  converters["stablehlo.while"] = [](ForeignOp op) { return Loop(op).build(); };
  converters["stablehlo.if"] = [](ForeignOp op) {
    return buildIf(
        op, op.operand(0), [&] { return inlineBranch(op, 0); },
        [&] { return inlineBranch(op, 1); });
  };
  converters["stablehlo.case"] = [](ForeignOp op) {
    if (op.operand(0).type() != scalarOf(32, op))
      throw Error("needs a tensor<i32> as its index");
    return chooseAmong(op, 0, op.op->getNumRegions());
  };
}

} // namespace distopt

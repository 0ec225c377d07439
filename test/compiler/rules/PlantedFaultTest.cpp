// The test of all rules is worth what it catches, so here it meets ops whose
// rules are wrong, each in one of the usual ways.

#include "Trial.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/Dist/Annotations.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/Passes/ToExec/Kernels/KernelBuilder.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <gmock/gmock.h>

using namespace mlir;

namespace distopt::test {

/// `planted.op` on a vector: its `does` says what it computes, and its `claims`
/// what its rule says.
class PlantedOp
    : public Op<PlantedOp, OpTrait::OneOperand, OpTrait::OneResult,
                ShardableOpInterface::Trait, BufferOpInterface::Trait> {
public:
  using Op::Op;

  static StringRef getOperationName() { return "planted.op"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  Rule getRule() {
    Rule::Labelled sharded{{0}, dist::shapeOf(getOperand())};
    Rule::Labelled unsharded{{Rule::kUnsharded}, sharded.shape};
    StringRef claim = word("claims");
    if (claim == "unsharded")
      return Rule::einsum({unsharded}, unsharded, Rule::Linearity::None);
    if (claim == "sum" || claim == "max") {
      Rule rule = Rule::einsum({sharded}, {}, Rule::Linearity::None);
      rule.reduction = *parseReduction(claim);
      return rule;
    }
    return Rule::einsum({sharded}, sharded,
                        claim == "moves"    ? Rule::Linearity::Moves
                        : claim == "linear" ? Rule::Linearity::FirstOnly
                                            : Rule::Linearity::None);
  }

  void lower(exec::Lowering &lowering) {
    StringRef work = word("does");
    int64_t size = dist::shapeOf(getOperand()).front();
    exec::Buffer result = lowering.define((*this)->getResult(0));
    exec::KernelBuilder kernel(lowering);
    ImplicitLocOpBuilder &body = kernel.body();
    if (work == "max") {
      exec::Indices at = kernel.addLoops(Size(size), /*sequential=*/0);
      kernel.reduce(result, {}, kernel.element(getOperand(), at),
                    Reduction::Max);
      return kernel.launch();
    }
    exec::Indices at = kernel.addLoops(Size(size));
    Value element = kernel.element(
        getOperand(), {work == "reverse" ? at[0] * -1 + (size - 1) : at[0]});
    if (work == "square")
      element = arith::MulFOp::create(body, element, element);
    else if (work == "negate")
      element = arith::NegFOp::create(body, element);
    else if (work == "count")
      element = arith::SIToFPOp::create(body, element.getType(),
                                        kernel.valueOf(at[0]));
    kernel.store(result, at, element);
    kernel.launch();
  }

private:
  StringRef word(StringRef name) {
    return (*this)->getAttrOfType<StringAttr>(name);
  }
};

struct PlantedDialect : Dialect {
  explicit PlantedDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<PlantedDialect>()) {
    addOperations<PlantedOp>();
  }

  static StringRef getDialectNamespace() { return "planted"; }
};

namespace {

DialectRegistry withPlantedOp() {
  DialectRegistry dialects;
  registerDialects(dialects);
  dialects.insert<PlantedDialect>();
  return dialects;
}

std::vector<std::string> failuresOf(const std::string &does,
                                    const std::string &claims) {
  const char *result = does == "max" ? "tensor<f32>" : "tensor<5xf32>";
  std::string program =
      concat("func.func @main(%x: tensor<5xf32>) -> ", result, " {\n",
             "  %0 = \"planted.op\"(%x) {does = ", inQuotes(does),
             ", claims = ", inQuotes(claims), "} : (tensor<5xf32>) -> ", result,
             "\n", "  return %0 : ", result, "\n}");
  return Trial{{"planted.op", program}, {{{"x", 3}}}}
      .run(withPlantedOp())
      .failures;
}

/// The op passes with the right claim, and gives wrong values with the other,
/// under a sharding that has `where` in it.
void expectToCatch(const std::string &does, const std::string &right,
                   const std::string &wrong, const std::string &where) {
  using namespace testing;
  EXPECT_THAT(failuresOf(does, right), IsEmpty());
  EXPECT_THAT(failuresOf(does, wrong),
              Contains(AllOf(StartsWith("element "), HasSubstr(where))));
}

TEST(PlantedFaults, ASquareThatClaimsToBeLinear) {
  expectToCatch("square", "parallel", "linear", "sum{x}");
}

TEST(PlantedFaults, ANegationThatClaimsToKeepAMaximum) {
  expectToCatch("negate", "linear", "moves", "max{x}");
}

TEST(PlantedFaults, AReversalThatCallsItsDimParallel) {
  expectToCatch("reverse", "unsharded", "parallel", "[{x}]");
}

TEST(PlantedFaults, PositionsThatAreNotLocalized) {
  expectToCatch("count", "unsharded", "parallel", "[{x}]");
}

TEST(PlantedFaults, AMaximumWhosePartialValuesAreAdded) {
  expectToCatch("max", "max", "sum", "[{x}]");
}

TEST(PlantedFaults, AnOpWithNoInstance) {
  using namespace testing;
  EXPECT_THAT(findOpsWithRules(withPlantedOp()), Contains("planted.op"));
  EXPECT_THAT(findInstances(withPlantedOp()),
              Each(Field(&Instance::opName, Ne("planted.op"))));
}

} // namespace
} // namespace distopt::test

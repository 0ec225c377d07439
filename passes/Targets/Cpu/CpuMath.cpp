#include "CpuMath.h"

#include "distopt/Exec/Scalars.h"

#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

#include <numbers>

using namespace mlir;

namespace distopt {

/// The polynomial for a logarithm takes only normal numbers, so a denormal is
/// scaled up first and the result is corrected.
static void scaleDenormals(math::LogOp log) {
  constexpr int kShift = std::numeric_limits<float>::digits;
  ImplicitLocOpBuilder builder(log.getLoc(), log);
  auto number = [&](double value) {
    return exec::buildConstant(builder, log.getType(), value);
  };
  Value isTiny = arith::CmpFOp::create(
      builder, arith::CmpFPredicate::OLT, log.getOperand(),
      number(std::numeric_limits<float>::min()));
  auto ifTiny = [&](double value, double otherwise) -> Value {
    Value chosen = number(value), other = number(otherwise);
    return arith::SelectOp::create(builder, isTiny, chosen, other);
  };
  log.setOperand(
      arith::MulFOp::create(builder, log.getOperand(), ifTiny(1 << kShift, 1)));
  builder.setInsertionPointAfter(log);
  auto corrected = arith::SubFOp::create(builder, log,
                                         ifTiny(kShift * std::numbers::ln2, 0));
  log.getResult().replaceAllUsesExcept(corrected, corrected);
}

void inlineMathFunctions(ModuleOp module) {
  // The approximation of erfc contains an exponential, so erfc is expanded
  // first.
  RewritePatternSet first(module.getContext());
  populatePolynomialApproximateErfcPattern(first);
  walkAndApplyPatterns(module, std::move(first));

  module.walk(scaleDenormals);
  RewritePatternSet patterns(module.getContext());
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return llvm::is_contained({"math.exp", "math.log", "math.tanh", "math.erf"},
                              name);
  });
  arith::populateExpandBFloat16Patterns(patterns);
  walkAndApplyPatterns(module, std::move(patterns));
}

} // namespace distopt

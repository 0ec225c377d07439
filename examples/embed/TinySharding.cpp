#include "Tiny.h"

#include "distopt/Dist/Annotations.h"
#include "distopt/Interfaces/Interfaces.h"

using distopt::ContractionOpInterface;
using distopt::Rule;
using distopt::ShardableOpInterface;
using distopt::dist::shapeOf;

namespace tiny {
namespace {

struct ShardableDense
    : ShardableOpInterface::ExternalModel<ShardableDense, DenseOp> {
  static Rule getRule(mlir::Operation *op) {
    constexpr int kRows = 0, kIn = 1, kOut = 2;
    auto dense = mlir::cast<DenseOp>(op);
    Rule rule = Rule::einsum({{{kRows, kIn}, shapeOf(dense.getInput())},
                              {{kIn, kOut}, shapeOf(dense.getWeight())}},
                             {{kRows, kOut}, shapeOf(dense.getResult())},
                             Rule::Linearity::Separately);
    rule.heavy = true;
    return rule;
  }
};

// The defaults suit an op that takes 16-bit operands and still sums in f32.
struct ContractingDense
    : ContractionOpInterface::ExternalModel<ContractingDense, DenseOp> {};

struct ShardableSwish
    : ShardableOpInterface::ExternalModel<ShardableSwish, SwishOp> {
  static Rule getRule(mlir::Operation *op) {
    return Rule::elementwise(shapeOf(op->getResult(0)), /*numOperands=*/1,
                             Rule::Linearity::None);
  }
};

} // namespace

void registerSharding(mlir::DialectRegistry &registry) {
  registry.addExtension(+[](mlir::MLIRContext *context, TinyDialect *) {
    DenseOp::attachInterface<ShardableDense, ContractingDense>(*context);
    SwishOp::attachInterface<ShardableSwish>(*context);
  });
}

} // namespace tiny

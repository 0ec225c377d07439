// Puts `linalg` on tensors into the form that its sharding rules need.
//
// Each op that makes tensors is rebuilt so that it uses only tensors. For
// example, `linalg.fill` of a scalar constant becomes an `nn.constant`, and a
// `linalg.generic` whose body uses a scalar from outside gets its own copy of
// the ops that compute the scalar. The function's own scalar ops are then dead.

#include "Replacements.h"
#include "distopt/NN/Signature.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_IMPORTLINALG
#include "distopt/Passes/Passes.h.inc"

namespace {

bool isOfHost(Operation *op) {
  return isa_and_present<linalg::LinalgDialect, tensor::TensorDialect,
                         arith::ArithDialect, math::MathDialect>(
      op->getDialect());
}

bool makesTensors(Operation *op) {
  return llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
}

/// Leaves scalars to `arith` and `math` as far as possible, and folds them, so
/// that sizes and initial values are seen to be constants.
void simplifyScalar(Operation *op) {
  if (auto check = dyn_cast<cf::AssertOp>(op);
      check && matchPattern(check.getArg(), m_One()))
    return op->erase();
  OpBuilder builder(op);
  SmallVector<Value> results;
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op)) {
    if (auto expanded = affine::expandAffineMap(
            builder, op->getLoc(), apply.getAffineMap(), op->getOperands()))
      results = std::move(*expanded);
  } else if (!makesTensors(op) && (structured::isKernelScalarOp(op) ||
                                   isa<tensor::DimOp, tensor::RankOp>(op))) {
    (void)builder.tryFold(op, results);
  }
  if (results.empty())
    return;
  op->replaceAllUsesWith(results);
  op->erase();
}

LogicalResult checkSupported(Operation *op) {
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults())) {
    auto type = dyn_cast<ShapedType>(value.getType());
    if (type && !type.hasStaticShape())
      return op->emitOpError("needs tensors of static shape, not ") << type;
    if (type && failed(checkTensor(value)))
      return failure();
  }
  for (Region &body : op->getRegions())
    for (Operation &scalar : body.getOps())
      if (makesTensors(&scalar) ||
          (!structured::isKernelScalarOp(&scalar) &&
           !isa<linalg::IndexOp, linalg::YieldOp, tensor::ExtractOp,
                tensor::YieldOp>(scalar) &&
           !(isa<cf::AssertOp>(scalar) && isa<linalg::LinalgOp>(op))))
        return scalar.emitOpError("is not supported, on these types, in the "
                                  "body of '")
               << op->getName() << "'";
  return success();
}

/// Makes each assertion in the body a result with `dist.check`.
LogicalResult importAssertions(ImplicitLocOpBuilder &builder,
                               linalg::LinalgOp op) {
  for (cf::AssertOp check :
       llvm::make_early_inc_range(op.getBlock()->getOps<cf::AssertOp>())) {
    auto main = dyn_cast<func::FuncOp>(op->getParentOp());
    if (!main)
      return op.emitOpError("has an assertion, which cannot fail a step from "
                            "inside a loop or a branch; remove it");
    nn::SignatureEditor editor(main);
    editor.results.push_back(
        {structured::countFailures(builder, op, check.getArg())});
    editor.results.back().attrs.set(dist::kCheck, check.getMsgAttr());
    check.erase();
  }
  return success();
}

FailureOr<SmallVector<Value>> replace(ImplicitLocOpBuilder &builder,
                                      Operation *op) {
  if (failed(checkSupported(op)))
    return failure();
  auto withMaps = dyn_cast<linalg::LinalgOp>(op);
  if (!withMaps)
    return structured::replaceTensorOp(builder, op);
  if (failed(structured::checkStructuredOp(withMaps)) ||
      failed(importAssertions(builder, withMaps)))
    return failure();
  return structured::replaceStructuredOp(builder, withMaps);
}

LogicalResult import(Operation *op) {
  Operation *previous = op->getPrevNode();
  dist::InheritingBuilder builder(op);
  FailureOr<SmallVector<Value>> results = replace(builder, op);
  if (failed(results))
    return failure();
  for (auto [result, old] : llvm::zip(*results, op->getResults())) {
    if (result.getType() != old.getType())
      return op->emitOpError("is not supported with a result of ")
             << old.getType();
    if (dist::ShardingAttr sharding = dist::getSharding(old))
      result = dist::ConstraintOp::create(builder, result, sharding);
  }

  for (Operation *made = op->getPrevNode(); made != previous;
       made = made->getPrevNode()) {
    if (Attribute module = op->getDiscardableAttr(nn::kModule))
      made->setDiscardableAttr(nn::kModule, module);
    if (failed(verify(made)))
      return failure();
  }
  op->replaceAllUsesWith(*results);
  op->erase();
  return success();
}

/// Erases the scalar ops, of which each user has its own copy by now, and the
/// `outs` that nothing reads.
LogicalResult eraseScalars(func::FuncOp main) {
  main.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if ((isOfHost(op) || isa<nn::ConstantOp>(op)) && isOpTriviallyDead(op))
      op->erase();
  });
  for (Operation &op : main.front())
    for (Value operand : op.getOperands())
      if (!isOfHost(&op) && operand.getDefiningOp() &&
          isOfHost(operand.getDefiningOp()) &&
          !isa<ShapedType>(operand.getType()))
        return op.emitOpError("is not supported with a scalar operand, of ")
               << operand.getType();
  return success();
}

struct ImportLinalgPass : ModulePass<impl::ImportLinalgBase<ImportLinalgPass>,
                                     DynamicDims::AsGiven> {
  void getDependentDialects(DialectRegistry &registry) const override {
    ImportLinalgBase::getDependentDialects(registry);
    registry.insert<linalg::LinalgDialect>();
  }

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> main = findMain(module);
    if (failed(main))
      return failure();
    main->walk(simplifyScalar);

    SmallVector<Operation *> ops;
    main->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isOfHost(op))
        return WalkResult::advance();
      if (makesTensors(op))
        ops.push_back(op);
      return WalkResult::skip();
    });
    for (Operation *op : ops)
      if (failed(import(op)))
        return failure();

    return eraseScalars(*main);
  }
};

} // namespace
} // namespace distopt

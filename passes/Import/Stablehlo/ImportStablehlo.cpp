#include "Calls.h"
#include "Manual.h"
#include "ShapeAssertions.h"
#include "Unsigned.h"
#include "distopt/NN/Signature.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Verify/States.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_IMPORTSTABLEHLO
#include "distopt/Passes/Passes.h.inc"

namespace {

bool endsRegion(Operation *op) {
  return !op->isRegistered() && op->getName().stripDialect() == "return" &&
         !op->getNextNode();
}

/// MLIR takes the regions of unknown ops on trust, even if they hold cycles.
WalkResult checkStructure(Operation *op) {
  for (Value operand : op->getOperands()) {
    Operation *maker = operand.getDefiningOp();
    if (maker && !maker->getParentOp()->isRegistered() &&
        !maker->isBeforeInBlock(maker->getBlock()->findAncestorOpInBlock(*op)))
      return op->emitOpError("uses a value before it is defined");
  }
  for (Region &region : op->getRegions())
    if (!op->isRegistered() &&
        (!region.hasOneBlock() || region.front().empty() ||
         !endsRegion(&region.front().back())))
      return op->emitOpError(
          "needs regions of one block that ends in a return");
  return WalkResult::advance();
}

class Importer {
public:
  explicit Importer(ModuleOp module) : module(module) {
    addElementwiseConverters(converters);
    addElementaryConverters(converters);
    addSpecialConverters(converters);
    addBitConverters(converters);
    addUnsignedConverters(converters);
    addShapeConverters(converters);
    addContractionConverters(converters);
    addIndexingConverters(converters);
    addControlConverters(converters);
    addDynamicConverters(converters);
    addSdyConverters(converters, sdy);
    addManualConverters(converters, sdy);
    addCollectiveConverters(converters, sdy);
  }

  LogicalResult run(func::FuncOp main) {
    if (module.walk(checkStructure).wasInterrupted() ||
        failed(importMeshes()) ||
        failed(blame(main, [&] { importSignature(main); })))
      return failure();
    ShapeAssertions assertions(main);
    if (failed(inlineCalls(main, sdy)))
      return failure();
    dropConstraintsOnElements(main);
    assertions.dropAssertions();
    makeSignless(main);
    auto check = [&](Operation *op) -> WalkResult {
      return checkSupported(op);
    };
    if (main.walk<WalkOrder::PreOrder>(check).wasInterrupted() ||
        failed(importRegions(main)) || failed(verify(module)))
      return failure();
    assertions.apply();
    return success();
  }

private:
  LogicalResult importMeshes() {
    for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
      if (op.getName().getStringRef() != "sdy.mesh" || !op.use_empty())
        continue;
      if (failed(blame(&op, [&] { sdy.addMesh(&op); })))
        return failure();
      op.erase();
    }
    return success();
  }

  void importSignature(func::FuncOp main) const {
    nn::SignatureEditor editor(main);
    auto import = [&](Type type, NamedAttrList &attrs) {
      if (dist::ShardingAttr sharding =
              sdy.read(attrs.erase(SdyReader::kSharding), type)[0])
        attrs.set(dist::kSharding, sharding);
    };
    for (auto [type, attrs] :
         llvm::zip(main.getArgumentTypes(), editor.arguments))
      import(type, attrs);
    for (auto &[value, attrs] : editor.results)
      import(value.getType(), attrs);
  }

  LogicalResult checkSupported(Operation *op) const {
    if (op->isRegistered())
      return success();
    if (auto target = op->getAttrOfType<StringAttr>("call_target_name"))
      return op->emitOpError("calls ") << target << ", which is not supported";
    if (!endsRegion(op) && !converters.contains(op->getName().getStringRef()))
      return op->emitOpError("is not supported");
    SmallVector<Value> values(op->getOperands());
    llvm::append_range(values, op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(values, region.getArguments());
    return success(llvm::all_of(
        values, [](Value value) { return succeeded(checkTensor(value)); }));
  }

  /// Code is imported from the inside out. A body of scalars is left to its
  /// op's converter.
  LogicalResult importRegions(Operation *parent) {
    for (Region &region : parent->getRegions())
      for (Operation &op : llvm::make_early_inc_range(region.getOps()))
        if ((!hasScalarBodies(&op) && failed(importRegions(&op))) ||
            (!op.isRegistered() && !endsRegion(&op) && failed(import(&op))))
          return failure();
    return success();
  }

  LogicalResult import(Operation *op) {
    Operation *previous = op->getPrevNode();
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    SmallVector<Value, 1> results;
    if (failed(blame(op, [&] {
          results = converters.at(op->getName().getStringRef())({op, builder});
          if (ValueRange(results).getTypes() != op->getResultTypes())
            throw Error(
                "has results whose types do not follow from its operands");
          results = sdy.constrain(builder, results,
                                  op->getDiscardableAttr(SdyReader::kSharding));
        })))
      return failure();
    for (Operation *made = op->getPrevNode(); made != previous;
         made = made->getPrevNode())
      if (failed(verify(made)))
        return failure();

    for (Value &result : results)
      result = foldBroadcastConstant(builder, result);
    op->replaceAllUsesWith(results);
    op->erase();
    return success();
  }

  /// Converters look for constants, which JAX broadcasts from scalars.
  static Value foldBroadcastConstant(OpBuilder &builder, Value value) {
    SmallVector<Value> folded;
    auto broadcast = value.getDefiningOp<nn::BroadcastOp>();
    if (broadcast && broadcast.getInput().getDefiningOp<nn::ConstantOp>() &&
        succeeded(builder.tryFold(broadcast, folded)) && !folded.empty())
      return folded[0];
    return value;
  }

  ModuleOp module;
  Converters converters;
  SdyReader sdy;
};

struct ImportStablehloPass : impl::ImportStablehloBase<ImportStablehloPass> {
  static LogicalResult run(ModuleOp module) {
    FailureOr<func::FuncOp> main = findMain(module);
    return failed(main) ? failure() : Importer(module).run(*main);
  }

  void runOnOperation() override {
    if (failed(runForAnySize(getOperation(), run)))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt

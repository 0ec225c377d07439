// Replaces StableHLO, CHLO and Shardy by `nn` and `dist`.
//
// Their ops are parsed in MLIR's generic form, and are known only by name. The
// pass inlines all calls, removes unsigned types, and then hands each op to the
// converter for its name. For example,
//
//   "stablehlo.dot_general"(%x, %w) <{dot_dimension_numbers = #stablehlo.dot<
//       lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}>
//
// becomes `nn.matmul "ab,bB->aB" %x, %w`. The new ops are verified at once, so
// a converter need not repeat the checks of `nn`.
//
// `Foreign/` reads such ops, `Ops/` converts those of StableHLO and CHLO, and
// `Shardy/` converts shardings, manual computations and collectives.

#include "Calls.h"
#include "ShapeAssertions.h"
#include "Unsigned.h"
#include "distopt/NN/Signature.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Import/Formulas/ExpandFormulas.h"
#include "passes/Import/Stablehlo/Ops/Families.h"
#include "passes/Import/Stablehlo/Shardy/Manual.h"
#include "passes/Verify/States.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace distopt::stablehlo;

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
    addReductionConverters(converters);
    addPoolingConverters(converters);
    addSortingConverters(converters);
    addIndexingConverters(converters);
    addControlConverters(converters);
    addDynamicConverters(converters);
    addSdyConverters(converters, sdy);
    addManualConverters(converters, sdy);
    addCollectiveConverters(converters, sdy);
  }

  LogicalResult run(func::FuncOp main) {
    if (module.walk(checkStructure).wasInterrupted() ||
        failed(importMeshes()) || failed(importSignature(main)))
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
    // The assertions simplify by the ties between dims. A convolution has those
    // only once it is expanded.
    if (module->hasAttr(dist::kPlaceholderSize) &&
        failed(expandFormulas(module)))
      return failure();
    assertions.apply();
    return success();
  }

private:
  LogicalResult importMeshes() {
    for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
      if (op.getName().getStringRef() != "sdy.mesh" || !op.use_empty())
        continue;
      if (failed(sdy.addMesh(&op)))
        return failure();
      op.erase();
    }
    return success();
  }

  LogicalResult importSignature(func::FuncOp main) const {
    nn::SignatureEditor editor(main);
    auto import = [&](Type type, NamedAttrList &attrs) -> LogicalResult {
      Shardings shardings;
      if (sdy.read(main, attrs.erase(SdyReader::kSharding), type, shardings))
        return failure();
      if (shardings[0])
        attrs.set(dist::kSharding, shardings[0]);
      return success();
    };
    for (auto [type, attrs] :
         llvm::zip(main.getArgumentTypes(), editor.arguments))
      if (failed(import(type, attrs)))
        return failure();
    for (auto &[value, attrs] : editor.results)
      if (failed(import(value.getType(), attrs)))
        return failure();
    return success();
  }

  LogicalResult checkSupported(Operation *op) const {
    if (op->isRegistered())
      return success();
    if (auto target = op->getAttrOfType<StringAttr>("call_target_name"))
      return op->emitOpError("calls ") << target << ", which is not supported";
    if (!endsRegion(op) && !converters.supports(op))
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
    FailureOr<Values> results = converters.convert({op, builder, converters});
    if (failed(results) ||
        sdy.constrain(op, op->getDiscardableAttr(SdyReader::kSharding), builder,
                      *results))
      return failure();
    for (Operation *made = op->getPrevNode(); made != previous;
         made = made->getPrevNode())
      if (failed(verify(made)))
        return failure();

    for (Value &result : *results)
      result = foldBroadcastConstant(builder, result);
    op->replaceAllUsesWith(*results);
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

struct ImportStablehloPass
    : ModulePass<impl::ImportStablehloBase<ImportStablehloPass>,
                 Sizes::TwoPlaceholders> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> main = findMain(module);
    return failed(main) ? failure() : Importer(module).run(*main);
  }
};

} // namespace
} // namespace distopt

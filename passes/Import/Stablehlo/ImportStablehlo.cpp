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
// The arguments' dynamic dims get named sizes first, and each converter works
// out those of its results.
//
// `Foreign/` reads such ops, `Ops/` converts those of StableHLO and CHLO, and
// `Shardy/` converts shardings, manual computations and collectives.

#include "ImportStablehlo.h"

#include "Calls.h"
#include "ShapeAssertions.h"
#include "Unsigned.h"
#include "distopt/NN/Signature.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/Naming.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Analysis/TensorLimits.h"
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
  Importer(ModuleOp module, func::FuncOp main) : module(module), main(main) {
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

  const Ties &ties() const { return converters.ties; }

  /// `shapes` has each argument's, or is empty if none is dynamic.
  LogicalResult run(ArrayRef<Sizes> shapes) {
    if (module.walk(checkStructure).wasInterrupted() ||
        failed(importMeshes()) || failed(importSignature(main)))
      return failure();
    assertions.emplace(main);
    if (failed(inlineCalls(main, sdy)))
      return failure();
    dropConstraintsOnElements(main);
    assertions->dropAssertions();
    makeSignless(main);
    auto check = [&](Operation *op) -> WalkResult {
      return checkSupported(op, !shapes.empty());
    };
    if (main.walk<WalkOrder::PreOrder>(check).wasInterrupted())
      return failure();
    for (auto [argument, shape] : llvm::zip(main.getArguments(), shapes)) {
      argument.setType(dist::withShape(argument.getType(), shape));
      if (failed(checkTensor(argument)))
        return failure();
    }
    if (failed(importRegions(main)))
      return failure();
    return shapes.empty() ? verify(module) : finishNaming(module, main);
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

  LogicalResult checkSupported(Operation *op, bool isDynamic) const {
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
    return success(llvm::all_of(values, [&](Value value) {
      return succeeded(isDynamic ? checkElements(value) : checkTensor(value));
    }));
  }

  /// Code is imported from the inside out. A body of scalars is left to its
  /// op's converter.
  LogicalResult importRegions(Operation *parent) {
    for (Region &region : parent->getRegions())
      for (Operation &op : llvm::make_early_inc_range(region.getOps()))
        if (failed(visit(&op)) || (assertions->areApplied() && !ties().empty()))
          return failure();
    return success();
  }

  LogicalResult visit(Operation *op) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    StringRef name = op->getName().getStringRef();
    if (name == "stablehlo.while")
      enterLoop(op);
    if (name == "sdy.manual_computation" &&
        enterManualComputation({op, builder, converters}, sdy))
      return failure();
    if (!hasScalarBodies(op) && failed(importRegions(op)))
      return failure();
    // Inlining has left constraints, which keep their input's sizes.
    if (auto constraint = dyn_cast<dist::ConstraintOp>(op))
      constraint.getResult().setType(constraint.getInput().getType());
    if (op->isRegistered())
      return assertions->apply(op, converters.ties);
    try {
      return endsRegion(op) ? success() : import(op);
    } catch (const NeedsStaticSize &) {
      return op->emitOpError("needs the size of a dynamic dim as a number; "
                             "give the arguments' shapes");
    }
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

    if (!llvm::all_of(*results,
                      [](Value each) { return succeeded(checkTensor(each)); }))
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
  func::FuncOp main;
  std::optional<ShapeAssertions> assertions;
  Converters converters;
  SdyReader sdy;
};

/// Imports a copy of the module, and starts over if that ties some symbols.
LogicalResult importDynamic(ModuleOp module, SmallVector<Sizes> shapes) {
  while (true) {
    OwningOpRef<ModuleOp> copy = module.clone();
    Importer importer(*copy, copy->lookupSymbol<func::FuncOp>("main"));
    if (succeeded(
            runInSizeScope(*copy, [&] { return importer.run(shapes); }))) {
      module.getBodyRegion().takeBody(copy->getBodyRegion());
      module->setAttrs((*copy)->getAttrDictionary());
      return success();
    }
    if (importer.ties().empty())
      return failure();
    for (Sizes &shape : shapes)
      shape = shape.resized(
          [&](Size size) { return importer.ties().applied(size); });
  }
}

struct ImportStablehloPass
    : ModulePass<impl::ImportStablehloBase<ImportStablehloPass>,
                 DynamicDims::AsGiven> {
  explicit ImportStablehloPass(NamedShapes given = {})
      : given(std::move(given)) {}

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> main = findMain(module);
    if (failed(main) || failed(checkSizes(module)))
      return failure();
    auto stopAtForeign = [](Operation *op) {
      return WalkResult(success(op->isRegistered()));
    };
    if (!hasDynamicDims(module) || !module.walk(stopAtForeign).wasInterrupted())
      return Importer(module, *main).run({});
    for (BlockArgument argument : main->getArguments())
      if (!isa<RankedTensorType>(argument.getType()) &&
          failed(checkElements(argument)))
        return failure();
    FailureOr<SmallVector<Sizes>> shapes = shapesOfArguments(*main, given);
    return failed(shapes) ? failure() : importDynamic(module, *shapes);
  }

  NamedShapes given;
};

} // namespace

std::unique_ptr<Pass> createImportStablehloFor(NamedShapes shapes) {
  return std::make_unique<ImportStablehloPass>(std::move(shapes));
}

} // namespace distopt

#include "../Entry.h"
#include "ForeignOp.h"
#include "Sdy.h"
#include "distopt/NN/Signature.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace distopt {

#define GEN_PASS_DEF_IMPORTSTABLEHLO
#include "distopt/Passes/Passes.h.inc"

namespace {

constexpr StringLiteral kSdySharding = "sdy.sharding";

/// Runs `work`, and reports what it throws as said of `op`.
LogicalResult blame(Operation *op, function_ref<void()> work) {
  try {
    work();
    return success();
  } catch (const Error &error) {
    return op->emitOpError(error.what());
  } catch (const std::out_of_range &) {
    return op->emitOpError("has attributes that do not fit its types");
  }
}

class Importer {
public:
  explicit Importer(ModuleOp module) : module(module), symbols(module) {
    addElementwiseConverters(converters);
    addShapeConverters(converters);
    addContractionConverters(converters);
    addIndexingConverters(converters);
    for (const char *name : {"sdy.sharding_constraint", "sdy.reshard"})
      converters[name] = [&](ForeignOp op) -> SmallVector<Value, 1> {
        return {constrain(op.builder, op.operand(0),
                          sdy.read(op.op->getAttr("sharding"))[0])};
      };
  }

  LogicalResult run(func::FuncOp main) {
    for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
      if (op.getName().getStringRef() != "sdy.mesh")
        continue;
      if (failed(blame(&op, [&] { sdy.addMesh(&op); })))
        return failure();
      op.erase();
    }
    if (failed(blame(main, [&] { importSignature(main); })))
      return failure();
    for (Operation &op :
         llvm::make_early_inc_range(main.front().without_terminator()))
      if (failed(import(&op)))
        return failure();
    for (Operation *callee : inlined)
      callee->erase();
    return verify(module);
  }

private:
  static Value constrain(ImplicitLocOpBuilder &builder, Value value,
                         dist::ShardingAttr sharding) {
    return sharding ? dist::ConstraintOp::create(builder, value, sharding)
                    : value;
  }

  void importSignature(func::FuncOp main) const {
    nn::SignatureEditor editor(main);
    auto import = [&](NamedAttrList &attrs) {
      if (Attribute given = attrs.erase(kSdySharding))
        if (dist::ShardingAttr sharding = sdy.read(given)[0])
          attrs.set(dist::kSharding, sharding);
    };
    llvm::for_each(editor.arguments, import);
    for (nn::SignatureEditor::Result &result : editor.results)
      import(result.attrs);
  }

  LogicalResult import(Operation *op) {
    if (auto call = dyn_cast<func::CallOp>(op))
      return inlineCall(call);
    if (op->isRegistered())
      return success();
    auto converter = converters.find(op->getName().getStringRef());
    if (converter == converters.end())
      return op->emitOpError("is not supported");
    for (ValueRange values :
         {ValueRange(op->getOperands()), ValueRange(op->getResults())})
      for (Value value : values)
        if (failed(checkTensor(value)))
          return failure();

    Operation *previous = op->getPrevNode();
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    SmallVector<Value, 1> results;
    if (failed(blame(op, [&] {
          results = converter->second({op, builder});
          if (ValueRange(results).getTypes() != op->getResultTypes())
            throw Error(
                "has results whose types do not follow from its operands");
          if (Attribute given = op->getDiscardableAttr(kSdySharding))
            for (auto [result, sharding] : llvm::zip(results, sdy.read(given)))
              result = constrain(builder, result, sharding);
        })))
      return failure();
    for (Operation *made = op->getPrevNode(); made != previous;
         made = made->getPrevNode())
      if (failed(verify(made)))
        return failure();

    // Converters look for constants, which JAX broadcasts from scalars.
    SmallVector<Value> folded;
    if (auto broadcast = results[0].getDefiningOp<nn::BroadcastOp>();
        broadcast && broadcast.getInput().getDefiningOp<nn::ConstantOp>() &&
        succeeded(builder.tryFold(broadcast, folded)) && !folded.empty())
      results[0] = folded[0];
    op->replaceAllUsesWith(results);
    op->erase();
    return success();
  }

  /// Each call gets code of its own, and so shardings of its own.
  LogicalResult inlineCall(func::CallOp call) {
    constexpr size_t kMaxDepth = 200;
    constexpr int64_t kMaxOps = 10'000'000;
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!callee.getBody().hasOneBlock())
      return call.emitOpError("needs a callee with one block");
    if (callee == call->getParentOp() || active.contains(callee))
      return call.emitOpError("is recursive, which is not supported");
    numInlined += callee.front().getOperations().size();
    if (active.size() == kMaxDepth || numInlined > kMaxOps)
      return call.emitOpError() << "is past the limit of " << kMaxDepth
                                << " nested calls or " << kMaxOps << " ops";
    active.insert(callee);
    inlined.insert(callee);

    OpBuilder builder(call);
    IRMapping mapping;
    mapping.map(callee.getArguments(), call.getOperands());
    // The terminator's copy keeps track of the results as they are replaced.
    SmallVector<Operation *> copies;
    for (Operation &op : callee.front())
      copies.push_back(builder.clone(op, mapping));
    Operation *end = copies.pop_back_val();
    for (Operation *copy : copies)
      if (failed(import(copy)))
        return failure();
    call.replaceAllUsesWith(end->getOperands());
    end->erase();
    call.erase();
    active.erase(callee);
    return success();
  }

  ModuleOp module;
  SymbolTable symbols;
  Converters converters;
  SdyReader sdy;
  DenseSet<Operation *> active;
  SetVector<Operation *> inlined;
  int64_t numInlined = 0;
};

struct ImportStablehloPass : impl::ImportStablehloBase<ImportStablehloPass> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> main = findMain(getOperation());
    if (failed(main) || failed(Importer(getOperation()).run(*main)))
      signalPassFailure();
  }
};

} // namespace
} // namespace distopt

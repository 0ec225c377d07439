#include "Calls.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace distopt::stablehlo {
namespace {

class Inliner {
public:
  Inliner(func::FuncOp main, const SdyReader &sdy)
      : symbols(main->getParentOp()), sdy(sdy), active{main} {}

  LogicalResult visit(Operation *op) {
    StringRef name = op->getName().getStringRef();
    if (auto call = dyn_cast<func::CallOp>(op))
      return inlineFunction(op, call.getCalleeAttr());
    if (name == "stablehlo.composite")
      return inlineFunction(
          op, op->getAttrOfType<FlatSymbolRefAttr>("decomposition"));
    if (op->getAttr("call_target_name") ==
        StringAttr::get(op->getContext(), "stablehlo.dynamic_reduce_window"))
      return takeBody(op);
    if (name == "sdy.named_computation" && op->getNumRegions() == 1)
      return inlineBody(op, op);
    for (Region &region : op->getRegions())
      for (Operation &inner : llvm::make_early_inc_range(region.getOps()))
        if (failed(visit(&inner)))
          return failure();
    return success();
  }

  void eraseCallees() {
    for (Operation *callee : inlined)
      callee->erase();
  }

private:
  /// Makes a custom call into the op that it names, with its callee as a body.
  LogicalResult takeBody(Operation *call) {
    auto names = call->getAttrOfType<ArrayAttr>("called_computations");
    auto name = names && names.size() == 1
                    ? dyn_cast<FlatSymbolRefAttr>(names[0])
                    : nullptr;
    auto callee = name ? symbols.lookup<func::FuncOp>(name.getAttr()) : nullptr;
    if (!callee || !callee.getBody().hasOneBlock() ||
        callee.getName() == "main")
      return call->emitOpError("needs a callee with one block");
    inlined.insert(callee);
    OperationState state(call->getLoc(),
                         call->getAttrOfType<StringAttr>("call_target_name"),
                         call->getOperands(), call->getResultTypes());
    IRMapping mapping;
    callee.getBody().cloneInto(state.addRegion(), mapping);
    Operation *end = &state.regions[0]->front().back();
    OpBuilder(end).create(OperationState(end->getLoc(), "stablehlo.return",
                                         end->getOperands(), {}));
    end->erase();
    call->replaceAllUsesWith(OpBuilder(call).create(state));
    call->erase();
    return success();
  }

  LogicalResult inlineFunction(Operation *call, FlatSymbolRefAttr name) {
    auto callee = name ? symbols.lookup<func::FuncOp>(name.getAttr()) : nullptr;
    if (!callee || !callee.getBody().hasOneBlock())
      return call->emitOpError("needs a callee with one block");
    if (!active.insert(callee).second)
      return call->emitOpError("is recursive, which is not supported");
    inlined.insert(callee);
    LogicalResult result = inlineBody(call, callee);
    active.erase(callee);
    return result;
  }

  /// `owner` is the function or the named computation that holds the body.
  LogicalResult inlineBody(Operation *call, Operation *owner) {
    constexpr size_t kMaxDepth = 200;
    constexpr size_t kMaxOps = 10'000'000;
    Block &body = owner->getRegion(0).front();
    if (body.getArgumentTypes() != call->getOperandTypes() ||
        body.back().getOperandTypes() != call->getResultTypes())
      return call->emitOpError("has other types than its callee");
    body.walk([&](Operation *) { ++numInlined; });
    if (active.size() > kMaxDepth || numInlined > kMaxOps)
      return call->emitOpError() << "is past the limit of " << kMaxDepth
                                 << " nested calls or " << kMaxOps << " ops";

    SmallVector<Operation *> copies;
    if (replaceByCopy(call, owner, copies))
      return failure();
    call->erase();
    return success(llvm::all_of(
        copies, [&](Operation *copy) { return succeeded(visit(copy)); }));
  }

  /// Copies the body before the call, and gives the call's uses its results.
  ParseResult replaceByCopy(Operation *call, Operation *owner,
                            SmallVector<Operation *> &copies) {
    ImplicitLocOpBuilder builder(call->getLoc(), call);
    // A named computation has a list of shardings, and a function has them in
    // its signature.
    auto constrain = [&](Values &values, StringRef list,
                         StringRef signature) -> ParseResult {
      if (sdy.constrain(call, owner->getAttr(list), builder, values))
        return failure();
      if (auto attrs = owner->getAttrOfType<ArrayAttr>(signature);
          attrs && owner != call)
        for (auto [value, own] :
             llvm::zip(values, attrs.getAsRange<DictionaryAttr>()))
          if (sdy.constrain(call, own.get(SdyReader::kSharding), builder,
                            value))
            return failure();
      return success();
    };

    Values arguments(call->getOperands()), results;
    if (constrain(arguments, "in_shardings", "arg_attrs"))
      return failure();
    Block &body = owner->getRegion(0).front();
    IRMapping mapping;
    mapping.map(body.getArguments(), arguments);
    for (Operation &op : llvm::drop_end(body))
      copies.push_back(builder.clone(op, mapping));
    for (Value value : body.back().getOperands())
      results.push_back(mapping.lookupOrDefault(value));
    if (constrain(results, "out_shardings", "res_attrs") ||
        sdy.constrain(call, call->getDiscardableAttr(SdyReader::kSharding),
                      builder, results))
      return failure();
    call->replaceAllUsesWith(results);
    return success();
  }

  SymbolTable symbols;
  const SdyReader &sdy;
  DenseSet<Operation *> active;
  SetVector<Operation *> inlined;
  size_t numInlined = 0;
};

} // namespace

LogicalResult inlineCalls(func::FuncOp main, const SdyReader &sdy) {
  Inliner inliner(main, sdy);
  if (failed(inliner.visit(main)))
    return failure();
  inliner.eraseCallees();
  return success();
}

} // namespace distopt::stablehlo

#include "Calls.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace distopt {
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
    if (failed(blame(call, [&] { copies = replaceByCopy(call, owner); })))
      return failure();
    call->erase();
    return success(llvm::all_of(
        copies, [&](Operation *copy) { return succeeded(visit(copy)); }));
  }

  SmallVector<Operation *> replaceByCopy(Operation *call, Operation *owner) {
    ImplicitLocOpBuilder builder(call->getLoc(), call);
    auto constrain = [&](ValueRange values, StringRef list,
                         StringRef signature) {
      SmallVector<Value, 1> results =
          sdy.constrain(builder, values, owner->getAttr(list));
      if (auto attrs = owner->getAttrOfType<ArrayAttr>(signature);
          attrs && owner != call)
        for (auto [value, own] :
             llvm::zip(results, attrs.getAsRange<DictionaryAttr>()))
          value =
              sdy.constrain(builder, value, own.get(SdyReader::kSharding))[0];
      return results;
    };

    Block &body = owner->getRegion(0).front();
    IRMapping mapping;
    mapping.map(body.getArguments(),
                constrain(call->getOperands(), "in_shardings", "arg_attrs"));
    SmallVector<Operation *> copies;
    for (Operation &op : llvm::drop_end(body))
      copies.push_back(builder.clone(op, mapping));
    auto results =
        llvm::map_to_vector(body.back().getOperands(), [&](Value value) {
          return mapping.lookupOrDefault(value);
        });
    call->replaceAllUsesWith(
        sdy.constrain(builder, constrain(results, "out_shardings", "res_attrs"),
                      call->getDiscardableAttr(SdyReader::kSharding)));
    return copies;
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

} // namespace distopt

// Two passes that expose a program's intermediate values, so that a sharded run
// can be compared with a run on one device op by op.
//
// The first pass writes a number and a name into each op's location, before the
// two compilations differ. The second runs once shardings are chosen, so that
// it cannot change them. It makes each numbered value a result of `@main`, with
// a name such as `op 7, nn.add at model.mlir:12:8`. Results with equal names in
// the two runs must then be equal.

#include "distopt/NN/Signature.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "passes/Analysis/Locality.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_NUMBEROPS
#define GEN_PASS_DEF_PROBE
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Returns a name such as `op 7, nn.add at model.mlir:12:8`.
std::string nameOf(Operation *op, size_t number) {
  std::string name = concat(kProbePrefix, number, ", ", describe(op));
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    name += concat(" at ", place.getFilename().str(), ":", place.getLine(), ":",
                   place.getColumn());
  return name;
}

struct NumberOpsPass : ModulePass<impl::NumberOpsBase<NumberOpsPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    Builder builder(&getContext());
    for (auto [number, op] :
         llvm::enumerate(function->front().without_terminator())) {
      // An optimizer magnifies mere rounding, which would hide the real cause.
      if (PlaceAttr place = getPlace(&op);
          place && place.getPhase() == Phase::After)
        continue;
      op.setLoc(builder.getFusedLoc(
          op.getLoc(),
          builder.getArrayAttr({builder.getI64IntegerAttr(number),
                                builder.getStringAttr(nameOf(&op, number))})));
    }
    return success();
  }
};

struct ProbePass : ModulePass<impl::ProbeBase<ProbePass>> {
  /// Maps each op's number to its name, and to the first copy of that op.
  static std::map<int64_t, std::pair<std::string, Operation *>>
  findNumbered(func::FuncOp function) {
    std::map<int64_t, std::pair<std::string, Operation *>> numbered;
    for (Operation &op : function.front().without_terminator()) {
      auto fused = dyn_cast<FusedLocWith<ArrayAttr>>(op.getLoc());
      ArrayAttr label = fused ? fused.getMetadata() : ArrayAttr();
      if (label && label.size() == 2 && isa<IntegerAttr>(label[0]) &&
          isa<StringAttr>(label[1]) && !isa<ConstraintOp, RemeshOp>(op))
        numbered.try_emplace(cast<IntegerAttr>(label[0]).getInt(),
                             cast<StringAttr>(label[1]).str(), &op);
    }
    return numbered;
  }

  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Selected);
    if (failed(function))
      return failure();
    MeshAttr mesh = getMesh(*function);
    Axes time = mesh.getValue().timeAxes();
    Locality locality(*function);
    nn::SignatureEditor editor(*function);
    size_t numOld = editor.results.size();
    for (const auto &[number, entry] : findNumbered(*function)) {
      const auto &[name, op] = entry;
      for (OpResult value : op->getResults()) {
        // Only a value that the host can put together is probed.
        const Layout &layout = getLayout(value);
        Layout accumulated = layout.without(time);
        if (!locality.of(value).empty() ||
            accumulated.shardingAxes() != subtract(layout.shardingAxes(), time))
          continue;
        editor.addResult(
            value, op->getNumResults() == 1
                       ? name
                       : concat(name, ", result ", value.getResultNumber()));
        NamedAttrList &attrs = editor.results.back().attrs;
        attrs.set(kSharding, ShardingAttr::get(mesh, accumulated));
        attrs.set(kStages, DenseI64ArrayAttr::get(&getContext(),
                                                  getPlace(op).getStages()));
      }
    }
    std::ranges::rotate(editor.results, editor.results.begin() + numOld);
    return success();
  }
};

} // namespace
} // namespace distopt

// Finds local regions by a forward dataflow analysis. A `dist.to_local` adds
// its axes to a value, a `dist.from_local` removes its axes, and any other op's
// results are local along all axes of its operands:
//
//   %rows = dist.to_local %x as <#mesh, [{dp}, {}]>     local along dp
//   %y = nn.matmul "mk,kn->mn" %rows, %w                local along dp
//   %z = dist.from_local %y as <#mesh, [{dp}, {}]>      not local
//
// The results of a loop or a branch are also local along the axes of its
// condition, since ranks may take different paths. The walk repeats until
// nothing changes.

#include "Locality.h"

#include "Bodies.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

static Axes unite(Axes axes, const Axes &more) {
  llvm::append_range(axes, subtract(more, axes));
  return Layout().withPartial(axes).partial;
}

Locality::Locality(func::FuncOp function) : function(function) {
  // What a loop carries may become local only in a later run.
  do {
    changed = false;
    visit(function.front(), {});
  } while (changed);
}

void Locality::add(Value value, const Axes &axes) {
  if (Axes all = unite(of(value), axes); all != of(value)) {
    values[value] = all;
    changed = true;
  }
}

void Locality::visit(Block &block, const Axes &deciding) {
  decidedAlong[&block] = deciding;
  for (Operation &op : block.without_terminator()) {
    if (auto control = dyn_cast<ControlOpInterface>(op)) {
      visit(control, deciding);
      continue;
    }
    Axes own;
    for (Value operand : op.getOperands())
      own = unite(own, of(operand));
    Axes ofResults = own;
    if (auto enter = dyn_cast<ToLocalOp>(op)) {
      ofResults = own = unite(own, enter.getLocalAxes());
    } else if (auto leave = dyn_cast<FromLocalOp>(op)) {
      ofResults = subtract(own, leave.getLocalAxes());
      own = unite(own, leave.getLocalAxes());
    }
    if (!own.empty() || !deciding.empty())
      ops[&op] = unite(own, deciding);
    for (Value result : op.getResults())
      add(result, ofResults);
  }
}

void Locality::visit(ControlOpInterface op, const Axes &deciding) {
  Axes condition = op.getRuns() ? Axes() : of(op->getOperand(0));
  Axes all = deciding;
  for (const TiedValues &tied : tiedValuesOf(op)) {
    Axes axes = tied.hasResult() ? condition : Axes();
    for (OpOperand *source : tied.sources)
      axes = unite(axes, of(source->get()));
    for (Value target : tied.targets)
      add(target, axes);
    all = unite(all, axes);
  }
  if (!all.empty())
    ops[op] = all;
  for (Region &region : op->getRegions())
    visit(region.front(), unite(deciding, condition));
}

LogicalResult Locality::verify() const {
  if (ops.empty())
    return success();
  for (Operation *op : opsIn(function)) {
    if (auto enter = dyn_cast<ToLocalOp>(op);
        enter && overlaps(of(enter.getInput()), enter.getLocalAxes()))
      return op->emitOpError("takes a value that is local along one of its "
                             "axes already");
    if (auto leave = dyn_cast<FromLocalOp>(op);
        leave &&
        overlaps(decidedAlong.at(op->getBlock()), leave.getLocalAxes()))
      return op->emitOpError(
          "could hang: the ranks that it joins may disagree on the condition "
          "of the loop or the branch around it");
    for (Value result : op->getResults())
      if (getSharding(result) && !isa<ToLocalOp, FromLocalOp>(op) &&
          overlaps(of(op), getLayout(result).usedAxes()))
        return op->emitOpError("is in a local region, and cannot be sharded by "
                               "that region's axes");
  }
  return success();
}

void Locality::annotate() const {
  for (const auto &[op, axes] : ops)
    op->setDiscardableAttr(kLocal, AxesAttr::get(getMesh(function), axes));
}

bool hasLocalRegions(ModuleOp module) {
  return module
      .walk([](Operation *op) {
        return WalkResult(failure(isa<ToLocalOp, FromLocalOp>(op)));
      })
      .wasInterrupted();
}

Value buildSumOverRanks(ImplicitLocOpBuilder &builder, MeshAttr mesh,
                        Value value, const Axes &axes) {
  Layout partial = Layout::replicated(shapeOf(value)).withPartial(axes);
  return FromLocalOp::create(builder, value.getType(), value,
                             ShardingAttr::get(mesh, partial), AxesAttr());
}

LogicalResult stackLocalResults(func::FuncOp function) {
  Locality locality(function);
  Operation *end = function.front().getTerminator();
  nn::SignatureEditor editor(function);
  for (nn::SignatureEditor::Result &result : editor.results) {
    Axes axes = locality.of(result.value);
    if (axes.empty())
      continue;
    if (result.attrs.get(kUpdates) || result.attrs.get(kSharding))
      return emitError(result.value.getLoc(),
                       "this differs from rank to rank, so it cannot update an "
                       "argument or be a sharded result; use dist.from_local");
    InheritingBuilder builder(end);
    builder.setPlace(getPlace(result.value));
    Layout stack = Layout::replicated(shapeOf(result.value));
    stack.dims.insert(stack.dims.begin(), DimLayout({{sizeOf(axes), axes}}));
    Sizes shard = stack.shape();
    shard[0] = 1;
    nn::Expr own = nn::Expr(builder, result.value).reshape(shard);
    result.value = FromLocalOp::create(
        builder, withShape(own.type(), stack.shape()), own,
        ShardingAttr::get(getMesh(function), stack), AxesAttr());
  }
  return success();
}

} // namespace distopt

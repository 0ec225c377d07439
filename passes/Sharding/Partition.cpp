// `dist-partition` is the SPMD partitioner: it rewrites the program from global
// shapes to local shapes. Uneven shards are not padded. Instead, ranks whose
// shards all have equal shapes form a rank class, and each class gets a module
// with its own localized copy of the program (Localize.h).
//
// For example, [5{x}] with x = 4 has shards of 2, 2, 1 and 0 elements, which
// makes three programs. Even shardings make one program, however large the mesh
// is. Uneven micro-batches make variants of a task within one program.
//
// A size that is a formula makes no classes yet. Its shard is a formula of the
// rank's coordinates, such as `shard(batch, 4, @0)`, and the classes follow
// when the sizes are bound.

#include "Localize.h"
#include "distopt/NN/Signature.h"
#include "distopt/Sharding/RankClasses.h"
#include "distopt/Support/Error.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_PARTITION
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Records the global shapes, which the host needs to shard and to assemble
/// tensors.
void recordGlobalShapes(func::FuncOp main) {

  nn::SignatureEditor editor(main);
  for (auto [argument, attrs] :
       llvm::zip(main.getArguments(), editor.arguments))
    attrs.set(kShape, sizesAttr(main.getContext(), shapeOf(argument)));
  for (nn::SignatureEditor::Result &result : editor.results)
    result.attrs.set(kShape,
                     sizesAttr(main.getContext(), shapeOf(result.value)));
}

/// Records the order of all arguments, since pruning leaves each stage only
/// some of them.
void recordTensorOrder(func::FuncOp main) {
  SmallVector<Attribute> names;
  for (BlockArgument argument : main.getArguments())
    if (auto name = TensorAttrs(argument).get<StringAttr>(kName))
      names.push_back(name);
  main->getParentOp()->setAttr(kTensorOrder, Builder(main).getArrayAttr(names));
}

class Partitioner {
public:
  Partitioner(ModuleOp module, func::FuncOp main)
      : module(module), main(main), symbols(module),
        mesh(getMesh(module).getValue()), classes(mesh) {}

  LogicalResult run() {
    if (failed(findClasses()))
      return failure();
    recordGlobalShapes(main);
    recordTensorOrder(main);
    auto old = llvm::to_vector(llvm::make_pointer_range(*module.getBody()));

    // One rank runs all micro-batches, so uneven micro-batches make variants of
    // a task and not further programs.
    std::vector<std::vector<Interval>> runs;
    Shape counts;
    for (int axis = 0; axis < std::ssize(mesh.axes); ++axis) {
      runs.push_back(classes.runsOf(axis));
      if (mesh.axes[axis].kind == AxisKind::Time)
        microBatchRuns =
            std::exchange(runs.back(), {{0, mesh.axes[axis].size}});
      counts.push_back(std::ssize(runs.back()));
    }
    forEachIndex(counts, [&](const Shape &indices) {
      std::vector<Interval> ranks;
      for (auto [axisRuns, index] : llvm::zip(runs, indices))
        ranks.push_back(axisRuns[index]);
      buildProgram(ranks);
    });
    for (Operation *op : old)
      op->erase();
    return success();
  }

private:
  LogicalResult findClasses() {
    SmallVector<func::FuncOp> functions{main};
    for (auto task : main.getOps<TaskOp>())
      functions.push_back(symbols.lookup<func::FuncOp>(task.getCallee()));
    DenseSet<std::pair<Attribute, Type>> seen;
    for (func::FuncOp function : functions) {
      for (Value value : valuesIn(function)) {
        ShardingAttr sharding = getRealSharding(value);
        if (!sharding)
          return emitError(value.getLoc(), "this has no sharding");
        if (!seen.insert({sharding, value.getType()}).second)
          continue;
        const Layout &layout = layoutOf(sharding, value.getType());

        if (sharding.getMeshAttr() == getMesh(module))
          classes.add(layout);
        else
          classes.add(layout, sharding.getMeshAttr().getValue());
      }
    }
    return success();
  }

  void buildProgram(const std::vector<Interval> &ranks) {
    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto program = ModuleOp::create(builder, module.getLoc());
    setRanks(program, ranks);
    builder.setInsertionPointToEnd(program.getBody());
    Coordinates first;
    for (Interval range : ranks)
      first.push_back(range.offset);
    auto addLocal = [&](func::FuncOp function, int64_t microBatch) {
      auto local = cast<func::FuncOp>(builder.clone(*function));
      localize(local, mesh.moved(first, AxisKind::Time, microBatch));
      return local;
    };

    func::FuncOp localMain = addLocal(main, 0);
    builder.setInsertionPoint(localMain);
    for (auto task : localMain.getOps<TaskOp>()) {
      auto function = symbols.lookup<func::FuncOp>(task.getCallee());
      addLocal(function, 0);
      if (!getPlace(task.getOperation()).isRepeated() ||
          microBatchRuns.size() < 2)
        continue;
      SmallVector<Attribute> variants;
      SmallVector<int64_t> firsts;
      for (Interval run : llvm::drop_begin(microBatchRuns)) {
        func::FuncOp variant = addLocal(function, run.offset);
        variant.setName(concat(function.getName().str(), ".from", run.offset));
        variants.push_back(FlatSymbolRefAttr::get(variant));
        firsts.push_back(run.offset);
      }
      task.setVariantsAttr(builder.getArrayAttr(variants));
      task.setFirsts(firsts);
    }
    builder.setInsertionPointToEnd(program.getBody());
    for (auto schedule : module.getOps<ScheduleOp>())
      builder.clone(*schedule);
  }

  ModuleOp module;
  func::FuncOp main;
  SymbolTable symbols;
  const Mesh &mesh;
  RankClasses classes;
  std::vector<Interval> microBatchRuns;
};

struct PartitionPass : ModulePass<impl::PartitionBase<PartitionPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> main = requireOutlinedEntry(module);
    if (failed(main))
      return failure();
    if (module.getOps<ScheduleOp>().empty())
      return module.emitError(
          "the tasks have no order; run dist-schedule first");
    LogicalResult partitioned = Partitioner(module, *main).run();
    setStatistic("rank classes", llvm::range_size(module.getOps<ModuleOp>()));
    return partitioned;
  }
};

} // namespace
} // namespace distopt

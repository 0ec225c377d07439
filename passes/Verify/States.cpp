// Checks a pass's preconditions. A pass names the `State` that it needs, and
// the program's annotations show whether it has come that far. Nothing records
// which passes have run, so a file that is annotated by hand is accepted too.
//
// Each error names the pass that supplies what is missing. For example, a pass
// that needs `State::Complete` and meets a value without a sharding reports:
//
//   this has no sharding; run dist-complete first

#include "States.h"

#include "Chunks.h"
#include "Soundness.h"
#include "distopt/NN/Signature.h"
#include "distopt/Support/Limits.h"
#include "distopt/Support/Spelling.h"
#include "distopt/Support/Text.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Causes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

namespace {

/// What a function holds, from one walk over it.
struct Contents {
  explicit Contents(func::FuncOp function)
      : function(function), ops(opsIn(function)) {}

  /// Returns whether `holds` for each value of the function.
  bool allValues(function_ref<bool(Value)> holds) const {
    auto ofBodies = [&](Operation *op) {
      return llvm::all_of(op->getRegions(), [&](Region &region) {
        return llvm::all_of(region.getArguments(), holds);
      });
    };
    return ofBodies(function) && llvm::all_of(ops, [&](Operation *op) {
             return llvm::all_of(op->getResults(), holds) &&
                    (op->getNumRegions() == 0 || !isa<ControlOpInterface>(op) ||
                     ofBodies(op));
           });
  }

  func::FuncOp function;
  SmallVector<Operation *> ops;
};

} // namespace

static SetVector<MeshAttr> meshesOf(const Contents &contents) {
  func::FuncOp function = contents.function;
  SetVector<MeshAttr> meshes;
  auto add = [&](ShardingAttr sharding) {
    if (sharding)
      meshes.insert(sharding.getMeshAttr());
  };
  for (BlockArgument argument : function.getArguments())
    add(getSharding(argument));
  for (Operation *op : contents.ops) {
    for (Value result : op->getResults())
      add(getSharding(result));
    for (OpOperand &operand : op->getOpOperands())
      add(getNeed(operand));
    if (isa<ToLocalOp, FromLocalOp>(op))
      add(op->getAttrOfType<ShardingAttr>("blocks"));
  }
  return meshes;
}

SetVector<MeshAttr> meshesOf(func::FuncOp function) {
  return meshesOf(Contents(function));
}

/// The first mesh that has all ranks, or else a new one that does.
static MeshAttr chooseMesh(MLIRContext *context, ArrayRef<MeshAttr> meshes) {
  int64_t ranks = 1;
  for (MeshAttr mesh : meshes)
    ranks = std::max(ranks, mesh.getValue().lastRank() + 1);
  for (MeshAttr mesh : meshes)
    if (mesh.getValue().numRanks() == ranks)
      return mesh;
  return MeshAttr::get(context, ranks == 1 ? Mesh() : Mesh{{{"all", ranks}}});
}

static LogicalResult settleMesh(ModuleOp module, const Contents &contents,
                                State state) {
  SetVector<MeshAttr> meshes = meshesOf(contents);
  if (!getMesh(module))
    module->setAttr(kMesh,
                    chooseMesh(module.getContext(), meshes.getArrayRef()));
  if (!getMesh(module).getValue().isGlobal())
    return module.emitError("the program's mesh must have each rank from 0 to ")
           << getMesh(module).getValue().lastRank();
  meshes.remove(getMesh(module));
  if (state >= State::Placed && !meshes.empty())
    return contents.function->emitError("the program uses ")
           << meshes[0] << " beside " << getMesh(module)
           << "; run dist-unify-meshes first";
  return success();
}

/// Tensor files go by names, and passes add tensors with names of their own.
static LogicalResult checkNames(func::FuncOp function) {
  SmallVector<TensorAttrs> tensors;
  for (BlockArgument argument : function.getArguments())
    tensors.emplace_back(argument);
  for (unsigned result = 0; result < function.getNumResults(); ++result)
    tensors.emplace_back(function, result);
  llvm::StringSet<> taken;
  for (const TensorAttrs &tensor : tensors)
    for (const std::string &name : tensor.names()) {
      if (!name.empty() && !taken.insert(name).second)
        return function.emitError("two tensors are named ") << inQuotes(name);
      if (name == "__metadata__" || !isText(name))
        return function.emitError("a tensor file cannot hold the name ")
               << inQuotes(name);
    }
  return success();
}

static int countLoopsAround(Operation *op) {
  int count = 0;
  while ((op = op->getParentOp()))
    if (auto control = dyn_cast<ControlOpInterface>(op))
      count += control.isLoop() ? 1 : 0;
  return count;
}

static LogicalResult checkValid(const Contents &contents) {
  if (failed(checkNames(contents.function)) ||
      failed(nn::verifyOwnState(contents.function)))
    return failure();
  for (Operation *op : contents.ops) {
    if (isa<CallOpInterface>(op) ||
        (op->getNumRegions() > 0 &&
         !isa<ShardableOpInterface, ControlOpInterface>(op)))
      return op->emitOpError("is not supported: the loops and branches are "
                             "nn.for, nn.while and nn.if");
    if (countLoopsAround(op) > limits::kNestedLoops)
      return emitError(op->getLoc(), "loops nest past the limit of ")
             << limits::kNestedLoops << " levels";
    if (isa<TaskOp>(op))
      return op->emitError("this pass must run before dist-outline");
    if (isa<SplitPointOp>(op) && op->getParentOp() != contents.function)
      return op->emitOpError("cannot be in a loop or a branch");
  }
  DenseMap<Type, double> sizes;
  double bytes = 0;
  if (!contents.allValues([&](Value value) {
        auto [size, isNew] = sizes.try_emplace(value.getType());
        if (isNew && failed(checkTensor(value)))
          return false;
        if (isNew)
          size->second = static_cast<double>(
              typicalElementsOf(value) *
              byteWidth(*dtypeOf(
                  cast<ShapedType>(value.getType()).getElementType())));
        bytes += size->second;
        return true;
      }))
    return failure();
  if (bytes > limits::kProgramBytes)
    return contents.function->emitError(
        "the program's values together are past the limit of 2^62 bytes");
  return success();
}

static InFlightDiagnostic missing(Location location, const Twine &what,
                                  StringRef pass) {
  return emitError(location) << what << "; run " << pass << " first";
}

LogicalResult verifyPlace(Location location, PlaceAttr place,
                          const Mesh &mesh) {
  if (!place || !place.isComplete())
    return missing(location, "this has no stages", "dist-tag-chunks");
  if (llvm::any_of(place.getStages(), [&](int64_t stage) {
        return stage < 0 || stage >= mesh.numStages();
      }))
    return emitError(location, "this is on a stage that the mesh lacks");
  return success();
}

static LogicalResult checkOperand(OpOperand &operand, State state,
                                  const Mesh &mesh) {
  Operation *op = operand.getOwner();
  PlaceAttr from = getPlace(operand.get()), to = getPlace(operand);
  if (failed(verifyPlace(op->getLoc(), to, mesh)))
    return failure();
  if (from.getPhase() > to.getPhase())
    return op->emitOpError() << "runs in phase " << nameOf(to.getPhase())
                             << ", but uses a value of the later phase "
                             << nameOf(from.getPhase());
  // Ops that move data take their input as it comes.
  if (op->hasTrait<Relayout>() && !isa<ConstraintOp>(op))
    return success();
  ShardingAttr need = getNeed(operand);
  if (!need && state >= State::Complete && isa<func::ReturnOp>(op))
    return missing(op->getLoc(), "a result has no sharding", "dist-complete");
  if (!need && state >= State::Selected)
    return missing(op->getLoc(), "this op has no implementation",
                   "dist-select-impl");
  if (state >= State::Resharded &&
      (&getNeededLayout(operand) != &getLayout(operand.get()) ||
       !llvm::includes(from.getStages(), to.getStages())))
    return missing(op->getLoc(),
                   "operand " + Twine(operand.getOperandNumber()) +
                       " is not as this op needs it",
                   "dist-insert-reshard");
  return success();
}

static LogicalResult checkValue(Value value, State state, const Mesh &mesh) {
  if (failed(verifyPlace(value.getLoc(), getPlace(value), mesh)))
    return failure();
  if (state >= State::Complete && !getSharding(value))
    return missing(value.getLoc(), "this has no sharding", "dist-complete");
  return success();
}

static LogicalResult checkState(const Contents &contents, State state) {
  const Mesh &mesh = getMesh(contents.function).getValue();
  if (!contents.allValues([&](Value value) {
        return succeeded(checkValue(value, state, mesh));
      }))
    return failure();
  SoundnessCheck soundness(mesh);
  for (Operation *op : contents.ops) {
    if (!isa<func::ReturnOp>(op) &&
        failed(verifyPlace(op->getLoc(), getPlace(op), mesh)))
      return failure();
    for (OpOperand &operand : op->getOpOperands())
      if (failed(checkOperand(operand, state, mesh)))
        return failure();
    if (state >= State::Sharded && isa<ReshardOp, ConstraintOp>(op))
      return missing(op->getLoc(), "this is not lowered", "dist-lower-reshard");
    if (state >= State::Sharded && !op->hasTrait<OpTrait::IsTerminator>() &&
        failed(soundness.verify(op)))
      return failure();
  }
  return verifyChunkStages(contents.function);
}

FailureOr<func::FuncOp> findMain(ModuleOp module) {
  auto function = module.lookupSymbol<func::FuncOp>("main");
  if (!function &&
      llvm::any_of(module.getOps<ModuleOp>(),
                   [](ModuleOp program) { return program->hasAttr(kRanks); }))
    return module.emitError("this pass must run before dist-partition");
  if (!function || !function.getBody().hasOneBlock())
    return module.emitError(
        "the program needs a function @main with one block");
  // MLIR takes any unregistered op for a terminator.
  if (Operation &end = function.front().back(); !isa<func::ReturnOp>(end))
    return end.emitOpError("cannot end @main, which needs a return");
  return function;
}

FailureOr<func::FuncOp> requireEntry(ModuleOp module, State state) {
  FailureOr<func::FuncOp> function = findMain(module);
  if (failed(function))
    return failure();
  Contents contents(*function);
  if (failed(checkValid(contents)) ||
      failed(settleMesh(module, contents, state)) ||
      (state >= State::Placed && failed(checkState(contents, state))))
    return failure();
  return function;
}

FailureOr<func::FuncOp> requireOutlinedEntry(ModuleOp module) {
  FailureOr<func::FuncOp> function = findMain(module);
  if (failed(function))
    return failure();
  if (!module.getOps<exec::TensorOp>().empty())
    return module.emitError("this pass must run before nn-to-linalg");
  if (!getMesh(module) ||
      !llvm::all_of(function->front(), llvm::IsaPred<TaskOp, func::ReturnOp>) ||
      !llvm::all_of(function->getArguments(),
                    [](Value argument) { return bool(getSharding(argument)); }))
    return missing(function->getLoc(), "@main is not a list of tasks",
                   "dist-outline");
  return function;
}

FailureOr<SmallVector<ModuleOp>> requirePrograms(ModuleOp module, bool pruned) {
  auto programs = llvm::to_vector(module.getOps<ModuleOp>());
  if (programs.empty() || !llvm::all_of(programs, [](ModuleOp program) {
        return program->hasAttr(kRanks);
      }))
    return missing(module.getLoc(), "shapes are not local", "dist-partition");
  for (ModuleOp program : programs)
    if (getMesh(program) != getMesh(module))
      return program.emitError("a program needs the ")
             << kMesh << " of the module around it";
  std::optional<Axis> stages =
      getMesh(module).getValue().find(AxisKind::Stages);
  for (ModuleOp program : programs)
    if (pruned && stages && (*getRanks(program))[stages->index].size != 1)
      return missing(program.getLoc(), "this holds several stages",
                     "dist-prune");
  return programs;
}

FailureOr<SmallVector<func::FuncOp>> requireLocalFunctions(ModuleOp module) {
  FailureOr<SmallVector<ModuleOp>> programs =
      requirePrograms(module, /*pruned=*/true);
  if (failed(programs))
    return failure();
  SmallVector<func::FuncOp> functions;
  for (ModuleOp program : *programs) {
    if (failed(requireOutlinedEntry(program)))
      return failure();
    llvm::append_range(functions, program.getOps<func::FuncOp>());
  }
  return functions;
}

} // namespace distopt

// `dist-tag-chunks` gives every op a chunk and a pipeline stage. A walk over
// the function counts the split points, forward and then backward, and the
// schedule says which stage has each chunk. Cheap ops are copied to each chunk
// that uses them. Arguments, and the ops after the micro-batches, then go to
// the stages that need them. With a tied weight `w`:
//
//   a = mul(x, w)        chunk 0, stage 0      x is on stage 0
//   dist.split_point
//   b = div(a, w)        chunk 1, stage 1      w is on stages 0 and 1

#include "distopt/NN/Signature.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/Provenance.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_TAGCHUNKS
#include "distopt/Passes/Passes.h.inc"

namespace {

bool isTagged(Operation *op) {
  return getPlace(op) && getPlace(op).isComplete();
}

LogicalResult tagByPosition(func::FuncOp function, const Pipelining &schedule) {
  int64_t stages = getMesh(function).getValue().numStages();
  int64_t chunk = 0, chunks = 1, stage = schedule.stageOf(0, stages);
  for (Operation &op :
       llvm::make_early_inc_range(function.front().without_terminator())) {
    if (auto split = dyn_cast<SplitPointOp>(op)) {
      if (stages > 1)
        chunk += split.getBackward() ? -1 : 1;
      if (chunk < 0)
        return split.emitOpError("goes back past the first chunk");
      chunks = std::max(chunks, chunk + 1);
      stage = schedule.stageOf(chunk, stages);
      split.erase();
      continue;
    }
    Phase phase = getPlace(&op) ? getPlace(&op).getPhase() : Phase::Forward;
    setPlace(&op, phase == Phase::After
                      ? phaseOnly(op.getContext(), phase)
                      : PlaceAttr::get(op.getContext(), phase, chunk, stage));
  }
  if (std::optional<int64_t> fixed = schedule.fixedChunks(stages);
      fixed && chunks != *fixed)
    return function.emitError() << "the split points make " << chunks
                                << " chunks, but the schedule has " << *fixed;
  if (schedule.lists.empty() && chunks % stages != 0)
    return function.emitError()
           << "the split points make " << chunks << " chunks, but the mesh has "
           << stages << " stages";
  if (chunks > stages)
    function->getParentOp()->setAttr(
        kChunks, Builder(function).getI64IntegerAttr(chunks));
  return success();
}

/// An op without a place runs with its earliest user.
void tagByNeighbours(func::FuncOp function) {
  for (Operation &op : llvm::reverse(function.front().without_terminator())) {
    if (isTagged(&op))
      continue;
    PlaceAttr place;
    for (Operation *user : op.getUsers())
      if (PlaceAttr other = getPlace(user);
          other && (!place || other.getPhase() < place.getPhase()))
        place = other;
    setPlace(&op, place ? place : phaseOnly(op.getContext(), Phase::After));
  }
}

/// Moves the sum of a tied weight's gradients from different chunks after the
/// micro-batches, so that the stages add them once a step.
void postponeSumsAcrossChunks(func::FuncOp function) {
  for (Operation &op : function.front().without_terminator()) {
    PlaceAttr place = getPlace(&op);
    auto isElsewhere = [&](Value operand) {
      Operation *producer = operand.getDefiningOp();
      return producer && producer->getNumOperands() > 0 &&
             getPlace(producer).getPhase() >= Phase::WeightGradient &&
             getPlace(producer) != place;
    };
    if (place.getPhase() == Phase::WeightGradient &&
        llvm::any_of(op.getOperands(), isElsewhere))
      setPlace(&op, phaseOnly(op.getContext(), Phase::After));
  }
}

/// Moves a cast to the chunk of its users, if that chunk gets the operand too.
/// One tensor is then sent, and not two.
void castAfterTransfers(func::FuncOp function) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    if (!op.hasTrait<CastsElements>() || op.use_empty() ||
        !op.getOperand(0).getDefiningOp() || !getPlace(&op).isRepeated())
      continue;
    auto isBeside = [&](Operation *user) {
      return user->getBlock() == op.getBlock();
    };
    if (!llvm::all_of(op.getUsers(), isBeside))
      continue;
    Operation *first = *llvm::min_element(
        op.getUsers(), std::mem_fn(&Operation::isBeforeInBlock));
    PlaceAttr place = getPlace(first);
    if (!place || place.getPhase() != getPlace(&op).getPhase() ||
        place == getPlace(&op))
      continue;
    auto isInChunk = [&](Operation *user) {
      PlaceAttr own = getPlace(user);
      return own && own.isRepeated() && own.getPhase() >= place.getPhase() &&
             own.getChunk() == place.getChunk();
    };
    if (llvm::all_of(op.getUsers(), isInChunk) &&
        llvm::any_of(op.getOperand(0).getUsers(), isInChunk)) {
      op.moveBefore(first);
      setPlace(&op, place);
    }
  }
}

PlaceAttr placeOfCopy(Operation *op, Operation *user) {
  PlaceAttr place = getPlace(user);
  if (!place)
    return op->getNumOperands() == 0 ? phaseOnly(op->getContext(), Phase::After)
                                     : getPlace(op);
  if (op->hasTrait<Rematerializable>())
    return place;
  return place.isRepeated() ? place.withPhase(Phase::Forward) : getPlace(op);
}

/// Copies the ops that are cheaper to repeat than to send or to save, so that
/// the users in each place have their own copy.
void repeatCheapOps(func::FuncOp function) {
  Provenance provenance(function);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front()))) {
    bool isFree = op.hasTrait<Rematerializable>();
    if (op.getNumResults() != 1 || !isPure(&op))
      continue;
    Value value = op.getResult(0);
    if (!isFree && (getPlace(&op).getPhase() != Phase::Forward ||
                    !provenance.isCheap(value) ||
                    provenance.dependsOn(value, Role::Frozen)))
      continue;

    DenseMap<Attribute, Operation *> copies;
    for (OpOperand &use : llvm::make_early_inc_range(value.getUses())) {
      PlaceAttr place = placeOfCopy(&op, use.getOwner());
      Operation *&copy = copies[place];
      if (copy)
        use.set(copy->getResult(0));
      else
        setPlace(copy = copyForUse(use), place);
    }
    op.erase();
  }
}

/// Puts arguments, and the ops after the micro-batches, on the stages that need
/// them.
class StageSolver {
public:
  explicit StageSolver(func::FuncOp function) : function(function) {
    for (BlockArgument argument : function.getArguments())
      llvm::copy(TensorAttrs(argument).stages(),
                 std::inserter(stages[argument], stages[argument].end()));
    for (Operation &op : function.front().without_terminator())
      for (Value result : op.getResults())
        stages[result] = {getPlace(&op).getStages().begin(),
                          getPlace(&op).getStages().end()};
    findFollowers();
  }

  void run() {
    anchorScalars();
    while (spreadNeeds() || placeUnneeded()) {
    }
    for (Operation &op : function.front().without_terminator())
      if (!isTagged(&op))
        setPlace(&op, getPlace(&op).withStages(listOf(op.getResults())));
    nn::SignatureEditor editor(function);
    Builder builder(function);
    for (auto [argument, attrs] :
         llvm::zip(function.getArguments(), editor.arguments))
      attrs.set(kStages, builder.getDenseI64ArrayAttr(listOf(argument)));
    for (auto [number, result] : llvm::enumerate(editor.results)) {
      Value updated = updatedBy(number);
      result.attrs.set(kStages, builder.getDenseI64ArrayAttr(
                                    listOf(updated ? updated : result.value)));
    }
  }

private:
  /// A weight lives wherever its copy does, and an accumulator wherever its
  /// weight does. A step needs that anyway, and a program that only accumulates
  /// must place these tensors as the step does, to share them with it.
  void findFollowers() {
    DenseMap<Attribute, Value> named;
    for (BlockArgument argument : function.getArguments())
      if (auto name = TensorAttrs(argument).get<StringAttr>(kName))
        named[name] = argument;
    for (BlockArgument argument : function.getArguments()) {
      TensorAttrs attrs(argument);
      if (Value weight = named.lookup(attrs.get<StringAttr>(kCopyOf)))
        followers.emplace_back(weight, argument);
      if (Value weight = named.lookup(attrs.get<StringAttr>(kGradientOf)))
        followers.emplace_back(argument, weight);
    }
  }

  Value updatedBy(unsigned result) {
    std::optional<int64_t> argument = TensorAttrs(function, result).updates();
    return argument ? function.getArgument(*argument) : Value();
  }

  SmallVector<int64_t> listOf(ValueRange values) {
    std::set<int64_t> all;
    for (Value value : values)
      all.insert(stages[value].begin(), stages[value].end());
    return all.empty() ? SmallVector<int64_t>{0} : llvm::to_vector(all);
  }

  /// Places a scalar that summarises one stage's tensors, such as a norm, on
  /// that stage, so that the scalar is sent and not the tensors.
  void anchorScalars() {
    DenseMap<Value, std::set<int64_t>> sourceStages;
    auto isScalar = [](Value value) { return shapeOf(value).empty(); };
    for (Operation &op : function.front().without_terminator()) {
      std::set<int64_t> from;
      // A tensor stays its stage's when a scalar of all stages scales it.
      for (Value operand : op.getOperands())
        if (!isScalar(operand) || llvm::all_of(op.getResults(), isScalar))
          from.merge(sourceStages.lookup(operand));
      if (!isTagged(&op) && !from.empty() && op.getNumResults() == 1 &&
          isScalar(op.getResult(0)) &&
          (from.size() == 1 || !llvm::all_of(op.getOperands(), isScalar))) {
        stages[op.getResult(0)] = {*from.begin()};
        setPlace(&op, getPlace(&op).withStages(*from.begin()));
      }
      for (Value result : op.getResults())
        sourceStages[result] = isTagged(&op) ? stages.at(result) : from;
    }
  }

  bool spreadNeeds() {
    bool changed = false;
    for (auto [follower, leader] : followers)
      for (int64_t stage : stages.at(leader))
        changed |= stages.at(follower).insert(stage).second;
    for (Operation &op : llvm::reverse(function.front())) {
      for (OpOperand &operand : op.getOpOperands()) {
        Operation *producer = operand.get().getDefiningOp();
        if (producer && isTagged(producer))
          continue;
        SmallVector<Value> consumers(op.getResults());
        if (isa<func::ReturnOp>(op))
          if (Value updated = updatedBy(operand.getOperandNumber()))
            consumers = {updated};
        for (Value consumer : consumers)
          for (int64_t stage : stages.at(consumer))
            changed |= stages[operand.get()].insert(stage).second;
      }
    }
    return changed;
  }

  /// An op that no stage needs in particular goes to a stage of its operands.
  bool placeUnneeded() {
    bool changed = false;
    for (Operation &op : function.front().without_terminator()) {
      for (Value result : op.getResults()) {
        for (Value operand : op.getOperands()) {
          if (!stages.at(result).empty() || stages.at(operand).empty())
            continue;
          stages[result] = {*stages.at(operand).rbegin()};
          changed = true;
        }
      }
    }
    // State that is written and never read stays where it is computed.
    for (OpOperand &result : function.front().back().getOpOperands())
      if (Value updated = updatedBy(result.getOperandNumber());
          updated && !changed && stages.at(updated).empty() &&
          !stages.at(result.get()).empty())
        stages[updated] = stages.at(result.get());
    if (changed)
      return true;
    for (auto &[value, own] : stages)
      if (own.empty())
        changed = own.insert(0).second;
    return changed;
  }

  func::FuncOp function;
  DenseMap<Value, std::set<int64_t>> stages;
  /// Each first argument is on all stages of the second.
  SmallVector<std::pair<Value, Value>> followers;
};

struct TagChunksPass : ModulePass<impl::TagChunksBase<TagChunksPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    if (llvm::any_of(llvm::make_pointer_range(function->front()), isTagged)) {
      tagByNeighbours(*function);
    } else {
      if (failed(tagByPosition(*function, getPipelining(module))))
        return failure();
      postponeSumsAcrossChunks(*function);
      repeatCheapOps(*function);
      castAfterTransfers(*function);
    }
    StageSolver(*function).run();
    return success();
  }
};

} // namespace
} // namespace distopt

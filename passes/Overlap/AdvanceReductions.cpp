#include "AdvanceReductions.h"

#include "Routes.h"
#include "passes/Analysis/Bodies.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// The ops of the whole route, or else of the first legs that reduce.
SmallVector<Operation *> opsToAdvance(const Route &route, bool whole) {
  SmallVector<Operation *> ops;
  for (const Leg &leg : route.legs) {
    if (!whole && !leg.reduces())
      break;
    ops.append(leg.preparations);
    ops.push_back(leg.call);
  }
  if (whole)
    ops.append(route.tail);
  return ops;
}

/// What a task's function says of some tensors, by their numbers.
using Changes = SmallVector<std::pair<unsigned, ShardingAttr>>;

ArrayAttr withShardings(ArrayAttr list, const Changes &changes) {
  SmallVector<Attribute> entries(list.getValue());
  for (auto [number, sharding] : changes) {
    auto attrs = dyn_cast<DictionaryAttr>(entries[number]);
    if (!attrs) {
      entries[number] = sharding;
      continue;
    }
    NamedAttrList changed(attrs);
    changed.set(kSharding, sharding);
    entries[number] = changed.getDictionary(list.getContext());
  }
  return ArrayAttr::get(list.getContext(), entries);
}

class Advancer {
public:
  Advancer(TaskOp last, const SymbolTable &symbols)
      : last(last), symbols(symbols), after(functionOf(last)),
        spareArguments(after.getNumArguments()),
        spareResults(after.getNumResults()) {}

  void run() {
    for (const Route &route : findRoutes(after.front()))
      advance(route);
    for (auto &[task, changes] : changedResults) {
      func::FuncOp function = functionOf(task);
      deriveType(function);
      function.setResAttrsAttr(
          withShardings(function.getResAttrsAttr(), changes));
      task->setDiscardableAttr(
          kSharding,
          withShardings(task->getAttrOfType<ArrayAttr>(kSharding), changes));
    }
    if (changedArguments.empty())
      return;
    deriveType(after);
    after.setArgAttrsAttr(
        withShardings(after.getArgAttrsAttr(), changedArguments));
    dropSpares();
  }

private:
  func::FuncOp functionOf(TaskOp task) const {
    return symbols.lookup<func::FuncOp>(task.getCallee());
  }

  /// The last task's result that the route makes, if an earlier task may write
  /// that in its place. One that updates an argument must wait for its readers.
  OpResult programResultOf(const Route &route) {
    if (!route.leavesFunction() || !route.result().hasOneUse())
      return nullptr;
    OpResult result =
        last->getResult(route.result().use_begin()->getOperandNumber());
    if (!result.hasOneUse())
      return nullptr;
    TensorAttrs attrs(last->getParentOfType<func::FuncOp>(),
                      result.use_begin()->getOperandNumber());
    bool isOnItsStages = attrs.stages() == getPlace(route.result()).getStages();
    return isOnItsStages && !attrs.updates() ? result : nullptr;
  }

  void advance(const Route &route) {
    auto argument = dyn_cast<BlockArgument>(route.source());
    if (!argument || !argument.hasOneUse())
      return;
    auto passed = dyn_cast<OpResult>(last.getOperand(argument.getArgNumber()));
    auto maker = passed ? dyn_cast<TaskOp>(passed.getOwner()) : TaskOp();
    if (!maker || maker.getTransfer() || !passed.hasOneUse())
      return;
    PlaceAttr place = getPlace(maker.getOperation());
    unsigned number = passed.getResultNumber();
    OpResult result = programResultOf(route);
    SmallVector<Operation *> ops = opsToAdvance(route, bool(result));
    if (ops.empty() || !place.isRepeated() ||
        TensorAttrs(functionOf(maker), number).updates() ||
        llvm::any_of(ops, [&](Operation *op) {
          return getPlace(op).getStages() != place.getStages();
        }))
      return;

    Operation *end = functionOf(maker).front().getTerminator();
    for (Operation *op : ops) {
      op->moveBefore(end);
      setPlace(op, place);
    }
    Value made = ops.back()->getResult(0);
    ops.front()->setOperand(0, end->getOperand(number));
    made.replaceAllUsesWith(argument);
    end->setOperand(number, made);
    argument.setType(made.getType());
    passed.setType(made.getType());
    changedArguments.emplace_back(argument.getArgNumber(), getSharding(made));
    changedResults[maker].emplace_back(number, getSharding(made));
    if (result) {
      result.replaceAllUsesWith(passed);
      spareArguments.set(argument.getArgNumber());
      spareResults.set(result.getResultNumber());
    }
  }

  /// What would only pass through the last task leaves its signature.
  void dropSpares() {
    after.front().getTerminator()->eraseOperands(spareResults);
    (void)after.eraseResults(spareResults);
    (void)after.eraseArguments(spareArguments);
    last->eraseOperands(spareArguments);
    auto kept = llvm::filter_to_vector(last->getResults(), [&](OpResult each) {
      return !spareResults[each.getResultNumber()];
    });
    OpBuilder builder(last);
    auto task = TaskOp::create(builder, last.getLoc(), after.getResultTypes(),
                               last.getInputs(), last->getAttrs());
    SmallVector<Attribute> shardings;
    for (auto [old, own] : llvm::zip(kept, task.getResults())) {
      shardings.push_back(getSharding(old));
      old.replaceAllUsesWith(own);
    }
    task->setDiscardableAttr(kSharding, builder.getArrayAttr(shardings));
    last.erase();
  }

  TaskOp last;
  const SymbolTable &symbols;
  func::FuncOp after;
  Changes changedArguments;
  llvm::MapVector<TaskOp, Changes> changedResults;
  BitVector spareArguments, spareResults;
};

} // namespace

void advanceReductions(func::FuncOp main, const SymbolTable &symbols) {
  for (auto task : llvm::make_early_inc_range(main.getOps<TaskOp>()))
    if (getPlace(task.getOperation()).getPhase() == Phase::After)
      Advancer(task, symbols).run();
}

} // namespace distopt

// Outlining leaves the gradients' reductions in the task `after`, where they
// cannot overlap with the backward pass. This file moves a reduction into the
// task that computes its operand, and updates both tasks' signatures:
//
//   before:  backward0: dw = matmul(...)
//            after:     g = all_reduce(dw); w = update(w, g)
//   after:   backward0: dw = matmul(...); g = all_reduce(dw)
//            after:     w = update(w, g)

#include "AdvanceReductions.h"

#include "CollectiveChains.h"
#include "passes/Analysis/Bodies.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// Returns all ops of the chain with `takeAll`, and otherwise the ops of its
/// leading reductions.
SmallVector<Operation *> opsToAdvance(const CollectiveChain &chain,
                                      bool takeAll) {
  SmallVector<Operation *> ops;
  for (const ChainedCollective &collective : chain.collectives) {
    if (!takeAll && !collective.reduces())
      break;
    ops.append(collective.preparations);
    ops.push_back(collective.call);
  }
  if (takeAll)
    ops.append(chain.tail);
  return ops;
}

/// New shardings for some arguments or results of a task's function, by their
/// numbers.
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
        unusedArguments(after.getNumArguments()),
        unusedResults(after.getNumResults()) {}

  void run() {
    for (const CollectiveChain &chain : findCollectiveChains(after.front()))
      advance(chain);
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
    dropUnused();
  }

private:
  func::FuncOp functionOf(TaskOp task) const {
    return symbols.lookup<func::FuncOp>(task.getCallee());
  }

  /// Returns the last task's result that the chain computes, if an earlier task
  /// may write that result instead. A result that updates an argument may not,
  /// since it must wait for the argument's readers.
  OpResult programResultOf(const CollectiveChain &chain) {
    if (!chain.leavesFunction() || !chain.result().hasOneUse())
      return nullptr;
    OpResult result =
        last->getResult(chain.result().use_begin()->getOperandNumber());
    if (!result.hasOneUse())
      return nullptr;
    TensorAttrs attrs(last->getParentOfType<func::FuncOp>(),
                      result.use_begin()->getOperandNumber());
    bool isOnItsStages = attrs.stages() == getPlace(chain.result()).getStages();
    return isOnItsStages && !attrs.updates() ? result : nullptr;
  }

  void advance(const CollectiveChain &chain) {
    auto argument = dyn_cast<BlockArgument>(chain.source());
    if (!argument || !argument.hasOneUse())
      return;
    auto passed = dyn_cast<OpResult>(last.getOperand(argument.getArgNumber()));
    auto producer = passed ? dyn_cast<TaskOp>(passed.getOwner()) : TaskOp();
    if (!producer || producer.getTransfer() || !passed.hasOneUse())
      return;
    PlaceAttr place = getPlace(producer.getOperation());
    unsigned number = passed.getResultNumber();
    OpResult result = programResultOf(chain);
    SmallVector<Operation *> ops = opsToAdvance(chain, bool(result));
    if (ops.empty() || !place.isRepeated() ||
        TensorAttrs(functionOf(producer), number).updates() ||
        llvm::any_of(ops, [&](Operation *op) {
          return getPlace(op).getStages() != place.getStages();
        }))
      return;

    Operation *end = functionOf(producer).front().getTerminator();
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
    changedResults[producer].emplace_back(number, getSharding(made));
    if (result) {
      result.replaceAllUsesWith(passed);
      unusedArguments.set(argument.getArgNumber());
      unusedResults.set(result.getResultNumber());
    }
  }

  /// Removes from the last task's signature the values that would only pass
  /// through it.
  void dropUnused() {
    after.front().getTerminator()->eraseOperands(unusedResults);
    (void)after.eraseResults(unusedResults);
    (void)after.eraseArguments(unusedArguments);
    last->eraseOperands(unusedArguments);
    auto kept = llvm::filter_to_vector(last->getResults(), [&](OpResult each) {
      return !unusedResults[each.getResultNumber()];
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
  BitVector unusedArguments, unusedResults;
};

} // namespace

void advanceReductions(func::FuncOp main, const SymbolTable &symbols) {
  for (auto task : llvm::make_early_inc_range(main.getOps<TaskOp>()))
    if (getPlace(task.getOperation()).getPhase() == Phase::After)
      Advancer(task, symbols).run();
}

} // namespace distopt

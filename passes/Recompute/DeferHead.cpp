// Keeps a head's logits from being saved for the backward pass.
//
// Where the gradient of each row's logits needs nothing of other rows, as under
// a sum or a mean of cross entropies, the head and its loss move into the
// backward pass, and so does the gradient of the head's weight. `nn-block-head`
// can then take a block of rows from the logits to their gradients at once, and
// no product is computed twice.
//
// Where it does, as in a loss on whole sequences' log-probabilities, the
// backward pass computes large logits again.

#include "BackwardPass.h"
#include "passes/Analysis/Diagnostics.h"
#include "passes/Analysis/Logits.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_DEFERHEAD
#include "distopt/Passes/Passes.h.inc"

namespace {

using OpList = SetVector<Operation *>;

/// Adds the ops that use those in `ops`, as far as `follows` holds.
void addUsers(OpList &ops, function_ref<bool(Operation *)> follows) {
  for (size_t next = 0; next < ops.size(); ++next)
    for (Operation *user : ops[next]->getUsers())
      if (follows(user))
        ops.insert(user);
}

class HeadDeferrer {
public:
  HeadDeferrer(const Head &head, Phase backward)
      : head(head), backward(backward),
        rows(numElementsOf(head.product->getResult(0)) /
             shapeOf(head.product->getResult(0)).back()) {
    forward.insert(head.product);
    addUsers(forward, [](Operation *op) { return isIn(Phase::Forward, op); });
  }

  void run() {
    constexpr int64_t kLeastRecomputed = 1 << 24;
    bool isLast = llvm::all_of(forward, [&](Operation *op) {
      return getPlace(op) == getPlace(head.product) && !isa<TransferOp>(op) &&
             (op == head.product || !ruleOf(op).heavy);
    });
    if (llvm::none_of(forward, [](Operation *op) {
          return llvm::any_of(op->getUsers(), isBackward);
        }))
      return;
    if (isLast && !gradientMixesRows())
      defer();
    else if (head.rows.typical() > head.blockRows &&
             head.rows.typical() * head.classes >= kLeastRecomputed)
      recompute();
    else
      return;
    advanceWeightGradient();
  }

private:
  bool givesWide(Operation *op) const {
    return op->getNumResults() == 1 && head.isWide(op->getResult(0));
  }

  bool gradientMixesRows() const {
    OpList mixed;
    mixed.insert_range(llvm::make_filter_range(forward, [&](Operation *op) {
      return op->getNumResults() != 1 ||
             (!givesWide(op) && numElementsOf(op->getResult(0)) != rows);
    }));
    addUsers(mixed, [](Operation *op) {
      return getPlace(op) && getPlace(op).isRepeated();
    });
    return llvm::any_of(mixed, [&](Operation *op) { return givesWide(op); });
  }

  void defer() const {
    remarkDone(head.product, "dist-defer-head")
        << remark::add("the head and its loss run in the backward pass");
    for (Operation *op : forward) {
      setPlace(op, getPlace(op).withPhase(backward));
      op->removeDiscardableAttr(kRecompute);
    }
  }

  void recompute() const {
    remarkDone(head.product, "dist-defer-head")
        << remark::add("the backward pass computes the logits again");
    for (Operation *op : forward)
      if (givesWide(op))
        op->setDiscardableAttr(kRecompute, UnitAttr::get(op->getContext()));
  }

  /// Left to a phase of its own, the weight's gradient would keep all of the
  /// logits' gradients until then.
  void advanceWeightGradient() const {
    OpList wide = forward, late;
    addUsers(wide, [&](Operation *op) { return givesWide(op); });
    auto isReady = [&](Operation *op) {
      return isIn(Phase::WeightGradient, op) &&
             llvm::all_of(op->getOperands(), [&](Value operand) {
               Operation *source = operand.getDefiningOp();
               return !isIn(Phase::WeightGradient, source) ||
                      late.contains(source);
             });
    };
    for (Operation &op : *head.product->getBlock())
      if (isReady(&op) && llvm::any_of(op.getOperands(), [&](Value operand) {
            Operation *source = operand.getDefiningOp();
            return late.contains(source) ||
                   (wide.contains(source) && head.isWide(operand));
          }))
        late.insert(&op);
    for (Operation *op : late)
      setPlace(op, getPlace(op).withPhase(backward));
  }

  Head head;
  Phase backward;
  /// The logits' rows in the whole batch.
  Size rows;
  /// The head's product, and the forward ops that depend on it.
  OpList forward;
};

struct DeferHeadPass : ModulePass<impl::DeferHeadBase<DeferHeadPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function =
        requireBackwardPhases(module, State::Complete);
    if (failed(function))
      return function;
    const Mesh &mesh = getMesh(module).getValue();
    Phase backward = getPipelining(module).splitsBackward()
                         ? Phase::InputGradient
                         : Phase::Backward;
    for (Operation &op : function->front()) {
      if (!(isIn(Phase::Forward, &op) || isIn(Phase::Prepass, &op)) ||
          !isContraction(&op))
        continue;
      Sizes shard = getLayout(op.getResult(0))
                        .localShape(mesh, Coordinates(mesh.axes.size()));
      if (std::optional<Head> head = Head::of(&op, shard);
          head && head->isLarge()) {
        op.setDiscardableAttr(kHead, UnitAttr::get(op.getContext()));
        if (isIn(Phase::Forward, &op))
          HeadDeferrer(*head, backward).run();
      }
    }
    return success();
  }
};

} // namespace
} // namespace distopt

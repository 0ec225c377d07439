// Mixed precision, in the manner of `torch.autocast` with f32 master weights.
// Each heavy f32 matmul gets 16-bit operands and still sums in f32. A linear
// layer's forward result is rounded, so that it can be saved in 16 bits. A
// trained matrix gets a 16-bit copy, which the model reads and the update
// refreshes.
//
//   before:  y = matmul(x, w)
//   after:   y = f32(bf16(matmul(bf16(x), w16)))
//            w16 = bf16(next w)      after the micro-batches
//
// Roundings move up through views and constraints, so that collectives carry 16
// bits. Ops that are marked `nn.full_precision` are left alone.

#include "FullPrecision.h"
#include "Gradients.h"
#include "SavedInputs.h"
#include "distopt/NN/Expr.h"
#include "distopt/NN/Signature.h"
#include "distopt/Program/TensorNames.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/Provenance.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_MIXPRECISION
#include "distopt/Passes/Passes.h.inc"

namespace {

Phase phaseOf(Operation *op) {
  if (isa<func::ReturnOp>(op))
    return Phase::After;
  return getPlace(op) ? getPlace(op).getPhase() : Phase::Forward;
}

bool isBroadcast(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_present<ViewOpInterface>(op) &&
         op->hasTrait<Rematerializable>();
}

class Mixer {
public:
  Mixer(func::FuncOp function, Type narrow)
      : function(function), narrow(narrow),
        wide(Float32Type::get(narrow.getContext())) {}

  void run() {
    addCopiesOfWeights();
    Provenance provenance(function);
    auto isWeight = [&](Value value) { return provenance.isWeight(value); };
    SmallVector<std::pair<Operation *, bool>> ops;
    DenseSet<Operation *> biased;
    for (Operation *op : opsIn(function)) {
      // An update chooses the types of its own matmuls.
      if ((op->hasAttr(nn::kFullPrecision) || phaseOf(op) == Phase::After) &&
          !isa<ConstraintOp>(op))
        continue;
      ops.emplace_back(op, llvm::any_of(op->getOperands(), isWeight));
      if (isSum(op) && isBroadcast(op->getOperand(1)) &&
          isWeight(op->getOperand(1)))
        biased.insert(op);
    }
    for (auto [op, hasWeight] : ops) {
      if (isa<ConstraintOp>(op))
        moveNarrow(op);
      if (auto library = dyn_cast<LibraryOpInterface>(op))
        narrowLibraryOp(library, provenance);
      if (!isContraction(op) || !ruleOf(op).heavy ||
          getElementTypeOrSelf(op->getOperand(0)) != wide ||
          getElementTypeOrSelf(op->getOperand(1)) != wide ||
          getElementTypeOrSelf(op->getResult(0)) != wide)
        continue;
      Value lhs = op->getOperand(0), rhs = op->getOperand(1);
      lhs = narrowed(lhs, op, isWeight(lhs));
      rhs = narrowed(rhs, op, isWeight(rhs));
      multiply(op, lhs, rhs);
      if (hasWeight && phaseOf(op) == Phase::Forward)
        round(withBias(op->getResult(0), biased));
    }
  }

private:
  void narrowLibraryOp(LibraryOpInterface op, const Provenance &provenance) {
    if (getElementTypeOrSelf(op->getOperand(0)) != wide)
      return;
    for (OpOperand &operand :
         op->getOpOperands().take_front(op.getNumNarrowOperands()))
      operand.set(
          narrowed(operand.get(), op, provenance.isWeight(operand.get())));
    for (OpResult result : op->getResults()) {
      if (!op.isRoundedResult(result.getResultNumber()))
        continue;
      result.setType(cast<RankedTensorType>(result.getType()).clone(narrow));
      InheritingBuilder builder(op);
      builder.setInsertionPointAfter(op);
      Value widened = nn::Expr(builder, result).convert(wide);
      result.replaceAllUsesExcept(widened, widened.getDefiningOp());
    }
  }

  /// Gives a contraction its rounded operands.
  void multiply(Operation *op, Value lhs, Value rhs) const {
    if (auto contraction = dyn_cast<ContractionOpInterface>(op))
      return contraction.narrowOperands(lhs, rhs);
    InheritingBuilder builder(op);
    for (auto [operand, rounded] :
         llvm::zip(op->getOpOperands(), std::array{lhs, rhs}))
      operand.set(nn::Expr(builder, rounded).convert(wide));
    remarkMissed(op, "nn-mix-precision")
        << remark::reason("{0} gets rounded operands in f32, since it lacks "
                          "ContractionOpInterface",
                          op->getName());
  }

  /// Only matrices get a 16-bit copy. Norms' gains and biases are small, and
  /// most of them need full precision.
  bool needsCopy(BlockArgument argument) const {
    return TensorAttrs(argument).role() == Role::Parameter &&
           getElementTypeOrSelf(argument) == wide &&
           shapeOf(argument).size() > 1;
  }

  void addCopiesOfWeights() {
    DenseSet<Value> readInFull = findFullPrecisionWeights(function);
    SmallVector<BlockArgument> accumulating = withAccumulation(function, "add");
    InheritingBuilder builder(function.front().getTerminator());
    builder.setPlace(phaseOnly(builder.getContext(), Phase::After));
    nn::SignatureEditor editor(function);
    for (size_t i = 0, count = editor.results.size(); i < count; ++i) {
      std::optional<int64_t> number = TensorAttrs(function, i).updates();
      Operation *update = editor.results[i].value.getDefiningOp();
      if (!number || !update || phaseOf(update) != Phase::After)
        continue;
      BlockArgument master = function.getArgument(*number);
      if (!needsCopy(master) || readInFull.contains(master))
        continue;
      // The rounding directly follows the update, so that it does not delay the
      // update.
      builder.setInsertionPointAfterValue(editor.results[i].value);
      builder.setLoc(master.getLoc());
      editor.addUpdate(
          nn::Expr(builder, editor.results[i].value).convert(narrow),
          addCopy(master, editor));
    }
    // A program that only accumulates reads the copies that the steps refresh.
    for (BlockArgument master : accumulating)
      if (needsCopy(master) && !readInFull.contains(master))
        addCopy(master, editor);
  }

  /// Adds the 16-bit copy of a weight. The copy is sharded as the weight was,
  /// and the master is sharded like the optimizer's state.
  BlockArgument addCopy(BlockArgument master, nn::SignatureEditor &editor) {
    TensorAttrs attrs(master);
    BlockArgument copy = editor.addArgument(
        cast<RankedTensorType>(master.getType()).clone(narrow),
        stateName(attrs.name(), kRoundedKey), Role::State);
    copy.setLoc(master.getLoc());
    NamedAttrList &ofCopy = editor.arguments.back(),
                  &ofMaster = editor.arguments[master.getArgNumber()];
    ofCopy.set(kCopyOf, attrs.get<StringAttr>(kName));
    ofCopy.set(kStateOf, attrs.get<StringAttr>(kName));
    if (attrs.sharding())
      ofCopy.set(kSharding, attrs.sharding());
    if (auto state = attrs.get<ShardingAttr>(kStateSharding))
      ofMaster.set(kSharding, state);
    if (Attribute offload = getModuleAttr(function, nn::kOffload))
      ofMaster.set(kOffloaded, offload);

    for (OpOperand &use : llvm::make_early_inc_range(master.getUses())) {
      if (phaseOf(use.getOwner()) == Phase::After)
        continue;
      InheritingBuilder builder(use.getOwner());
      use.set(nn::Expr(builder, copy).convert(wide));
    }
    return copy;
  }

  /// Returns the 16-bit value that `value` widens, or null if `value` is no
  /// such cast.
  Value sourceOf(Value value) const {
    Operation *op = value.getDefiningOp();
    return op && op->hasTrait<CastsElements>() &&
                   getElementTypeOrSelf(op->getOperand(0)) == narrow
               ? op->getOperand(0)
               : Value();
  }

  /// Clones `op` to work on a 16-bit `operand`, and returns the clone's result.
  Value narrowCloneOf(Operation *op, Value operand) const {
    OpBuilder builder(op);
    Operation *clone = builder.clone(*op);
    clone->setOperand(0, operand);
    clone->getResult(0).setType(
        cast<RankedTensorType>(op->getResult(0).getType()).clone(narrow));
    return clone->getResult(0);
  }

  /// If a constraint's operand is a widened 16-bit value, a clone of the
  /// constraint reshards the 16-bit value. The original constraint stays, since
  /// it may pin its users.
  void moveNarrow(Operation *constraint) const {
    Value source = sourceOf(constraint->getOperand(0));
    if (!source || getElementTypeOrSelf(constraint->getResult(0)) != wide)
      return;
    Value clone = narrowCloneOf(constraint, source);
    InheritingBuilder builder(constraint);
    constraint->setOperand(0, nn::Expr(builder, clone).convert(wide));
  }

  /// Returns `value` in 16 bits. The rounding is placed as early as possible,
  /// so that the tensors that are gathered, sent or saved on the way are half
  /// the size. All users share one rounding.
  Value narrowed(Value value, Operation *user, bool isWeight) {
    if (Value known = roundings.lookup_or(value, sourceOf(value)))
      return known;
    Operation *op = value.getDefiningOp();
    if (isa_and_present<ConstraintOp, ViewOpInterface>(op) &&
        numElementsOf(op->getOperand(0)).magnitude() <=
            numElementsOf(value).magnitude())
      return roundings[value] =
                 narrowCloneOf(op, narrowed(op->getOperand(0), op, isWeight));

    // An argument is available in every chunk and phase, so each user rounds it
    // separately.
    InheritingBuilder builder(op ? op : user);
    if (!op)
      return recomputeIfWeight(nn::Expr(builder, value).convert(narrow),
                               isWeight);
    builder.setInsertionPointAfter(op);
    return roundings[value] = recomputeIfWeight(
               nn::Expr(builder, value).convert(narrow), isWeight);
  }

  /// Marks a rounded weight to be recomputed, since saving it would take memory
  /// for each micro-batch in flight.
  static Value recomputeIfWeight(Value rounded, bool isWeight) {
    if (isWeight)
      rounded.getDefiningOp()->setDiscardableAttr(
          kRecompute, UnitAttr::get(rounded.getContext()));
    return rounded;
  }

  /// If a bias is added to the product, rounds the bias and returns the sum;
  /// otherwise returns the product. A layer is then rounded once, as under
  /// `torch.autocast` and in a GEMM with a fused bias.
  Value withBias(Value product, const DenseSet<Operation *> &biased) const {
    Operation *sum = product.hasOneUse() ? *product.user_begin() : nullptr;
    if (!biased.contains(sum))
      return product;
    Operation *repeat = sum->getOperand(1).getDefiningOp();
    InheritingBuilder builder(repeat);
    Value bias = recomputeIfWeight(
        nn::Expr(builder, repeat->getOperand(0)).convert(narrow),
        /*isWeight=*/true);
    sum->setOperand(
        1, nn::Expr(builder, narrowCloneOf(repeat, bias)).convert(wide));
    return sum->getResult(0);
  }

  void round(Value result) const {
    InheritingBuilder builder(result.getDefiningOp());
    builder.setInsertionPointAfterValue(result);
    nn::Expr rounded = nn::Expr(builder, result).convert(narrow);
    result.replaceAllUsesExcept(rounded.convert(wide),
                                Value(rounded).getDefiningOp());
  }

  func::FuncOp function;
  Type narrow, wide;
  DenseMap<Value, Value> roundings;
};

struct MixPrecisionPass : ModulePass<impl::MixPrecisionBase<MixPrecisionPass>> {
  LogicalResult run(ModuleOp module) override {
    if (auto precision = module->getAttrOfType<TypeAttr>(nn::kPrecision)) {
      FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
      if (failed(function))
        return failure();
      Mixer(*function, precision.getValue()).run();
      // A residual stream may pass the largest f16.
      if (precision.getValue().isBF16())
        saveNormInputsInBf16(*function);
      module->removeAttr(nn::kPrecision);
    }
    module.walk(
        [](Operation *op) { op->removeDiscardableAttr(nn::kFullPrecision); });
    return success();
  }
};

} // namespace
} // namespace distopt

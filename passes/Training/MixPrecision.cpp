#include "FullPrecision.h"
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
      if (op->hasAttr(nn::kFullPrecision) && !isa<ConstraintOp>(op))
        continue;
      ops.emplace_back(op, llvm::any_of(op->getOperands(), isWeight));
      if (isSum(op) && isBroadcast(op->getOperand(1)) &&
          isWeight(op->getOperand(1)))
        biased.insert(op);
    }
    for (auto [op, hasWeight] : ops) {
      if (isa<ConstraintOp>(op))
        moveNarrow(op);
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

  /// Gains and biases are few, and most need the bits.
  bool needsCopy(BlockArgument argument) const {
    return TensorAttrs(argument).role() == Role::Parameter &&
           getElementTypeOrSelf(argument) == wide &&
           shapeOf(argument).size() > 1;
  }

  void addCopiesOfWeights() {
    DenseSet<Value> readInFull = findFullPrecisionWeights(function);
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
      // Beside the update, this does not keep that from running when it can.
      builder.setInsertionPointAfterValue(editor.results[i].value);
      builder.setLoc(master.getLoc());
      editor.addUpdate(
          nn::Expr(builder, editor.results[i].value).convert(narrow),
          addCopy(master, editor));
    }
  }

  /// The copy is stored as the weight was, and the master as its state is.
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

  /// The 16-bit value of which `value` is a widening, if it is one.
  Value sourceOf(Value value) const {
    Operation *op = value.getDefiningOp();
    return op && op->hasTrait<CastsElements>() &&
                   getElementTypeOrSelf(op->getOperand(0)) == narrow
               ? op->getOperand(0)
               : Value();
  }

  /// A twin of `op` that works on a 16-bit `operand`.
  Value twinOf(Operation *op, Value operand) const {
    OpBuilder builder(op);
    Operation *twin = builder.clone(*op);
    twin->setOperand(0, operand);
    twin->getResult(0).setType(
        cast<RankedTensorType>(op->getResult(0).getType()).clone(narrow));
    return twin->getResult(0);
  }

  /// Where a constraint's operand has only 16 bits to it, a twin moves those.
  /// The constraint itself stays, since it may pin its users.
  void moveNarrow(Operation *constraint) const {
    Value source = sourceOf(constraint->getOperand(0));
    if (!source || getElementTypeOrSelf(constraint->getResult(0)) != wide)
      return;
    Value twin = twinOf(constraint, source);
    InheritingBuilder builder(constraint);
    constraint->setOperand(0, nn::Expr(builder, twin).convert(wide));
  }

  /// Rounds as early as it can, so that what is gathered, sent or saved on the
  /// way is half the size. All users share one rounding.
  Value narrowed(Value value, Operation *user, bool isWeight) {
    if (Value known = roundings.lookup_or(value, sourceOf(value)))
      return known;
    Operation *op = value.getDefiningOp();
    if (isa_and_present<ConstraintOp, ViewOpInterface>(op) &&
        product(shapeOf(op->getOperand(0))) <= product(shapeOf(value)))
      return roundings[value] =
                 twinOf(op, narrowed(op->getOperand(0), op, isWeight));

    // An argument is at hand in every chunk and phase, so each rounds its own.
    InheritingBuilder builder(op ? op : user);
    if (!op)
      return mark(nn::Expr(builder, value).convert(narrow), isWeight);
    builder.setInsertionPointAfter(op);
    return roundings[value] =
               mark(nn::Expr(builder, value).convert(narrow), isWeight);
  }

  /// Saved, a weight would take room once for each micro-batch.
  static Value mark(Value rounded, bool isWeight) {
    if (isWeight)
      rounded.getDefiningOp()->setDiscardableAttr(
          kRecompute, UnitAttr::get(rounded.getContext()));
    return rounded;
  }

  /// Where a bias is added to the product, rounds the bias and gives the sum. A
  /// layer is then rounded as under `torch.autocast`, and as one GEMM does it.
  Value withBias(Value product, const DenseSet<Operation *> &biased) const {
    Operation *sum = product.hasOneUse() ? *product.user_begin() : nullptr;
    if (!biased.contains(sum))
      return product;
    Operation *repeat = sum->getOperand(1).getDefiningOp();
    InheritingBuilder builder(repeat);
    Value bias = mark(nn::Expr(builder, repeat->getOperand(0)).convert(narrow),
                      /*isWeight=*/true);
    sum->setOperand(1, nn::Expr(builder, twinOf(repeat, bias)).convert(wide));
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

struct MixPrecisionPass : ModulePass<impl::MixPrecisionBase<MixPrecisionPass>,
                                     Sizes::TwoPlaceholders> {
  LogicalResult run(ModuleOp module) override {
    if (auto precision = module->getAttrOfType<TypeAttr>(nn::kPrecision)) {
      FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
      if (failed(function))
        return failure();
      Mixer(*function, precision.getValue()).run();
      module->removeAttr(nn::kPrecision);
    }
    module.walk(
        [](Operation *op) { op->removeDiscardableAttr(nn::kFullPrecision); });
    return success();
  }
};

} // namespace
} // namespace distopt

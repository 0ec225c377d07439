// `nn-select-attention` leaves each attention to the target's library if that
// has a kernel for it, and else replaces it by blocks of generated kernels and
// GEMMs.

#include "AttentionCall.h"
#include "BlockedAttention.h"
#include "distopt/Exec/Exec.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/Diagnostics.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/TensorExpression.h"
#include "passes/Verify/States.h"

using namespace mlir;
using distopt::nn::Attention;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_SELECTATTENTION
#include "distopt/Passes/Passes.h.inc"

namespace {

constexpr StringLiteral kSelectPass = "nn-select-attention";

/// Whether a library, which reads its operands from memory, would need a large
/// matrix that the program does not have anyway.
bool wouldBeBuilt(Value mask) {
  constexpr int64_t kSmallMatrix = 1 << 16;
  auto rank = std::ssize(dist::shapeOf(mask));
  Value source = mask;
  while (isa_and_present<ViewOpInterface>(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  return isa_and_present<ElementOpInterface>(source.getDefiningOp()) &&
         matrixSizeOf(mask) > kSmallMatrix && variesAlong(mask, rank - 1) &&
         variesAlong(mask, rank - 2);
}

/// Returns why no library can take the op, or an empty text.
std::string whyNoRoutine(Operation *op, const Attention &parts) {
  if (dist::getModuleAttr(op, nn::kGeneratedAttention))
    return "the plan asks for that";
  if (llvm::any_of(op->getOperands(), [](Value each) {
        return dist::typicalElementsOf(each) == 0;
      }))
    return "the rank's shard is empty";
  if (parts[Attention::DropoutMask])
    return "a library's dropout would not keep the plan's random numbers";
  if (parts[Attention::Gain])
    return "each score has a factor of its own";
  if (!parts.wanted.empty())
    return "its bias has a gradient";
  for (Value mask : {parts[Attention::Mask], parts[Attention::Bias]})
    if (mask && wouldBeBuilt(mask))
      return "its mask has no structure that a library knows, and would have "
             "to be stored";
  return "";
}

/// Gives the op's results other element types, and converts them back for their
/// users.
void retypeResults(Operation *op, const Attention &parts, Type element) {
  dist::InheritingBuilder builder(op);
  builder.setInsertionPointAfter(op);
  for (auto [role, result] : llvm::zip(parts.resultRoles(), op->getResults())) {
    Type before = getElementTypeOrSelf(result);
    if (role == Attention::Lse || before == element)
      continue;
    result.setType(cast<RankedTensorType>(result.getType()).clone(element));
    Value same = Expr(builder, result).convert(before);
    result.replaceAllUsesExcept(same, same.getDefiningOp());
    // A user that rounds the result again can have it as it is.
    for (Operation *user : llvm::to_vector(same.getUsers()))
      if (user->hasTrait<CastsElements>() &&
          user->getResult(0).getType() == result.getType() &&
          before == parts.computeType())
        user->getResult(0).replaceAllUsesWith(result);
  }
}

/// Returns why the target's library cannot take the op. A library may write
/// only results of its operands' type, and the op is then changed to give
/// those.
std::string offerToLibrary(Operation *op, const Target &target) {
  Attention parts = Attention::of(op);
  if (Value bias = parts[Attention::Bias];
      bias &&
      getElementTypeOrSelf(bias) !=
          getElementTypeOrSelf(parts[Attention::Query]) &&
      getElementTypeOrSelf(bias) != parts.computeType())
    return "its bias has another type than its queries";
  AttentionCall call(op);
  std::string why = call.supportOn(target).whyNot;
  for (Type element :
       {getElementTypeOrSelf(parts[Attention::Query]), parts.computeType()}) {
    if (why.empty())
      break;
    for (AttentionCall::View &view : call.views)
      if (view.isWritten && view.name != Attention::kForms[Attention::Lse].name)
        view.type = *dist::dtypeOf(element);
    if (std::string other = call.supportOn(target).whyNot;
        other.empty() || element != parts.computeType())
      why = other;
    if (why.empty())
      retypeResults(op, parts, element);
  }
  return why;
}

void selectAttention(Operation *op, const Target &target) {
  Attention parts = Attention::of(op);
  std::string why = whyNoRoutine(op, parts);
  if (why.empty())
    why = offerToLibrary(op, target);
  if (why.empty()) {
    // A call on no rows is left out, but gradients of zero would be missing.
    for (char letter : {'s', 'u', 'h', 'g'})
      assumeAtMost(1, parts.sizeOf(letter));
    remarkDone(op, kSelectPass) << remark::add(
        "{0} is a call of {1}", op->getName().getStringRef(),
        target.name == "cuda" ? "cuDNN" : "the CPU's fused kernel");
    op->setDiscardableAttr(exec::kLibrary, Builder(op).getStrArrayAttr(
                                               {target.name, target.arch}));
    return;
  }
  remarkMissed(op, kSelectPass)
      << remark::reason("{0} runs as generated kernels, since {1}",
                        op->getName().getStringRef(), why);
  dist::InheritingBuilder builder(op);
  for (auto [old, result] :
       llvm::zip(op->getResults(), buildBlockedAttention(parts, builder)))
    old.replaceAllUsesWith(
        Expr(builder, result).convert(getElementTypeOrSelf(old)));
  op->erase();
}

struct SelectAttentionPass
    : ModulePass<impl::SelectAttentionBase<SelectAttentionPass>> {
  using ModulePass::ModulePass;

  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<func::FuncOp>> functions =
        requireLocalFunctions(module);
    if (failed(functions))
      return failure();
    for (func::FuncOp function : *functions)
      for (Block *body : bodiesOf(function)) {
        SmallVector<Operation *> ops = nn::attentionsIn(*body);
        if (ops.empty())
          continue;
        for (Operation *op : ops) {
          if (Attention parts = Attention::of(op);
              parts.method || parts[Attention::Sinks])
            return op->emitOpError(
                "is not local yet; run dist-expand-attention first");
          selectAttention(op, {target, arch});
        }
        eraseUnused(*body, wouldOpBeTriviallyDead);
      }
    return success();
  }
};

} // namespace
} // namespace distopt

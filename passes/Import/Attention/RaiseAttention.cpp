// `nn-raise-attention` gives every attention the full form of `nn.attention`,
// so that no later pass has to match a pattern. It starts from a short form, or
// from a matmul whose result goes through a softmax into other matmuls:
//
//   s = matmul(q, k) / 8                          o, lse = attention q, k, v
//   p = softmax(select(tril, s, -1e30))      =>       scale 0.125 causal
//   o = matmul(p, v)
//
// If the program is differentiated already, the matmuls that give the gradients
// of q, k and v become one `nn.attention_gradient`.
//
// ScoreFlow.cpp says what the tensors on the way are, ScoreSteps.cpp which
// numbers hide a score, and MaskStructure.cpp what structure a mask has.

#include "BlindRows.h"
#include "ScoreFlow.h"
#include "Views.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/Diagnostics.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Analysis/Provenance.h"
#include "passes/Analysis/TensorExpression.h"
#include "passes/Verify/States.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Attention;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_RAISEATTENTION
#include "distopt/Passes/Passes.h.inc"

namespace {

constexpr StringLiteral kRaisePass = "nn-raise-attention";

/// New ops belong to the module of `original`, for the plan's patterns to
/// match.
struct RaisingBuilder : dist::InheritingBuilder {
  explicit RaisingBuilder(Operation *original) : InheritingBuilder(original) {
    inherit(nn::kModule, original);
    inherit(nn::kFullPrecision, original);
  }
};

void shareHeads(Attention &attention, ImplicitLocOpBuilder &builder) {
  int64_t rows = attention.batchRank();
  Expr key = nn::swapDims({builder, attention[Attention::Key]}, rows),
       value = nn::swapDims({builder, attention[Attention::Value]}, rows);
  shareRepeatedHeads(key, value);
  attention[Attention::Key] = nn::swapDims(key, rows);
  attention[Attention::Value] = nn::swapDims(value, rows);
}

void raiseShortForm(nn::AttentionOp op, MaskAnalysis &masks) {
  RaisingBuilder builder(op);
  Attention attention = nn::expandShortForm(op, builder);
  shareHeads(attention, builder);
  SmallVector<ScoreStep> steps;
  if (Value mask = std::exchange(attention[Attention::Mask], {}))
    steps.push_back({ScoreStep::Kind::Keep, mask, -HUGE_VAL});
  if (Value bias = std::exchange(attention[Attention::Bias], {}))
    steps.push_back({ScoreStep::Kind::Add, bias});
  BlindQuery blind = applySteps(attention, steps, BlindQuery::Zeros,
                                /*isDifferentiated=*/false, masks, builder);
  shiftHugeBias(attention, builder);
  Operation *raised = attention.build(builder);
  Value output = nn::asResultOf(
      op, BlindRows(attention, {builder, raised->getResult(1)})
              .mendOutput({builder, raised->getResult(0)}, blind));
  if (dist::ShardingAttr sharding = dist::getSharding(op.getOutput()))
    output = dist::ConstraintOp::create(builder, output, sharding);
  op.getOutput().replaceAllUsesWith(output);
  op.erase();
}

void completeFullForm(nn::AttentionOp op) {
  RaisingBuilder builder(op);
  Attention attention = Attention::of(op);
  shiftHugeBias(attention, builder);
  if (attention[Attention::Shift] != Attention::of(op)[Attention::Shift] &&
      op.getLse().use_empty())
    nn::rebuild(op, attention, builder);
}

/// Raises one written-out attention.
class AttentionRaiser {
public:
  AttentionRaiser(nn::MatmulOp product, unsigned keySide,
                  const ScoreLayout &layout)
      : product(product), keySide(keySide), flow(product, layout),
        builder(product) {}

  bool hasSoftmax() const { return flow.softmax != nullptr; }

  /// Returns why the attention stays as it is, or nothing once it is replaced.
  std::optional<std::string> run(MaskAnalysis &masks) {
    for (const ScoreFlow::Exit &exit : flow.exits)
      if (!classify(exit))
        return describe(exit.use->getOwner()) +
               " uses the scores in another way";
    if (!readOperands() || !readWeights() || !readGradients())
      return "its matmuls are not those of one attention and its gradient";
    const Logits &logits = *flow.logits;
    attention.scale = logits.scale * logits.gain.value_or(1);
    attention.cap = logits.gain;
    if (logits.sinks)
      attention[Attention::Sinks] =
          withoutDims({builder, logits.sinks},
                      {attention.batchRank() + 1, attention.batchRank() + 2});
    SmallVector<ScoreStep> steps = logits.steps;
    if (!flow.weightGradient) {
      scaleQueries(steps);
      shareHeads(attention, builder);
    }
    auto whole = dyn_cast<nn::SoftmaxOp>(flow.softmax);
    BlindQuery blind = applySteps(
        attention, steps,
        whole && whole.getMasked() ? BlindQuery::Zeros : BlindQuery::NotANumber,
        bool(flow.weightGradient), masks, builder);
    if (!biasGradients.empty() && !attention[Attention::Bias])
      return "its mask has a gradient";
    shiftHugeBias(attention, builder);
    replace(blind);
    return std::nullopt;
  }

private:
  /// A matmul of the scores with another tensor, which gives a result of the
  /// attention or of its gradient.
  struct Consumer {
    nn::MatmulOp op;
    Polynomial scores;
    Value other;
    ScoreLayout::Side operand, result;
    double factor = 1;
  };

  bool classify(const ScoreFlow::Exit &exit) {
    auto op = dyn_cast<nn::MatmulOp>(exit.use->getOwner());
    if (!exit.value)
      return false;
    bool isGradient = exit.value->has(ScoreFlow::kWeightGradient);
    if (!op) {
      biasGradients.push_back(exit);
      return isGradient;
    }
    unsigned side = exit.use->getOperandNumber();
    auto operand = flow.layout.sideOf(op, side, exit.strides, 1 - side),
         result = flow.layout.sideOf(op, side, exit.strides, 2);
    if (!operand || !result || operand->isOfKeys == result->isOfKeys)
      return false;
    Attention::Role role =
        result->isOfKeys ? (isGradient ? Attention::Key : Attention::Value)
                         : (isGradient ? Attention::Query : Attention::Output);
    return consumers
        .try_emplace(role, op, *exit.value, op->getOperand(1 - side), *operand,
                     *result)
        .second;
  }

  /// Finds the queries, the keys, the values and the output's gradient, each as
  /// `[B..., heads, length, width]`, and checks that all matmuls agree on them.
  bool readOperands() {
    bool agree = true;
    auto note = [&](Attention::Role role, Operation *user, Value tensor,
                    const std::optional<ScoreLayout::Side> &side) {
      agree &= side && side->isOfKeys ==
                           (role == Attention::Key || role == Attention::Value);
      if (!agree)
        return;
      builder.setInsertionPoint(user);
      Value arranged = side->arrange({builder, tensor});
      Value &known = given[role];
      agree = !known || isSameView(known, arranged);
      if (!known || (agree && user->isBeforeInBlock(firstUsers[role]))) {
        known = arranged;
        firstUsers[role] = user;
      }
    };
    for (unsigned side : {0, 1})
      note(side == keySide ? Attention::Key : Attention::Query, product,
           product->getOperand(side),
           flow.layout.sideOf(product, 2, flow.layout.productStrides, side));
    for (unsigned number = 0; flow.weightGradient && number < 2; ++number) {
      auto side = flow.layout.sideOf(flow.weightGradient, 2,
                                     flow.weightGradientStrides, number);
      note(side && side->isOfKeys ? Attention::Value
                                  : Attention::OutputGradient,
           flow.weightGradient, flow.weightGradient->getOperand(number), side);
    }
    // The partner of each result's matmul is the tensor of this role.
    static const std::map<Attention::Role, Attention::Role> kPartners{
        {Attention::Output, Attention::Value},
        {Attention::Value, Attention::OutputGradient},
        {Attention::Query, Attention::Key},
        {Attention::Key, Attention::Query}};
    for (auto &[role, consumer] : consumers)
      note(kPartners.at(role), consumer.op, consumer.other, consumer.operand);
    if (!agree || !given[Attention::Value] || consumers.empty() ||
        bool(given[Attention::OutputGradient]) != bool(flow.weightGradient))
      return false;

    // The forward op stands where the first result is needed, and the gradient
    // op where the first gradient is.
    for (auto &[role, consumer] : consumers)
      if (role != Attention::Output)
        keepEarlier(backwardAt, consumer.op);
    for (const ScoreFlow::Exit &exit : biasGradients)
      keepEarlier(backwardAt, exit.use->getOwner());
    forwardAt = backwardAt;
    if (consumers.contains(Attention::Output))
      keepEarlier(forwardAt, consumers.at(Attention::Output).op);
    if (flow.weightGradient && !backwardAt)
      return false;
    // Values that only the gradient's matmul reads are arranged again, earlier.
    if (forwardAt->isBeforeInBlock(firstUsers[Attention::Value]) &&
        !hoist(given[Attention::Value], forwardAt))
      return false;

    builder.setInsertionPoint(forwardAt);
    builder.setLoc(flow.softmax->getLoc());
    Type element = getElementTypeOrSelf(given[Attention::Query]);
    for (Attention::Role role : {Attention::Key, Attention::Value})
      if (Type other = getElementTypeOrSelf(given[role]); other != element)
        element = other.isF64() || element.isF64() ? builder.getF64Type()
                                                   : Type(builder.getF32Type());
    auto typed = [&](Attention::Role role) {
      return Expr(builder, given[role]).convert(element);
    };
    attention =
        Attention::ofHeadsFirst(typed(Attention::Query), typed(Attention::Key),
                                typed(Attention::Value));
    return true;
  }

  static void keepEarlier(Operation *&earliest, Operation *op) {
    if (!earliest || op->isBeforeInBlock(earliest))
      earliest = op;
  }

  /// Moves the few light ops that make `tensor` to before `user`, and returns
  /// whether that was possible.
  static bool hoist(Value tensor, Operation *user, int depth = 12) {
    Operation *op = tensor.getDefiningOp();
    if (!op || op->isBeforeInBlock(user))
      return true;
    if (depth == 0 ||
        !isa<ViewOpInterface, ElementOpInterface, nn::DropoutOp>(op) ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return hoist(operand, user, depth - 1);
        }))
      return false;
    op->moveBefore(user);
    return true;
  }

  /// The weights that multiply the values are the probabilities times the
  /// dropout mask.
  bool readWeights() {
    auto found = consumers.find(consumers.contains(Attention::Output)
                                    ? Attention::Output
                                    : Attention::Value);
    if (found == consumers.end())
      return false;
    weights = found->second.scores;
    Polynomial mask = weights * Polynomial::atom(ScoreFlow::kExponentials, -1) *
                      Polynomial::atom(ScoreFlow::kTotal);
    if (mask.ratioTo(Polynomial::constant(1)) == 1)
      return true;
    Value &built = attention[Attention::DropoutMask];
    built = flow.build(mask, attention.computeType(), builder);
    return built != nullptr;
  }

  bool readGradients() {
    if (!flow.weightGradient)
      return true;
    const Logits &logits = *flow.logits;
    Polynomial probabilities = Polynomial::atom(ScoreFlow::kExponentials) *
                               Polynomial::atom(ScoreFlow::kTotal, -1);
    Polynomial weighted =
        weights * Polynomial::atom(ScoreFlow::kWeightGradient);
    Polynomial ofProduct = weighted - probabilities * flow.sumOfRows(weighted);
    // The op gives the gradient of its whole bias, which is that of each term
    // that no mask or gain follows.
    ofBias = ofProduct;
    for (const ScoreStep &step : logits.steps)
      ofProduct = ofProduct * flow.slopeOf(step);
    ofProduct = ofProduct *
                Polynomial::constant(logits.scale * logits.gain.value_or(1));
    if (logits.gain)
      ofProduct = ofProduct * (Polynomial::constant(1) -
                               Polynomial::atom(ScoreFlow::kTanh, 2));
    for (auto &[role, consumer] : consumers) {
      std::optional<double> factor = consumer.scores.ratioTo(
          role == Attention::Query || role == Attention::Key ? ofProduct
                                                             : weights);
      if (!factor)
        return false;
      consumer.factor = *factor;
    }
    return !logits.sinks &&
           hoist(given[Attention::OutputGradient], backwardAt) &&
           llvm::all_of(biasGradients, [&](const ScoreFlow::Exit &exit) {
             return maskOfBiasGradient(exit).has_value();
           });
  }

  /// Returns the single term by which an exit's value differs from the bias's
  /// gradient.
  std::optional<Polynomial> maskOfBiasGradient(const ScoreFlow::Exit &exit) {
    Polynomial slopes = Polynomial::constant(1);
    for (size_t left = flow.logits->steps.size(); left-- > 0;) {
      if (std::optional<double> factor = exit.value->ratioTo(ofBias * slopes))
        return slopes * Polynomial::constant(*factor);
      slopes = slopes * flow.slopeOf(flow.logits->steps[left]);
    }
    return std::nullopt;
  }

  /// A factor that is the same for all keys, such as a learnt temperature, goes
  /// to the queries.
  void scaleQueries(SmallVector<ScoreStep> &steps) {
    int64_t heads = attention.batchRank();
    while (!attention.cap && !steps.empty() &&
           steps[0].kind == ScoreStep::Kind::Multiply &&
           !variesAlong(steps[0].operand, heads + 2)) {
      Expr query(builder, attention[Attention::Query]);
      Expr factors = nn::swapDims(
          withoutDims({builder, steps[0].operand}, heads + 2), heads);
      attention[Attention::Query] =
          query *
          factors.convert(query.elementType()).repeat(query.shape(), heads + 2);
      steps.erase(steps.begin());
    }
  }

  void replace(Attention::Role role, Expr result) {
    auto found = consumers.find(role);
    if (found == consumers.end())
      return;
    Consumer &consumer = found->second;
    if (consumer.factor != 1)
      result = result * consumer.factor;
    result = nn::swapDims(result, attention.batchRank());
    consumer.op.replaceAllUsesWith(Value(consumer.result.restore(
        result.convert(getElementTypeOrSelf(consumer.op)),
        shapeOf(consumer.op))));
  }

  /// A selection after the softmax drops a blind row's NaNs, which a product
  /// does not. Returns `lse`, with 0 in the rows of which the selections keep
  /// nothing.
  Expr whereSelected(Expr lse) {
    Value kept = flow.build(flow.selectionsIn(weights), attention.computeType(),
                            builder);
    if (constantOf(kept))
      return lse;
    return lse.onlyWhere(lse.with(kept)
                             .reduce(Reduction::Max, lse.rank())
                             .compare(nn::Comparison::gt, 0));
  }

  void replace(BlindQuery blind) {
    Operation *forward = attention.build(builder);
    Expr output(builder, forward->getResult(0)),
        lse(builder, forward->getResult(1));
    BlindRows blindRows(attention, lse);
    replace(Attention::Output, (blind == BlindQuery::NotANumber
                                    ? BlindRows(attention, whereSelected(lse))
                                    : blindRows)
                                   .mendOutput(output, blind));
    if (!flow.weightGradient)
      return;
    builder.setInsertionPoint(backwardAt);
    Type element = getElementTypeOrSelf(attention[Attention::Query]);
    attention[Attention::Output] = output.convert(element);
    attention[Attention::Lse] = lse;
    attention[Attention::OutputGradient] = nn::swapDims(
        Expr(builder, given[Attention::OutputGradient]).convert(element),
        attention.batchRank());
    if (!biasGradients.empty())
      attention.wanted = {Attention::Bias};
    Operation *backward = attention.build(builder);
    auto gradient = [&](unsigned number) {
      return Expr(builder, backward->getResult(number));
    };
    replace(Attention::Query, gradient(0));
    replace(Attention::Key, gradient(1));
    replace(Attention::Value, blind == BlindQuery::Mean
                                  ? blindRows.mendValueGradient(gradient(2))
                                  : gradient(2));
    for (const ScoreFlow::Exit &exit : biasGradients) {
      builder.setInsertionPoint(exit.use->getOwner());
      Value used = exit.use->get();
      Expr masked =
          gradient(3) * lse.with(flow.build(*maskOfBiasGradient(exit),
                                            attention.computeType(), builder));
      exit.use->set(
          ScoreLayout::fromScores(masked.convert(getElementTypeOrSelf(used)),
                                  shapeOf(used), exit.strides));
    }
  }

  nn::MatmulOp product;
  unsigned keySide;
  ScoreFlow flow;
  RaisingBuilder builder;
  std::map<Attention::Role, Consumer> consumers;
  std::vector<ScoreFlow::Exit> biasGradients;
  /// The tensors that `readOperands` finds, and the earliest op that reads
  /// each.
  std::map<Attention::Role, Value> given;
  std::map<Attention::Role, Operation *> firstUsers;
  Operation *forwardAt = nullptr, *backwardAt = nullptr;
  Polynomial weights, ofBias;
  Attention attention;
};

/// Whether light ops lead from the tensor to an exponential or a softmax.
bool feedsSoftmax(Value tensor, int depth = 16) {
  return depth > 0 && llvm::any_of(tensor.getUsers(), [&](Operation *user) {
           return isa<nn::SoftmaxOp, nn::ExpOp>(user) ||
                  (isa<ElementOpInterface, ViewOpInterface, nn::ConcatOp>(
                       user) &&
                   feedsSoftmax(user->getResult(0), depth - 1));
         });
}

/// `leastLength` is the fewest queries and keys for which raising pays.
void raiseProduct(nn::MatmulOp product, int64_t leastLength,
                  MaskAnalysis &masks) {
  std::optional<std::string> why;
  for (unsigned keySide : {1, 0}) {
    std::optional<ScoreLayout> layout = ScoreLayout::of(product, keySide);
    if (!layout)
      continue;
    Size width =
        dist::numElementsOf(product->getOperand(keySide)) /
        (distopt::product(layout->batch) * layout->keyHeads * layout->keys);
    if (std::min(layout->queries.magnitude(), layout->keys.magnitude()) <
        maxOf(width, leastLength).magnitude())
      continue;
    AttentionRaiser raiser(product, keySide, *layout);
    if (!raiser.hasSoftmax())
      continue;
    std::optional<std::string> failure = raiser.run(masks);
    if (!failure) {
      remarkDone(product, kRaisePass)
          << remark::add("these scores are those of an nn.attention");
      return;
    }
    why = why ? why : failure;
  }
  if (why)
    remarkMissed(product, kRaisePass)
        << remark::reason("the scores are stored in full, since {0}", *why);
}

struct RaiseAttentionPass
    : ModulePass<impl::RaiseAttentionBase<RaiseAttentionPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> function = requireEntry(module, State::Valid);
    if (failed(function))
      return failure();
    // A program that is annotated may shard the keys or the width, which
    // `nn.attention` cannot. Only long sequences are worth giving that up.
    int64_t leastLength =
        dist::getMesh(module).getValue().numRanks() > 1 ? 256 : 2;
    Provenance provenance(*function);
    auto isCandidate = [&](Operation *op) {
      return isa<nn::AttentionOp>(op) ||
             (isa<nn::MatmulOp>(op) &&
              isa<FloatType>(getElementTypeOrSelf(op->getResult(0))) &&
              llvm::none_of(
                  op->getOperands(),
                  [&](Value each) { return provenance.isWeight(each); }) &&
              feedsSoftmax(op->getResult(0)));
    };
    MaskAnalysis masks;
    for (Block *body : bodiesOf(*function))
      raiseIn(*body, isCandidate, leastLength, masks);
    return success();
  }

  bool hasWork(ModuleOp module) override {
    auto mayAttend = [](Operation *op) {
      return isa<nn::AttentionOp, nn::SoftmaxOp, nn::ExpOp>(op)
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    };
    return module.walk(mayAttend).wasInterrupted() && !hasDynamicDims(module);
  }

  static void raiseIn(Block &body, function_ref<bool(Operation *)> isCandidate,
                      int64_t leastLength, MaskAnalysis &masks) {
    auto candidates = [&] {
      return llvm::filter_to_vector(llvm::make_pointer_range(body),
                                    isCandidate);
    };
    if (candidates().empty())
      return;
    // Dead ops would look like further uses of the scores.
    auto isDead = [](Operation *op) {
      return op->getNumRegions() == 0 && wouldOpBeTriviallyDead(op);
    };
    eraseUnused(body, isDead);
    for (Operation *op : candidates()) {
      if (auto product = dyn_cast<nn::MatmulOp>(op))
        raiseProduct(product, leastLength, masks);
      else if (auto attention = cast<nn::AttentionOp>(op);
               attention.isComposite())
        raiseShortForm(attention, masks);
      else
        completeFullForm(attention);
    }
    eraseUnused(body, isDead);
  }
};

} // namespace
} // namespace distopt

// `dist-place-at-experts` gathers the ops of a mixture that run where the
// experts are (ExpertSide.h) into `nn.at_experts` ops. One such op is a
// *visit*: tokens go to their experts once, and come back once. A training step
// has two:
//
//   forward:    h = routed(x, up); y = routed(act(h), down)
//               keeps x and h
//   backward:   x = resume(kept x or x); h = resume(kept h or routed(x, up))
//               da = routed(dy, down); dh = act'(h) * da; dx = routed(dh, up)
//               ddown = routed(act(h), dy); dup = routed(x, dh)
//
// A rank has room for only so many rows, and takes the others in further
// rounds. Only the first round's rows are kept, so memory does not depend on
// the routing. For the other rounds, a later visit has the ops to compute those
// values again. It always repeats the light ops, such as `act`.

#include "ExpertSide.h"
#include "Visits.h"
#include "distopt/Plan/Plan.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"
#include "passes/Recompute/BackwardPass.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_PLACEATEXPERTS
#include "distopt/Passes/Passes.h.inc"

namespace {

using OpList = SetVector<Operation *>;

/// What all visits to one mixture's experts share.
struct Mixture {
  explicit Mixture(ArrayRef<nn::RoutedMatmulOp> matmuls);

  /// Returns the shape and the layout in which rows are kept at the experts.
  Layout keptLayoutOf(Value rows) const;

  ExpertSide side;
  MeshAttr mesh;
  Value ids;
  DimLayout experts;
  /// The axes along which tokens move, and the rows of a rank if there are any.
  Axes axes;
  Size capacity = 0, load = 0;
  /// The visit that each op has gone into.
  DenseMap<Operation *, nn::AtExpertsOp> visits;
  /// The results that hold rows of tokens or of pairs, as the experts have
  /// them.
  DenseMap<std::pair<Value, char>, Value> kept;
};

Mixture::Mixture(ArrayRef<nn::RoutedMatmulOp> matmuls) : side(matmuls) {
  nn::RoutedMatmulOp first = matmuls.front();
  mesh = getMesh(first);
  ids = first.getIds();
  experts = getLayout(first.getExperts()).dims[0];
  axes = subtract(experts.axes(), subtract(experts.axes(), side.pairs.axes()));
  if (axes.empty())
    return;
  // The first rank has the largest shards.
  Coordinates origin(mesh.getValue().axes.size());
  auto factor =
      dyn_cast_if_present<FloatAttr>(getModuleAttr(first, kCapacityFactor));
  Size rows = Layout{{side.pairs}}.localShapeOf(
      mesh.getValue(), mesh.getValue().rankAt(origin))[0];
  double share =
      static_cast<double>(experts.localSize(mesh.getValue(), origin).value() *
                          sizeOf(experts.axes())) /
      std::max<double>(experts.size().value(), 1);
  double room = std::min<double>(
      share * (factor ? factor.getValueAsDouble() : Plan::kCapacityFactor),
      sizeOf(axes));
  // A formula has only whole factors, so the room is counted in small steps.
  constexpr int64_t kSteps = 1 << 10;
  capacity =
      maxOf(ceilDiv(rows * std::llround(std::ceil(room * kSteps)), kSteps), 1);
  load = ceilDiv(side.pairs.size() * sizeOf(axes),
                 sizeOf(side.pairs.axes()) * sizeOf(experts.axes()));
}

Layout Mixture::keptLayoutOf(Value rows) const {
  Layout layout = getLayout(rows);
  if (Axes all = side.pairs.axes(); !axes.empty())
    layout.dims[0] = DimLayout({{sizeOf(all), all}, {capacity, {}}});
  return layout;
}

/// Builds the body of one visit.
class VisitBuilder {
public:
  VisitBuilder(Mixture &mixture, const OpList &members)
      : mixture(mixture), side(mixture.side), members(members),
        builder(members.front()->getLoc(), members.front()->getContext()) {
    builder.setInsertionPointToEnd(body.get());
    argumentFor(mixture.ids, '-');
  }

  nn::AtExpertsOp build() {
    SmallVector<Value> leaving, results;
    for (Operation *op : members) {
      Value result = op->getResult(0), own = inside[result] = clone(op);
      if (isKept(op))
        keep(result, 'p', own);
      if (llvm::all_of(op->getUses(),
                       [&](OpOperand &use) { return !leaves(use); }))
        continue;
      leaving.push_back(result);
      results.push_back(own);
    }
    llvm::append_range(results, llvm::make_second_range(keeps));
    annotate(nn::YieldOp::create(builder, results));

    nn::AtExpertsOp visit = buildOp(results);
    for (auto [old, result] : llvm::zip(leaving, visit.getResults()))
      old.replaceUsesWithIf(result,
                            [&](OpOperand &use) { return leaves(use); });
    for (auto [rows, result] :
         llvm::zip(keeps.keys(), visit.getResults().take_back(keeps.size())))
      mixture.kept[rows] = result;
    return visit;
  }

private:
  bool leaves(OpOperand &use) const {
    return !side.ops.contains(use.getOwner()) || !side.isThere(use);
  }

  /// A matmul's rows are kept, after the rounding that may follow it.
  bool isKept(Operation *op) const {
    auto rounds = [&](Operation *each) {
      return side.ops.contains(each) && each->hasTrait<CastsElements>() &&
             !isFreeView(each) && each->getOperand(0).hasOneUse() &&
             each->getOperand(0).getDefiningOp<nn::RoutedMatmulOp>();
    };
    return rounds(op) ||
           (isa<nn::RoutedMatmulOp>(op) && ExpertSide::givesPairs(op) &&
            llvm::none_of(op->getUsers(), rounds));
  }

  const Layout &layoutInside(Value value) const {
    auto argument = dyn_cast<BlockArgument>(value);
    return getLayout(argument ? inputs[argument.getArgNumber()].first : value);
  }

  void annotate(Operation *op, ArrayRef<Layout> results = {}) const {
    setNeeds(op, mixture.mesh,
             llvm::map_to_vector(op->getOperands(), [&](Value each) {
               return layoutInside(each);
             }));
    if (!results.empty())
      setLayouts(op, mixture.mesh, results);
  }

  Value argumentFor(Value input, char rows) {
    if (inputs.insert({input, rows}))
      body->addArgument(input.getType(), input.getLoc());
    return body->getArgument(llvm::find(inputs, std::pair(input, rows)) -
                             inputs.begin());
  }

  void keep(Value original, char rows, Value own) {
    Layout layout = mixture.keptLayoutOf(original);
    auto op = nn::KeepOp::create(builder,
                                 withShape(own.getType(), layout.shape()), own);
    annotate(op, layout);
    keeps.insert({{original, rows}, op});
  }

  /// Returns what an earlier visit of this micro-batch has kept, or null.
  Value keptEarlier(Value original, char rows) const {
    Value kept = mixture.kept.lookup({original, rows});
    if (!kept)
      return {};
    PlaceAttr from = getPlace(kept), to = getPlace(members.front());
    return from == to || (from.getPhase() >= Phase::Forward &&
                          from.getPhase() < to.getPhase() && to.isRepeated() &&
                          from.getChunk() == to.getChunk())
               ? kept
               : Value();
  }

  Value resume(Value original, Value kept, Value again) {
    auto op = nn::ResumeOp::create(builder, original.getType(),
                                   argumentFor(kept, '-'), again);
    annotate(op, getLayout(original));
    return op;
  }

  /// Returns rows that have to be sent to the experts.
  Value dispatched(Value input, char rows) {
    Value &own = sent[{input, rows}];
    if (own)
      return own;
    own = argumentFor(input, rows);
    if (Value kept = keptEarlier(input, rows))
      own = resume(input, kept, own);
    else if (!mixture.axes.empty())
      keep(input, rows, own);
    return own;
  }

  Value operandInside(OpOperand &operand) {
    Value value = operand.get();
    char rows = ExpertSide::rowsOf(operand);
    if (rows == '-')
      return argumentFor(value, rows);
    if (rows == 't' ||
        (!side.isThere(operand) && !side.isBetterMadeThere(value)))
      return dispatched(value, rows);
    if (Value known = inside.lookup(value))
      return known;
    Value kept = side.isThere(operand) ? keptEarlier(value, rows) : Value();
    Value own =
        kept && mixture.axes.empty() ? Value() : clone(value.getDefiningOp());
    return inside[value] = kept ? resume(value, kept, own) : own;
  }

  Value clone(Operation *op) {
    SmallVector<Value> operands;
    for (OpOperand &operand : op->getOpOperands())
      operands.push_back(operandInside(operand));
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    for (StringRef name : {kPlace, kRecompute})
      copy->removeDiscardableAttr(name);
    return copy->getResult(0);
  }

  nn::AtExpertsOp buildOp(ValueRange results) {
    InheritingBuilder outside(members.front());
    outside.setInsertionPointAfter(members.back());
    if (members.back()->getParentOp() !=
        members.back()->getParentOfType<func::FuncOp>())
      outside.setPlace({});
    auto values = llvm::to_vector(llvm::make_first_range(inputs));
    auto rows = llvm::to_vector(llvm::make_second_range(inputs));
    auto visit = nn::AtExpertsOp::create(
        outside, results.getTypes(), values,
        StringRef(rows.data(), rows.size()), mixture.experts.size().value(),
        ShardingAttr::get(mixture.mesh, Layout{{mixture.experts}}),
        mixture.axes.empty() ? AxesAttr()
                             : AxesAttr::get(mixture.mesh, mixture.axes),
        mixture.capacity, mixture.load);
    setNeeds(visit, mixture.mesh, layoutsOf(values));
    setLayouts(visit, mixture.mesh, layoutsOf(results));
    visit.getRegion().push_back(body.release());
    return visit;
  }

  Mixture &mixture;
  const ExpertSide &side;
  const OpList &members;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  ImplicitLocOpBuilder builder;
  SetVector<std::pair<Value, char>> inputs;
  DenseMap<Value, Value> inside;
  DenseMap<std::pair<Value, char>, Value> sent;
  llvm::MapVector<std::pair<Value, char>, Value> keeps;
};

/// Takes ops from `first` on into one visit, until one needs what the tokens'
/// own ranks compute from the visit's results. Such ops move behind the visit.
void addVisit(Mixture &mixture, Operation *first) {
  auto isAlike = [&](Operation *op) {
    return mixture.side.ops.contains(op) && !mixture.visits.contains(op) &&
           getPlace(op) == getPlace(first) &&
           op->getAttr(kRecompute) == first->getAttr(kRecompute);
  };
  OpList members, dependents;
  auto isReady = [&](OpOperand &operand) {
    Operation *source = operand.get().getDefiningOp();
    if (!mixture.side.isThere(operand))
      return !members.contains(source) && !dependents.contains(source);
    return members.contains(source) ||
           (mixture.visits.contains(source) &&
            !dependents.contains(mixture.visits.at(source)));
  };
  size_t moved = 0;
  int64_t left = llvm::count_if(mixture.side.ops, isAlike);
  for (Operation *op = first; left > 0; op = op->getNextNode()) {
    if (isAlike(op) && !llvm::all_of(op->getOpOperands(), isReady))
      break;
    if (isAlike(op)) {
      members.insert(op);
      moved = dependents.size();
      --left;
    } else if (llvm::any_of(op->getOperands(), [&](Value operand) {
                 return members.contains(operand.getDefiningOp()) ||
                        dependents.contains(operand.getDefiningOp());
               })) {
      dependents.insert(op);
    }
  }
  nn::AtExpertsOp visit = VisitBuilder(mixture, members).build();
  for (Operation *op :
       llvm::reverse(dependents.getArrayRef().take_front(moved)))
    op->moveAfter(visit);
  for (Operation *op : members)
    mixture.visits[op] = visit;
}

void placeMixture(ArrayRef<nn::RoutedMatmulOp> matmuls) {
  Mixture mixture(matmuls);
  SmallVector<Operation *> ops(mixture.side.ops.getArrayRef());
  auto byPosition = std::mem_fn(&Operation::isBeforeInBlock);
  for (SmallVector<Operation *> left = ops; !left.empty();) {
    addVisit(mixture, *llvm::min_element(left, byPosition));
    llvm::erase_if(left,
                   [&](Operation *op) { return mixture.visits.contains(op); });
  }
  SetVector<nn::AtExpertsOp> visits;
  for (Operation *op : llvm::reverse(ops)) {
    visits.insert(mixture.visits.at(op));
    op->erase();
  }
  SmallVector<nn::AtExpertsOp> ordered = visits.takeVector();
  llvm::sort(ordered, byPosition);
  for (nn::AtExpertsOp visit : llvm::reverse(ordered))
    dropUnusedResults(visit);
}

/// Returns the first routed matmul of the block, and the others
/// that go with it.
SmallVector<nn::RoutedMatmulOp> nextMixture(Block &body) {
  auto all = body.getOps<nn::RoutedMatmulOp>();
  if (all.empty())
    return {};
  nn::RoutedMatmulOp first = *all.begin();
  SmallVector<nn::RoutedMatmulOp> matmuls;
  for (OpOperand &use : first.getIds().getUses())
    if (auto other = dyn_cast<nn::RoutedMatmulOp>(use.getOwner());
        other && getLayout(other.getExperts()).dims[0] ==
                     getLayout(first.getExperts()).dims[0])
      matmuls.push_back(other);
  llvm::sort(matmuls, std::mem_fn(&Operation::isBeforeInBlock));
  return matmuls;
}

struct PlaceAtExpertsPass
    : ModulePass<impl::PlaceAtExpertsBase<PlaceAtExpertsPass>> {
  bool hasWork(ModuleOp module) override {
    return module
        .walk([](nn::RoutedMatmulOp) { return WalkResult::interrupt(); })
        .wasInterrupted();
  }

  LogicalResult run(ModuleOp module) override {

    FailureOr<func::FuncOp> function =
        requireBackwardPhases(module, State::Sharded);
    if (failed(function))
      return failure();
    for (SmallVector<Block *> bodies = bodiesOf(*function);
         Block *body : llvm::reverse(bodies)) {
      if (isa<nn::AtExpertsOp>(body->getParentOp()))
        continue;
      for (SmallVector<nn::RoutedMatmulOp> matmuls;
           !(matmuls = nextMixture(*body)).empty();)
        placeMixture(matmuls);
      eraseUnused(*body, wouldOpBeTriviallyDead);
    }
    return success();
  }
};

} // namespace
} // namespace distopt

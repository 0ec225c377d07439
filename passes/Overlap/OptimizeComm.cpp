#include "AdvanceReductions.h"
#include "Reordering.h"
#include "Routes.h"
#include "distopt/Plan/Pattern.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_OPTIMIZECOMM
#include "distopt/Passes/Passes.h.inc"

namespace {

using Gap = Reordering::Gap;

/// The next leg of a route, and the time in which it must run.
struct Trip {
  const Route *route = nullptr;
  size_t number = 0;
  /// From where its operand exists to where the route's result is needed.
  Gap ready = 0, due = 0;

  const Leg &leg() const { return route->legs[number]; }
  /// To gather early takes memory, unless the result has its own anyway.
  bool goesInBucket() const {
    return leg().reduces() || (leg().gathers() && route->leavesFunction());
  }
  int64_t legsLeft() const { return std::ssize(route->legs) - 1 - number; }
};

struct Bucket {
  SmallVector<Trip> trips;
  int64_t bytes = 0;
  Gap ready = 0, due = 0;
};

/// Decides where one task's collectives start, and where their results are
/// taken.
class Overlapper {
public:
  Overlapper(TaskOp task, func::FuncOp function, int64_t bucketBytes)
      : task(task), order(function.front()),
        routes(findRoutes(function.front())), bucketBytes(bucketBytes) {}

  void run() {
    std::vector<Trip> weights, passedOn;
    for (const Route &route : routes) {
      Trip trip{&route, 0, readyGapOf(route), dueGapOf(route)};
      Value passed = passedFor(trip);
      if (!passed)
        follow(trip);
      else if (trip.goesInBucket())
        passedOn.push_back(trip);
      else if (trip.leg().gathers() && isa<BlockArgument>(passed))
        weights.push_back(trip);
    }
    prefetch(weights);
    startAhead(passedOn);
    while (!waiting.empty())
      startEarly(std::exchange(waiting, {}));
    order.apply();
  }

private:
  /// What the task is passed for the trip's operand, if that is an argument.
  Value passedFor(const Trip &trip) {
    auto argument = dyn_cast<BlockArgument>(trip.leg().head()->getOperand(0));
    return argument ? task.getOperand(argument.getArgNumber()) : Value();
  }

  /// A value that others use too would stay beside its result, so that one's
  /// route starts no earlier than it did.
  Gap readyGapOf(const Route &route) const {
    Operation *maker = route.source().getDefiningOp();
    return maker && route.source().hasOneUse()
               ? order.after(maker)
               : order.before(route.legs.front().head());
  }

  Gap dueGapOf(const Route &route) const {
    Value result = route.result();
    Gap due = order.before(result.getParentBlock()->getTerminator());
    for (Operation *user : result.getUsers())
      due = std::min(due, order.before(user));
    return due;
  }

  void follow(const Trip &trip) {
    if (trip.goesInBucket())
      waiting.push_back(trip);
  }

  /// Sorts trips into lists whose members one collective could serve. Those
  /// that come from different tasks stay apart, as their memory is.
  auto byKind(ArrayRef<Trip> trips) {
    using Kind = std::tuple<OperationName, Attribute, Attribute, Type,
                            ArrayRef<int64_t>, Operation *>;
    llvm::MapVector<Kind, std::vector<Trip>> lists;
    for (const Trip &trip : trips) {
      Operation *call = trip.leg().call;
      Value passed = passedFor(trip);
      lists[{call->getName(), call->getAttr("axes"), call->getAttr("reduction"),
             getElementTypeOrSelf(call->getResult(0)),
             getPlace(call).getStages(),
             passed ? passed.getDefiningOp() : nullptr}]
          .push_back(trip);
    }
    return lists;
  }

  /// A trip that is ready before all others are due depends on none of them.
  std::vector<Bucket> fill(ArrayRef<Trip> trips) const {
    std::vector<Bucket> buckets;
    for (const Trip &trip : trips) {
      int64_t bytes = trip.leg().bytes();
      if (buckets.empty() || isa<ExchangeOp>(trip.leg().call) ||
          buckets.back().bytes + bytes > bucketBytes ||
          trip.ready >= std::min(buckets.back().due, trip.due))
        buckets.push_back({.due = trip.due});
      Bucket &bucket = buckets.back();
      bucket.trips.push_back(trip);
      bucket.bytes += bytes;
      bucket.ready = trip.ready;
      bucket.due = std::min(bucket.due, trip.due);
    }
    return buckets;
  }

  /// Each bucket starts when it is full, and is taken when the next one is.
  void startEarly(std::vector<Trip> trips) {
    std::ranges::stable_sort(trips, {}, &Trip::ready);
    for (auto &[kind, alike] : byKind(trips)) {
      std::vector<Bucket> buckets = fill(alike);
      for (auto [number, bucket] : llvm::enumerate(buckets))
        place(bucket.trips, bucket.ready,
              number + 1 < buckets.size()
                  ? std::min(bucket.due, buckets[number + 1].ready)
                  : bucket.due);
    }
  }

  /// These operands all exist from the start. So that their results need not,
  /// each bucket starts when the one before it is taken.
  void startAhead(std::vector<Trip> trips) {
    std::ranges::stable_sort(trips, {}, &Trip::due);
    for (Trip &trip : trips)
      trip.ready = -1;
    for (auto &[kind, alike] : byKind(trips)) {
      Gap start = alike.front().due - alike.front().legsLeft();
      for (const Bucket &bucket : fill(alike)) {
        place(bucket.trips, start, bucket.due);
        start = bucket.due;
      }
    }
  }

  int64_t largestLayerBytes(ArrayRef<Trip> gathers) {
    int64_t largest = 0;
    std::map<std::string, int64_t> layers;
    for (const Trip &trip : gathers)
      if (std::string layer = std::string(layerOf(
              TensorAttrs(cast<BlockArgument>(passedFor(trip))).name()));
          !layer.empty())
        largest = std::max(largest, layers[layer] += trip.leg().bytes());
    return largest;
  }

  /// While a weight is in use, the next are under way: as many as fit the room
  /// of one layer, and at least one.
  void prefetch(std::vector<Trip> gathers) {
    std::ranges::stable_sort(gathers, {}, &Trip::due);
    int64_t room = largestLayerBytes(gathers), ahead = 0;
    size_t inUse = 0;
    for (auto [number, trip] : llvm::enumerate(gathers)) {
      ahead += number > 0 ? trip.leg().bytes() : 0;
      while (ahead > room && inUse + 1 < number)
        ahead -= gathers[++inUse].leg().bytes();
      place(trip, gathers[inUse].due, trip.due);
    }
  }

  void place(ArrayRef<Trip> trips, Gap start, Gap end) {
    auto inputs = llvm::map_to_vector(
        trips, [](const Trip &trip) { return trip.leg().call->getOperand(0); });
    InheritingBuilder builder(trips.front().leg().call);
    auto started =
        StartOp::create(builder, ValueRange(inputs).getTypes(), inputs);
    setLayouts(started, getMesh(task),
               llvm::map_to_vector(
                   inputs, [](Value input) { return getLayout(input); }));
    for (const Trip &trip : trips)
      for (Operation *op : trip.leg().preparations)
        order.move(op, start);
    order.move(started, start);

    for (auto [trip, output] : llvm::zip(trips, started.getOutputs())) {
      // Later legs need some time of their own, to share buckets.
      Gap taken = std::max(start, std::min(end, trip.due - trip.legsLeft()));
      trip.leg().call->setOperand(0, output);
      order.move(trip.leg().call, taken);
      for (const Leg &leg : llvm::drop_begin(trip.route->legs, trip.number + 1))
        for (Operation *op : llvm::concat<Operation *const>(
                 ArrayRef(leg.preparations), ArrayRef(leg.call)))
          order.move(op, trip.due);
      for (Operation *op : trip.route->tail)
        order.move(op, trip.legsLeft() > 0 ? trip.due : taken);
      if (trip.legsLeft() > 0)
        follow({trip.route, trip.number + 1, taken, trip.due});
    }
  }

  TaskOp task;
  Reordering order;
  std::vector<Route> routes;
  int64_t bucketBytes;
  /// Those whose operands the task makes, and that have no place yet.
  std::vector<Trip> waiting;
};

/// Links reach their bandwidth at some tens of MiB. A small model gets smaller
/// buckets, so that it still has several to overlap, and they take little of
/// its memory.
int64_t chooseBucketBytes(func::FuncOp main, const SymbolTable &symbols) {
  if (Attribute given = getModuleAttr(main, kBucketBytes))
    return cast<IntegerAttr>(given).getInt();
  constexpr int64_t kLeast = 64 << 10, kMost = 32 << 20, kBuckets = 16;
  int64_t reduced = 0;
  for (auto task : main.getOps<TaskOp>())
    for (const Route &route :
         findRoutes(symbols.lookup<func::FuncOp>(task.getCallee()).front()))
      reduced += route.legs.front().reduces() ? route.legs.front().bytes() : 0;
  int64_t stages = getMesh(main).getValue().numStages();
  return std::clamp(reduced / (kBuckets * stages), kLeast, kMost);
}

struct OptimizeCommPass : ModulePass<impl::OptimizeCommBase<OptimizeCommPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> main = requireOutlinedEntry(module);
    if (failed(main))
      return failure();
    if (module->hasAttr(kNoOverlap))
      return success();
    if (hasDynamicDims(module)) {
      remarkMissed(*main, getArgument()) << remark::reason(
          "collectives are not bucketed, since their sizes are dynamic");
      return success();
    }
    SymbolTable symbols(module);
    int64_t bucketBytes = chooseBucketBytes(*main, symbols);
    setStatistic("bucket bytes", bucketBytes);
    advanceReductions(*main, symbols);
    for (auto task : main->getOps<TaskOp>())
      Overlapper(task, symbols.lookup<func::FuncOp>(task.getCallee()),
                 bucketBytes)
          .run();
    return success();
  }
};

} // namespace
} // namespace distopt

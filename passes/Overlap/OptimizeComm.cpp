// `dist-optimize-comm` overlaps communication with compute, by gradient
// bucketing and by prefetching weights. It puts a `dist.start` where a
// collective may begin, and leaves the collective itself where its result is
// taken. Collectives that share a `dist.start` are a bucket, which
// MergeBucket.cpp later turns into one call.
//
// Each collective has a window, from where its operand is ready to where its
// result is due. Four policies place it within that window:
//
// - `startEarly`: as in DDP, a bucket of gradients starts as soon as it is
//   full, and is taken when the next bucket starts.
// - `startAhead`: operands from earlier tasks, such as accumulated gradients,
//   are reduced one bucket ahead of their users.
// - `prefetch`: as in FSDP, the next layer's weights are all-gathered while the
//   current layer's are in use.
// - `regather`: activations that were saved in shards, as under sequence
//   parallelism, are all-gathered a few matmuls before they are needed.
//
// For example, with four gradients and two to a bucket:
//
//   g3 = matmul(...); g2 = matmul(...)
//   s = dist.start g3, g2
//   g1 = matmul(...); g0 = matmul(...)     overlaps with the first bucket
//   dist.all_reduce s#0; dist.all_reduce s#1
//   t = dist.start g1, g0

#include "AdvanceReductions.h"
#include "CollectiveChains.h"
#include "Reordering.h"
#include "distopt/Plan/Pattern.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/OpRules.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_OPTIMIZECOMM
#include "distopt/Passes/Passes.h.inc"

namespace {

using Gap = Reordering::Gap;

/// The next collective of a chain, and the window in which it must run.
struct CommRequest {
  const CollectiveChain *chain = nullptr;
  size_t number = 0;
  /// The window runs from where the operand exists to where the chain's result
  /// is needed.
  Gap ready = 0, due = 0;

  const ChainedCollective &collective() const {
    return chain->collectives[number];
  }
  /// An early gather takes memory, so a gather is bucketed only if its result
  /// leaves the task and so has its own buffer anyway.
  bool goesInBucket() const {
    return collective().reduces() ||
           (collective().gathers() && chain->leavesFunction());
  }
  int64_t collectivesLeft() const {
    return std::ssize(chain->collectives) - 1 - number;
  }
};

/// A bucket is full when it is past both limits.
struct BucketLimits {
  int64_t bytes = 0;
  /// The elements that a rank holds of the largest layer's parameters, where
  /// they are sharded most.
  int64_t layerElements = 0;
};

struct Bucket {
  SmallVector<CommRequest> requests;
  int64_t bytes = 0, elements = 0;
  Gap ready = 0, due = 0;
};

bool isMatmul(Operation *op) {
  return isa<nn::AtExpertsOp>(op) || (hasRule(op) && ruleOf(op).heavy);
}

/// Decides where one task's collectives start, and where their results are
/// taken.
class Overlapper {
public:
  Overlapper(TaskOp task, func::FuncOp function, BucketLimits limits)
      : task(task), order(function.front()),
        chains(findCollectiveChains(function.front())), limits(limits) {
    for (Operation &op : function.front())
      if (isMatmul(&op))
        matmulGaps.push_back(order.before(&op));
  }

  void run() {
    std::vector<CommRequest> weights, saved, passedOn;
    for (const CollectiveChain &chain : chains) {
      CommRequest request{&chain, 0, readyGapOf(chain), dueGapOf(chain)};
      Value passed = passedFor(request);
      if (!passed)
        enqueue(request);
      else if (request.goesInBucket())
        passedOn.push_back(request);
      else if (request.collective().gathers())
        (isa<BlockArgument>(passed) ? weights : saved).push_back(request);
    }
    prefetch(weights);
    regather(saved);
    startAhead(passedOn);
    while (!waiting.empty())
      startEarly(std::exchange(waiting, {}));
    order.apply();
  }

private:
  /// If the request's operand is an argument of the task, returns the value
  /// that `main` passes for that argument. Otherwise returns null.
  Value passedFor(const CommRequest &request) {
    auto argument =
        dyn_cast<BlockArgument>(request.collective().head()->getOperand(0));
    return argument ? task.getOperand(argument.getArgNumber()) : Value();
  }

  /// A source with other users would stay live beside the chain's result, so
  /// its chain starts no earlier than where it stands.
  Gap readyGapOf(const CollectiveChain &chain) const {
    Operation *producer = chain.source().getDefiningOp();
    return producer && chain.source().hasOneUse()
               ? order.after(producer)
               : order.before(chain.collectives.front().head());
  }

  Gap dueGapOf(const CollectiveChain &chain) const {
    Value result = chain.result();
    Gap due = order.before(result.getParentBlock()->getTerminator());
    for (Operation *user : result.getUsers())
      due = std::min(due, order.before(user));
    return due;
  }

  void enqueue(const CommRequest &request) {
    if (request.goesInBucket())
      waiting.push_back(request);
  }

  /// Sorts requests into lists whose members one collective could serve.
  /// Operands from different tasks stay in different lists, since their memory
  /// is not adjacent.
  auto byKind(ArrayRef<CommRequest> requests) {
    using Kind = std::tuple<OperationName, Attribute, Attribute, Type,
                            ArrayRef<int64_t>, Operation *>;
    llvm::MapVector<Kind, std::vector<CommRequest>> lists;
    for (const CommRequest &request : requests) {
      Operation *call = request.collective().call;
      Value passed = passedFor(request);
      lists[{call->getName(), call->getAttr("axes"), call->getAttr("reduction"),
             getElementTypeOrSelf(call->getResult(0)),
             getPlace(call).getStages(),
             passed ? passed.getDefiningOp() : nullptr}]
          .push_back(request);
    }
    return lists;
  }

  /// Packs requests into buckets, in order. A request joins a bucket only if it
  /// is ready before any member is due, which proves that it depends on no
  /// member.
  std::vector<Bucket> fillBuckets(ArrayRef<CommRequest> requests) const {
    std::vector<Bucket> buckets;
    for (const CommRequest &request : requests) {
      int64_t bytes = request.collective().bytes(),
              elements = request.collective().fewestElements();
      if (buckets.empty() || isa<ExchangeOp>(request.collective().call) ||
          (buckets.back().bytes + bytes > limits.bytes &&
           buckets.back().elements + elements > limits.layerElements) ||
          request.ready >= std::min(buckets.back().due, request.due))
        buckets.push_back({.due = request.due});
      Bucket &bucket = buckets.back();
      bucket.requests.push_back(request);
      bucket.bytes += bytes;
      bucket.elements += elements;
      bucket.ready = request.ready;
      bucket.due = std::min(bucket.due, request.due);
    }
    return buckets;
  }

  /// Starts each bucket when it is full, and takes its results when the next
  /// bucket is full.
  void startEarly(std::vector<CommRequest> requests) {
    std::ranges::stable_sort(requests, {}, &CommRequest::ready);
    for (auto &[kind, alike] : byKind(requests)) {
      std::vector<Bucket> buckets = fillBuckets(alike);
      for (auto [number, bucket] : llvm::enumerate(buckets))
        place(bucket.requests, bucket.ready,
              number + 1 < buckets.size()
                  ? std::min(bucket.due, buckets[number + 1].ready)
                  : bucket.due);
    }
  }

  /// Places requests whose operands all exist when the task begins. Each bucket
  /// starts when the previous bucket is taken, so that the results are not all
  /// live at once.
  void startAhead(std::vector<CommRequest> requests) {
    std::ranges::stable_sort(requests, {}, &CommRequest::due);
    for (CommRequest &request : requests)
      request.ready = -1;
    for (auto &[kind, alike] : byKind(requests)) {
      Gap start = alike.front().due - alike.front().collectivesLeft();
      for (const Bucket &bucket : fillBuckets(alike)) {
        place(bucket.requests, start, bucket.due);
        start = bucket.due;
      }
    }
  }

  std::string layerOfWeight(const CommRequest &request) {
    TensorAttrs attrs(cast<BlockArgument>(passedFor(request)));
    auto original = attrs.get<StringAttr>(kStateOf);
    return std::string(layerOf(original ? original.getValue() : attrs.name()));
  }

  /// A collective keeps the ops around it from fusing, which a matmul does
  /// anyway.
  Gap nextMatmulGap(Gap gap) const {
    const Gap *next = llvm::lower_bound(matmulGaps, gap);
    return next == matmulGaps.end() ? gap : *next;
  }

  /// Packs gathers that may all run at once into as few buckets as their groups
  /// allow.
  std::vector<Bucket> bucketsOfGathers(ArrayRef<CommRequest> gathers) const {
    std::vector<Bucket> buckets;
    for (const CommRequest &request : gathers) {
      Operation *call = request.collective().call;
      int64_t bytes = request.collective().bytes();
      auto bucket = llvm::find_if(buckets, [&](const Bucket &each) {
        Operation *first = each.requests.front().collective().call;
        return isa<AllGatherOp>(first) && isa<AllGatherOp>(call) &&
               first->getAttr("axes") == call->getAttr("axes") &&
               getPlace(first).getStages() == getPlace(call).getStages() &&
               (limits.layerElements > 0 || each.bytes + bytes <= limits.bytes);
      });
      if (bucket == buckets.end())
        bucket = buckets.insert(bucket, {.due = request.due});
      bucket->requests.push_back(request);
      bucket->bytes += bytes;
    }
    return buckets;
  }

  /// Prefetches weights, as FSDP does. The gathers of a layer start together,
  /// when the layer before it is first needed.
  void prefetch(std::vector<CommRequest> gathers) {
    std::ranges::stable_sort(gathers, {}, &CommRequest::due);
    Gap start = gathers.empty() ? 0 : gathers.front().due;
    for (ArrayRef<CommRequest> rest = gathers; !rest.empty();) {
      std::string name = layerOfWeight(rest.front());
      ArrayRef<CommRequest> layer =
          name.empty() ? rest.take_front()
                       : rest.take_while([&](const CommRequest &request) {
                           return layerOfWeight(request) == name;
                         });
      for (const Bucket &bucket : bucketsOfGathers(layer))
        place(bucket.requests, std::min(nextMatmulGap(start), bucket.due),
              bucket.requests.back().due);
      start = layer.front().due;
      rest = rest.drop_front(layer.size());
    }
  }

  /// Returns the gap a few matmuls before a bucket. It is no earlier than the
  /// group's previous collective, so that the bucket delays nothing on that
  /// group's stream, and only one bucket's results are waiting at a time.
  Gap gapAhead(const Bucket &bucket) const {
    constexpr int kMatmulsAhead = 4;
    auto calls =
        llvm::map_to_vector(bucket.requests, [](const CommRequest &request) {
          return request.collective().call;
        });
    Gap start = bucket.due;
    int matmuls = 0;
    for (Operation *op = calls[0]; op && matmuls < kMatmulsAhead;
         op = op->getPrevNode()) {
      if (op->hasTrait<IsCollective>() &&
          op->getAttr("axes") == calls[0]->getAttr("axes") &&
          !llvm::is_contained(calls, op))
        break;
      if (isMatmul(op)) {
        ++matmuls;
        start = order.before(op);
      }
    }
    return start;
  }

  /// Starts the gathers of saved activations early. Those that one op needs,
  /// such as an attention's keys and values, share a bucket.
  void regather(std::vector<CommRequest> gathers) {
    std::ranges::stable_sort(gathers, {}, &CommRequest::due);
    for (ArrayRef<CommRequest> rest = gathers; !rest.empty();) {
      ArrayRef<CommRequest> together =
          rest.take_while([&](const CommRequest &request) {
            return request.due == rest.front().due;
          });
      for (const Bucket &bucket : bucketsOfGathers(together))
        place(bucket.requests, gapAhead(bucket), bucket.due);
      rest = rest.drop_front(together.size());
    }
  }

  void place(ArrayRef<CommRequest> requests, Gap start, Gap end) {
    auto inputs = llvm::map_to_vector(requests, [](const CommRequest &request) {
      return request.collective().call->getOperand(0);
    });
    InheritingBuilder builder(requests.front().collective().call);
    auto started =
        StartOp::create(builder, ValueRange(inputs).getTypes(), inputs);
    setLayouts(started, getMesh(task),
               llvm::map_to_vector(
                   inputs, [](Value input) { return getLayout(input); }));
    for (const CommRequest &request : requests)
      for (Operation *op : request.collective().preparations)
        order.move(op, start);
    order.move(started, start);

    for (auto [request, output] : llvm::zip(requests, started.getOutputs())) {
      // The chain's later collectives need windows of their own, so that they
      // can share buckets too.
      Gap taken = std::max(
          start, std::min(end, request.due - request.collectivesLeft()));
      request.collective().call->setOperand(0, output);
      order.move(request.collective().call, taken);
      for (const ChainedCollective &collective :
           llvm::drop_begin(request.chain->collectives, request.number + 1))
        for (Operation *op : llvm::concat<Operation *const>(
                 ArrayRef(collective.preparations), ArrayRef(collective.call)))
          order.move(op, request.due);
      for (Operation *op : request.chain->tail)
        order.move(op, request.collectivesLeft() > 0 ? request.due : taken);
      if (request.collectivesLeft() > 0)
        enqueue({request.chain, request.number + 1, taken, request.due});
    }
  }

  TaskOp task;
  Reordering order;
  std::vector<CollectiveChain> chains;
  BucketLimits limits;
  /// The gaps just before matmuls and attentions.
  SmallVector<Gap> matmulGaps;
  /// The requests whose operands the task computes, and that are not placed
  /// yet.
  std::vector<CommRequest> waiting;
};

/// Links reach their full bandwidth at some tens of MiB. A small model gets
/// smaller buckets, so that it still has several buckets to overlap, and they
/// take little of its memory.
int64_t chooseBucketBytes(func::FuncOp main, const SymbolTable &symbols) {
  if (Attribute given = getModuleAttr(main, kBucketBytes))
    return cast<IntegerAttr>(given).getInt();
  constexpr int64_t kLeast = 64 << 10, kMost = 32 << 20, kBuckets = 16;
  int64_t reduced = 0;
  for (auto task : main.getOps<TaskOp>())
    for (const CollectiveChain &chain : findCollectiveChains(
             symbols.lookup<func::FuncOp>(task.getCallee()).front()))
      reduced += chain.collectives.front().reduces()
                     ? chain.collectives.front().bytes()
                     : 0;
  int64_t stages = getMesh(main).getValue().numStages();
  return std::clamp(reduced / (kBuckets * stages), kLeast, kMost);
}

int64_t largestLayerElements(func::FuncOp main) {
  const Mesh &mesh = getMesh(main).getValue();
  int64_t largest = 0;
  std::map<std::string, int64_t> layers;
  for (BlockArgument argument : main.getArguments()) {
    TensorAttrs attrs(argument);
    std::string layer(layerOf(attrs.name()));
    auto state = attrs.get<ShardingAttr>(kStateSharding);
    // Stacks of experts are reduced apart from the rest of their layer.
    std::optional<Axis> ep = mesh.find("ep");
    bool isStack = ep && shapeOf(argument).size() > 2 &&
                   overlaps(getLayout(argument).dims[0].axes(), *ep);
    if (attrs.role() == Role::Parameter && !layer.empty() && !isStack)
      largest = std::max(
          largest, layers[layer] +=
                   product(layoutOf(state ? state : getSharding(argument),
                                    argument.getType())
                               .localShape(mesh, Coordinates(mesh.axes.size())))
                       .typical());
  }
  return largest;
}

struct OptimizeCommPass : ModulePass<impl::OptimizeCommBase<OptimizeCommPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<func::FuncOp> main = requireOutlinedEntry(module);
    if (failed(main))
      return failure();
    if (module->hasAttr(kNoOverlap))
      return success();

    SymbolTable symbols(module);
    int64_t bucketBytes = chooseBucketBytes(*main, symbols);
    setStatistic("bucket bytes", bucketBytes);
    BucketLimits limits{bucketBytes, getModuleAttr(*main, kBucketBytes)
                                         ? 0
                                         : largestLayerElements(*main)};
    advanceReductions(*main, symbols);
    for (auto task : main->getOps<TaskOp>())
      Overlapper(task, symbols.lookup<func::FuncOp>(task.getCallee()), limits)
          .run();
    return success();
  }
};

} // namespace
} // namespace distopt

#include "AnalyticCostModel.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace distopt::planning {

/// Gradients, master weights and the residual stream have this many bytes.
static constexpr double kWide = 4;

/// One rank's figures for some parts of the model. They add up.
struct AnalyticCostModel::PartCost {
  /// Seconds for each micro-batch, with the collectives that cannot be hidden.
  double forward = 0, backward = 0;
  /// Seconds of ZeRO's collectives in those two passes.
  double forwardTraffic = 0, backwardTraffic = 0;
  /// Seconds once in a step.
  double lastReduction = 0, update = 0;
  /// Bytes. `saved` and `passedOn` are for each micro-batch.
  double state = 0, gradients = 0, saved = 0;
  /// These two are the largest of the parts, and not their sum.
  double passedOn = 0, working = 0;

  void add(const PartCost &other) {
    for (auto sum : {&PartCost::forward, &PartCost::backward,
                     &PartCost::forwardTraffic, &PartCost::backwardTraffic,
                     &PartCost::lastReduction, &PartCost::update,
                     &PartCost::state, &PartCost::gradients, &PartCost::saved})
      this->*sum += other.*sum;
    passedOn = std::max(passedOn, other.passedOn);
    working = std::max(working, other.working);
  }

  PartCost recomputed() const {
    PartCost cost = *this;
    cost.backward += forward;
    cost.working += std::exchange(cost.saved, passedOn);
    return cost;
  }
};

Cuts balance(const std::vector<double> &costs, size_t count) {
  size_t size = costs.size();
  std::vector<double> before(size + 1), least(size + 1, HUGE_VAL);
  std::inclusive_scan(costs.begin(), costs.end(), before.begin() + 1);
  least[0] = 0;
  // For each count of runs and each end, where the last run begins.
  std::vector<Cuts> begins(count, Cuts(size + 1));
  for (Cuts &begin : begins)
    for (size_t end = size + 1; end-- > 0;) {
      least[end] = HUGE_VAL;
      for (size_t first = 0; first < end; ++first)
        if (double sum =
                least[first] + std::pow(before[end] - before[first], 2);
            sum < least[end])
          std::tie(least[end], begin[end]) = std::pair(sum, first);
    }
  Cuts ends(count, size);
  for (size_t run = count - 1; run > 0; --run)
    ends[run - 1] = begins[run][ends[run]];
  return ends;
}

Spread AnalyticCostModel::spreadOf(
    const Choice &choice, std::initializer_list<std::string_view> axes) const {
  int64_t room = costs.cluster.devicesPerNode.value_or(Mesh::kMaxRanks);
  Spread spread;
  for (size_t i = choices.order.size(); i-- > 0;) {
    int64_t size = choice.degree(choices.order[i]);
    if (std::ranges::count(axes, choices.order[i]) > 0) {
      spread.members *= size;
      spread.perNode *= std::clamp<int64_t>(room, 1, size);
    }
    room /= size;
  }
  spread.nodes = ceilDiv(spread.members, spread.perNode);
  return spread;
}

void AnalyticCostModel::addActivations(PartCost &cost,
                                       const ModelProfile::Work &work,
                                       const Choice &choice) const {
  // How often the kernels between the matmuls move each element, in each pass.
  constexpr double kForwardMoves = 3, kBackwardMoves = 5;
  DType type = choices.settings.training.precision;
  double width = byteWidth(type);
  double share =
      static_cast<double>(ceilDiv(ceilDiv(model.rows, choice.replicas()),
                                  choice.microBatches)) /
      std::max<int64_t>(model.rows, 1) / choice.sep;
  // Two all-reduces of f32 become two scatters of that and three gathers.
  double traffic =
      choice.sequenceParallel ? (2 * kWide + 3 * width) / (4 * kWide) : 1;
  Spread mp = spreadOf(choice, {"mp"});
  for (ModelProfile::Matmul matmul : work.matmuls) {
    (matmul.hasWeight ? matmul.size.m : matmul.size.batch) *= share;
    OpCost op = costs.matmul(type, matmul.size, matmul.cut, mp);
    cost.forward += op.forward + traffic * op.forwardCommunication;
    cost.backward +=
        op.inputGradient +
        (matmul.isTrained || !matmul.hasWeight ? op.weightGradient : 0) +
        (matmul.sharesInput ? 0 : traffic * op.backwardCommunication);
  }

  double whole = share / (choice.sequenceParallel ? choice.mp : 1);
  cost.saved = whole * work.wholeElements * (kWide + width) / 2 +
               share * work.cutElements * width / choice.mp;
  cost.passedOn = whole * work.passedOn * kWide;
  cost.working = cost.saved;
  bool hasExperts =
      std::ranges::any_of(work.weights, &ModelProfile::Weight::isExpert);
  double moving =
      4 * costs.collective(CollectiveKind::AllToAll,
                           share * work.attended * width / choice.mp,
                           spreadOf(choice, {"sep"})) +
      (hasExperts ? 2 : 0) * costs.collective(CollectiveKind::AllToAll,
                                              cost.passedOn,
                                              spreadOf(choice, {"ep"}));
  auto kernels = [&](double moves) {
    double count = std::max<double>(work.matmuls.size(), 1);
    return count * costs.kernel(moves * cost.saved / count);
  };
  cost.forward += moving + kernels(kForwardMoves);
  cost.backward += moving + kernels(kBackwardMoves);
}

void AnalyticCostModel::addWeights(PartCost &cost,
                                   const ModelProfile::Work &work,
                                   const Choice &choice) const {
  using enum CollectiveKind;
  const Plan &plan = choices.settings;
  double width = byteWidth(plan.training.precision), all = 0, trained = 0;
  for (const ModelProfile::Weight &weight : work.weights) {
    double own = weight.elements / (weight.isCut ? choice.mp : 1) /
                 (weight.isExpert ? choice.ep : 1);
    all += own;
    trained += weight.isTrained && plan.training.optimizer ? own : 0;
  }
  if (all == 0)
    return;
  int64_t level = choice.zeroLevel;
  Spread zero =
      level == 0 ? Spread()
                 : spreadOf(choice, {choice.sharding > 1 ? "sharding" : "dp"});
  Spread others = level == 0 ? spreadOf(choice, {"dp", "sharding", "ep", "sep"})
                  : choice.sharding > 1 ? spreadOf(choice, {"dp", "ep", "sep"})
                                        : spreadOf(choice, {"ep", "sep"});
  double stored = trained * width + (all - trained) * kWide,
         gradients = trained * kWide;
  double gather = costs.collective(AllGather, stored, zero),
         reduce = costs.collective(ReduceScatter, gradients, zero) +
                  costs.collective(AllReduce, gradients / zero.members, others);
  (level >= 2 ? cost.backwardTraffic : cost.lastReduction) += reduce;
  cost.gradients = gradients / (level >= 2 ? zero.members : 1);

  bool hasMoments = trained > 0 &&
                    plan.training.optimizer->type != OptimizerConfig::Type::Sgd;
  double state = gradients / zero.members *
                 ((hasMoments ? 2 : 0) + (width < kWide ? 1 : 0));
  cost.state = stored / (level == 3 ? zero.members : 1) +
               (plan.zero.offload ? 0 : state);
  cost.update =
      costs.kernel(2 * state + (gradients + 2 * stored) / zero.members) +
      (plan.zero.offload ? costs.overHostLink(2 * state) : 0);
  if (level == 3) {
    cost.forwardTraffic += gather;
    cost.backwardTraffic += gather;
    cost.working += 2 * stored;
  } else {
    cost.update += gather;
  }
  cost.working += level >= 2 ? gradients : 0;
}

AnalyticCostModel::PartCost
AnalyticCostModel::costOf(const ModelProfile::Work &work,
                          const Choice &choice) const {
  PartCost cost;
  addActivations(cost, work, choice);
  addWeights(cost, work, choice);
  if (!choices.settings.training.optimizer)
    cost.backward = cost.backwardTraffic = cost.saved = 0;
  return cost;
}

const Cuts &AnalyticCostModel::cutsFor(const Choice &choice) {
  auto [entry, isNew] = cuts.try_emplace({choice.mp, choice.chunks});
  if (!isNew)
    return entry->second;
  std::vector<double> seconds;
  for (const ModelProfile::Part &part : model.parts) {
    PartCost cost = costOf(model.works[part.work], {.mp = choice.mp});
    seconds.push_back(cost.forward + cost.backward);
  }
  return entry->second =
             balance(seconds, std::min<size_t>(choice.chunks, seconds.size()));
}

double AnalyticCostModel::together(double compute, double communication) const {
  constexpr double kExposed = 0.1;
  if (!costs.cluster.overlaps || !choices.settings.overlap)
    return compute + communication;
  return std::max(compute, communication) +
         kExposed * std::min(compute, communication);
}

/// For how many micro-batches a stage holds the activations of all its chunks.
static double inFlight(const Choice &choice, int64_t stage) {
  double stages = choice.pp,
         perStage = static_cast<double>(choice.chunks) / stages, most = stages;
  if (choice.schedule == ScheduleKind::FThenB)
    most = choice.microBatches;
  else if (!Pipelining{choice.schedule}.splitsBackward())
    most = stages - stage / perStage;
  return std::min<double>(most, choice.microBatches);
}

/// For how many micro-batches' time the stages are idle.
static double bubble(const Choice &choice) {
  double perStage = static_cast<double>(choice.chunks) / choice.pp;
  return (choice.pp - 1) / perStage /
         (Pipelining{choice.schedule}.splitsBackward() ? 3 : 1);
}

Sketch AnalyticCostModel::ofStages(const std::vector<PartCost> &stages,
                                   const Choice &choice) const {
  Sketch sketch;
  double mean = 0;
  for (int64_t number = 0; const PartCost &stage : stages) {
    double sending = costs.transfer(
        stage.passedOn / (choice.sequenceParallel ? 1 : choice.mp),
        spreadOf(choice, {"pp"}).nodes > 1);
    double each = together(stage.forward, stage.forwardTraffic) +
                  together(stage.backward, stage.backwardTraffic);
    if (choice.pp > 1)
      each = together(each, 2 * sending * choice.chunks / choice.pp);
    mean += each / choice.pp;
    // Of several micro-batches, only the last can hide the reduction.
    double last =
        together(stage.backward, stage.lastReduction) - stage.backward;
    sketch.seconds = std::max(sketch.seconds,
                              choice.microBatches * each + last + stage.update);
    double temporaries = stage.gradients +
                         inFlight(choice, number++) * stage.saved +
                         stage.working;
    if (stage.state + temporaries > sketch.stateBytes + sketch.tempBytes)
      std::tie(sketch.stateBytes, sketch.tempBytes) =
          std::pair(stage.state, temporaries);
  }
  sketch.seconds += bubble(choice) * mean;
  return sketch;
}

std::array<Sketch, 2> AnalyticCostModel::sketch(const Choice &choice) {
  std::vector<PartCost> works;
  works.reserve(model.works.size());
  for (const ModelProfile::Work &work : model.works)
    works.push_back(costOf(work, choice));
  std::vector<PartCost> plain(choice.pp), lean(choice.pp);
  const Cuts &ends = cutsFor(choice);
  for (size_t chunk = 0, part = 0; chunk < ends.size(); ++chunk) {
    int64_t stage = Pipelining{choice.schedule}.stageOf(chunk, choice.pp);
    for (; part < ends[chunk]; ++part) {
      const PartCost &cost = works[model.parts[part].work];
      plain.at(stage).add(cost);
      lean.at(stage).add(model.parts[part].module.empty() ? cost
                                                          : cost.recomputed());
    }
  }
  return {ofStages(plain, choice), ofStages(lean, choice)};
}

} // namespace distopt::planning

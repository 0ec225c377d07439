#include "PlanSearch.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Units.h"

#include <algorithm>

namespace distopt {
namespace {

using namespace planning;

/// Returns how many plans to compile. The time of a compilation grows with the
/// model's ops.
size_t budgetFor(const ModelProfile &model) {
  constexpr int64_t kOpsInAll = 70'000, kFewest = 8, kMost = 24;
  return std::clamp(kOpsInAll / std::max<int64_t>(model.ops, 1), kFewest,
                    kMost);
}

std::string describeRunnersUp(std::span<const Trial> trials) {
  constexpr size_t kMost = 8;
  Json list = Json::array();
  for (const Trial &trial : trials.first(std::min(trials.size(), kMost)))
    list.push_back({{"summary", trial.summary},
                    {"estimated_seconds", trial.seconds},
                    {"peak_bytes", trial.peakBytes},
                    {"fits", trial.fits},
                    {"plan", Json::parse(trial.plan)}});
  return toText(list);
}

/// Returns a note if some plan that agrees with `changed` compiles and fits,
/// and otherwise "".
std::string noteIfFits(const SearchProblem &search, const Plan &changed,
                       const std::string &change) {
  constexpr size_t kAttempts = 3;
  PlanSearch planSearch(search, changed);
  for (size_t attempt = 0; attempt < kAttempts && planSearch.expectsFit();
       ++attempt) {
    planSearch.explore(1, kAttempts);
    if (!planSearch.trials.empty() && planSearch.trials[0].fits)
      return concat("\nnote: it would fit ", change, ", in ",
                    inBytes(planSearch.trials[0].peakBytes), ": ",
                    planSearch.trials[0].summary);
  }
  return "";
}

std::string whatWouldFit(const SearchProblem &search, const Plan &open) {
  constexpr int64_t kMostGrowth = 256;
  auto with = [&](const char *key, const Json &value) {
    Plan changed = open;
    Json fixed = Json::parse(open.open->fixed);
    fixed[Json::json_pointer(key)] = value;
    changed.open->fixed = toText(fixed);
    return changed;
  };
  std::string notes;
  Plan more = open;
  int64_t most = std::min(kMostGrowth * open.open->devices, Mesh::kMaxRanks);
  while (notes.empty() && (more.open->devices *= 2) <= most)
    notes =
        noteIfFits(search, more, concat("on ", more.open->devices, " devices"));
  Plan settings = settingsOf(open);
  if (!settings.zero.offload)
    notes += noteIfFits(search, with("/dp_config/offload", true),
                        "with dp_config.offload");
  if (settings.training.precision == DType::F32)
    notes += noteIfFits(search, with("/precision", "bf16"), "in bf16");
  return notes;
}

} // namespace

Manifest SearchProblem::run(const Plan &open) const {
  constexpr size_t kLeastTrials = 4;
  int64_t devices = open.open->devices;
  PlanSearch planSearch(*this, open);
  if (planSearch.numCandidates() == 0)
    throw errorIn(
        open.source, "no plan for ", devices,
        " devices agrees with the fixed keys and with the model, which has ",
        model.parts.size() - 1, " layers and a batch of ", model.rows, " rows");
  progress(concat("searching ", planSearch.numCandidates(), " plans for ",
                  devices, " x ", cluster.name));
  planSearch.explore(budgetFor(model), kLeastTrials);
  if (planSearch.trials.empty())
    throw Error(planSearch.refusal.value());

  const Trial &best = planSearch.trials.front();
  if (int64_t usable = cluster.usableBytes(); !best.fits)
    throw errorIn(open.source, "no plan fits on ", devices, " x ", cluster.name,
                  ": the smallest takes ", inBytes(best.peakBytes),
                  " on a device, which is ", inBytes(best.peakBytes - usable),
                  " more than its ", inBytes(usable), "\nnote: that plan is ",
                  best.summary, "\nnote: it would fit on devices with ",
                  inBytes(best.peakBytes + cluster.reservedBytes), " of memory",
                  whatWouldFit(*this, open));
  progress("found " + best.summary);
  planSearch.best.runnersUp =
      describeRunnersUp(std::span(planSearch.trials).subspan(1));
  return std::move(planSearch.best);
}

} // namespace distopt

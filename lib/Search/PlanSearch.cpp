#include "PlanSearch.h"

#include "distopt/Cost/Forecast.h"
#include "distopt/Cost/StepTotals.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Units.h"

#include <algorithm>
#include <cmath>

namespace distopt::planning {

bool Trial::isBetterThan(const Trial &other) const {
  if (fits != other.fits)
    return fits;
  return fits ? seconds < other.seconds : peakBytes < other.peakBytes;
}

Sketch PlanSearch::Candidate::sketch(double recomputed) const {
  auto between = [&](double Sketch::*figure) {
    return std::max(std::lerp(ends[0].*figure, ends[1].*figure, recomputed),
                    1e-12);
  };
  return {between(&Sketch::seconds), between(&Sketch::stateBytes),
          between(&Sketch::tempBytes)};
}

Sketch PlanSearch::Candidate::corrected(double recomputed) const {
  Sketch figures = sketch(recomputed);
  if (weight > 0) {
    figures.seconds *= std::exp(timeError / weight);
    figures.tempBytes *= std::exp(memoryError / weight);
  }
  return figures;
}

PlanSearch::PlanSearch(const SearchProblem &search, const Plan &open)
    : search(search), choices(open, search.model, search.cluster),
      sketcher(choices, search.model, search.cluster),
      fixedShare(choices.fixedRecomputation()) {
  for (const Choice &choice : choices.all())
    candidates.push_back({choice, sketcher.sketch(choice)});
}

double PlanSearch::shareAt(int level) const {
  return fixedShare.value_or(static_cast<double>(level) / kLevels);
}

PlanSearch::Traits PlanSearch::traitsOf(const Choice &choice) {
  Traits traits;
  for (size_t bit = 0;
       bool has : {choice.replicas() > 1, choice.pp > 1, choice.ep > 1,
                   choice.sep > 1, choice.mp > 1, choice.zeroLevel > 0,
                   choice.sequenceParallel, choice.microBatches > 1})
    traits[bit++] = has;
  return traits;
}

/// The least recomputation that seems to fit, or else the most.
std::optional<PlanSearch::Attempt> PlanSearch::attemptFor(size_t number) const {
  // Each gets the benefit of the doubt, and the more the less it is like a
  // trial.
  constexpr double kLeastDoubt = 0.04, kDoubt = 0.08;
  const Candidate &candidate = candidates[number];
  for (Traits suspect : suspects)
    if (suspect &= ~proven;
        suspect.any() && (traitsOf(candidate.choice) & suspect) == suspect)
      return std::nullopt;
  int last = fixedShare ? 0 : kLevels, level = 0;
  // Where a level has not fitted, no lower one does.
  for (int each = 0; each <= last; ++each)
    if (candidate.tried[each] && !candidate.fitted[each])
      level = each + 1;
  for (; level <= last && !candidate.tried[level]; ++level) {
    Sketch figures = candidate.corrected(shareAt(level));
    double bytes = figures.stateBytes + figures.tempBytes;
    bool fits = bytes <= search.cluster.usableBytes();
    if (fits || level == last)
      return Attempt{
          number,
          level,
          {.seconds = figures.seconds *
                      (1 - kLeastDoubt - kDoubt / (1 + candidate.weight)),
           .peakBytes = static_cast<int64_t>(bytes),
           .fits = fits}};
  }
  return std::nullopt;
}

std::optional<PlanSearch::Attempt> PlanSearch::mostPromising() const {
  std::optional<Attempt> chosen;
  for (size_t number = 0; number < candidates.size(); ++number)
    if (std::optional<Attempt> attempt = attemptFor(number);
        attempt && (!chosen || attempt->outlook.isBetterThan(chosen->outlook)))
      chosen = attempt;
  return chosen;
}

bool PlanSearch::expectsFit() const {
  std::optional<Attempt> attempt = mostPromising();
  return attempt && attempt->outlook.fits;
}

/// About the number of settings in which they differ, where a doubled degree
/// counts as half of one.
static double distance(const Choice &a, const Choice &b) {
  double apart = (a.zeroLevel != b.zeroLevel) +
                 (a.sequenceParallel != b.sequenceParallel) +
                 (a.schedule != b.schedule);
  for (auto count : {&Choice::pp, &Choice::sharding, &Choice::ep, &Choice::sep,
                     &Choice::mp, &Choice::microBatches, &Choice::chunks})
    if (a.*count != b.*count)
      apart +=
          0.5 * std::abs(std::log2(static_cast<double>(a.*count) / b.*count)) +
          (a.*count == 1 || b.*count == 1 ? 0.5 : 0);
  return apart;
}

void PlanSearch::learn(const Candidate &tried, double timeError,
                       double memoryError) {
  for (Candidate &candidate : candidates) {
    double weight =
        std::pow(0.1 + distance(candidate.choice, tried.choice), -3);
    // A candidate's own latest trial is the nearest to its next.
    if (&candidate == &tried)
      candidate.timeError = candidate.memoryError = candidate.weight = 0;
    candidate.timeError += weight * timeError;
    candidate.memoryError += weight * memoryError;
    candidate.weight += weight;
  }
}

void PlanSearch::keep(Trial trial, Manifest manifest) {
  if (trials.empty() || trial.isBetterThan(trials.front()))
    best = std::move(manifest);
  auto earlier = std::ranges::find(trials, trial.candidate, &Trial::candidate);
  if (earlier == trials.end())
    trials.push_back(std::move(trial));
  else if (trial.isBetterThan(*earlier))
    *earlier = std::move(trial);
  std::ranges::stable_sort(trials, &Trial::isBetterThan);
}

void PlanSearch::make(const Attempt &attempt) {
  Candidate &candidate = candidates[attempt.candidate];
  const Choice &choice = candidate.choice;
  double share = shareAt(attempt.level);
  std::string summary = choice.describe();
  if (attempt.level > 0)
    summary += concat(", ", inPercent(share), " recomputed");
  Manifest manifest;
  try {
    manifest = search.compile(
        choices.planFor(choice, sketcher.cutsFor(choice), share));
  } catch (const Error &error) {
    refusal = refusal.value_or(error.what());
    suspects.push_back(traitsOf(choice));
    candidate.tried.set();
    std::string_view cause = error.what();
    return search.progress(
        concat(summary, ": refused: ", cause.substr(0, cause.find('\n'))));
  }
  proven |= traitsOf(choice);

  StepTotals totals = StepTotals::of(manifest);
  double seconds = Forecast::of(manifest, search.cluster).seconds;
  bool fits = totals.peakBytes <= search.cluster.usableBytes();
  Sketch sketch = candidate.sketch(share);
  double temporaries = std::max<double>(totals.peakBytes - sketch.stateBytes,
                                        totals.tempBytes / 2.0 + 1);
  learn(candidate, std::log(std::max(seconds, 1e-12) / sketch.seconds),
        std::log(temporaries / sketch.tempBytes));
  candidate.tried[attempt.level] = true;
  candidate.fitted[attempt.level] = fits;
  search.progress(concat(summary, ": ", inSeconds(seconds), ", ",
                         inBytes(totals.peakBytes),
                         fits ? "" : ", which does not fit"));
  keep({attempt.candidate, summary, manifest.plan, seconds, totals.peakBytes,
        fits},
       std::move(manifest));
}

void PlanSearch::explore(size_t budget, size_t leastTrials) {
  for (size_t count = 0; count < budget; ++count) {
    std::optional<Attempt> attempt = mostPromising();
    if (!attempt || (trials.size() >= leastTrials &&
                     !attempt->outlook.isBetterThan(trials.front())))
      return;
    make(*attempt);
  }
}

} // namespace distopt::planning

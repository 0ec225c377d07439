// The search for a plan. Formulas estimate every candidate, but only compiling
// a candidate gives its real cost, and the budget allows few compilations. So
// the search repeats this:
//
// 1. Give each candidate the least recomputation with which it seems to fit,
//    and take the one that seems fastest. Its time is lowered by 4 to 12%, and
//    more so the less it is like an earlier trial, so that new kinds of plan
//    get tried.
// 2. Compile and simulate that candidate.
// 3. Correct every candidate's estimate by the trials' errors. A trial at the
//    distance d, which is about the number of settings that differ, has the
//    weight 1 / (0.1 + d)^3.
//
// For example, a trial that was estimated at 100 ms takes 120 ms, so all
// estimates grow by a factor of 1.2. A second trial matches its formula
// exactly. For a candidate at distance 1 from the first trial and 2 from the
// second, the weights are 0.75 and 0.11, and the factor becomes 1.2^(0.75 /
// 0.86) = 1.17.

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

Estimate PlanSearch::Candidate::estimate(double recomputed) const {
  auto between = [&](double Estimate::*figure) {
    return std::max(
        std::lerp(extremes[0].*figure, extremes[1].*figure, recomputed), 1e-12);
  };
  return {between(&Estimate::seconds), between(&Estimate::stateBytes),
          between(&Estimate::tempBytes)};
}

Estimate PlanSearch::Candidate::corrected(double recomputed) const {
  Estimate figures = estimate(recomputed);
  if (weight > 0) {
    figures.seconds *= std::exp(timeError / weight);
    figures.tempBytes *= std::exp(memoryError / weight);
  }
  return figures;
}

PlanSearch::PlanSearch(const SearchProblem &search, const Plan &open)
    : search(search), space(open, search.model, search.cluster),
      analytic(space, search.model, search.cluster),
      fixedShare(space.fixedRecomputation()) {
  for (const Config &config : space.all())
    candidates.push_back({config, analytic.estimate(config)});
}

double PlanSearch::shareAt(int level) const {
  return fixedShare.value_or(static_cast<double>(level) / kLevels);
}

PlanSearch::Traits PlanSearch::traitsOf(const Config &config) {
  Traits traits;
  for (size_t bit = 0;
       bool has : {config.replicas() > 1, config.pp > 1, config.ep > 1,
                   config.sep > 1, config.mp > 1, config.zeroLevel > 0,
                   config.sequenceParallel, config.microBatches > 1})
    traits[bit++] = has;
  return traits;
}

/// Returns the candidate's next attempt: the least recomputation that seems to
/// fit, or else the most.
std::optional<PlanSearch::Attempt> PlanSearch::attemptFor(size_t number) const {
  // Each candidate gets the benefit of the doubt, and gets more the less it is
  // like any trial.
  constexpr double kLeastOptimism = 0.04, kOptimism = 0.08;
  const Candidate &candidate = candidates[number];
  for (Traits suspect : suspects)
    if (suspect &= ~proven;
        suspect.any() && (traitsOf(candidate.config) & suspect) == suspect)
      return std::nullopt;
  int last = fixedShare ? 0 : kLevels, level = 0;
  // Where a level has not fitted, no lower one does.
  for (int each = 0; each <= last; ++each)
    if (candidate.tried[each] && !candidate.fitted[each])
      level = each + 1;
  for (; level <= last && !candidate.tried[level]; ++level) {
    Estimate figures = candidate.corrected(shareAt(level));
    double bytes = figures.stateBytes + figures.tempBytes;
    bool fits = bytes <= search.cluster.usableBytes();
    if (fits || level == last)
      return Attempt{
          number,
          level,
          {.seconds = figures.seconds *
                      (1 - kLeastOptimism - kOptimism / (1 + candidate.weight)),
           .peakBytes = static_cast<int64_t>(bytes),
           .fits = fits}};
  }
  return std::nullopt;
}

std::optional<PlanSearch::Attempt> PlanSearch::mostPromising() const {
  std::optional<Attempt> chosen;
  for (size_t number = 0; number < candidates.size(); ++number)
    if (std::optional<Attempt> attempt = attemptFor(number);
        attempt &&
        (!chosen || attempt->optimistic.isBetterThan(chosen->optimistic)))
      chosen = attempt;
  return chosen;
}

bool PlanSearch::expectsFit() const {
  std::optional<Attempt> attempt = mostPromising();
  return attempt && attempt->optimistic.fits;
}

/// Returns about the number of settings in which two configurations differ. A
/// doubled degree counts as half a setting.
static double distance(const Config &a, const Config &b) {
  double apart = (a.zeroLevel != b.zeroLevel) +
                 (a.sequenceParallel != b.sequenceParallel) +
                 (a.schedule != b.schedule);
  for (auto count : {&Config::pp, &Config::sharding, &Config::ep, &Config::sep,
                     &Config::mp, &Config::microBatches, &Config::chunks})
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
        std::pow(0.1 + distance(candidate.config, tried.config), -3);
    // A candidate's own latest trial says the most about its next, so it
    // replaces what the candidate had learnt.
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
  const Config &config = candidate.config;
  double share = shareAt(attempt.level);
  std::string summary = config.describe();
  if (attempt.level > 0)
    summary += concat(", ", inPercent(share), " recomputed");
  Manifest manifest;
  try {
    manifest = search.compile(
        space.planFor(config, analytic.chunkEndsFor(config), share));
  } catch (const Error &error) {
    refusal = refusal.value_or(error.what());
    suspects.push_back(traitsOf(config));
    candidate.tried.set();
    std::string_view cause = error.what();
    return search.progress(
        concat(summary, ": refused: ", cause.substr(0, cause.find('\n'))));
  }
  proven |= traitsOf(config);

  StepTotals totals = StepTotals::of(manifest);
  double seconds = Forecast::of(manifest, search.cluster).seconds;
  bool fits = totals.peakBytes <= search.cluster.usableBytes();
  Estimate estimate = candidate.estimate(share);
  double temporaries = std::max<double>(totals.peakBytes - estimate.stateBytes,
                                        totals.tempBytes / 2.0 + 1);
  learn(candidate, std::log(std::max(seconds, 1e-12) / estimate.seconds),
        std::log(temporaries / estimate.tempBytes));
  candidate.tried[attempt.level] = true;
  candidate.fitted[attempt.level] = fits;
  search.progress(concat(summary, ": ", inSeconds(seconds), ", ",
                         inBytes(totals.peakBytes),
                         fits ? "" : ", which does not fit"));
  Trial result{attempt.candidate, summary,          manifest.plan,
               seconds,           totals.peakBytes, fits};
  keep(std::move(result), std::move(manifest));
}

void PlanSearch::explore(size_t budget, size_t leastTrials) {
  for (size_t count = 0; count < budget; ++count) {
    std::optional<Attempt> attempt = mostPromising();
    if (!attempt || (trials.size() >= leastTrials &&
                     !attempt->optimistic.isBetterThan(trials.front())))
      return;
    make(*attempt);
  }
}

} // namespace distopt::planning

#ifndef DISTOPT_LIB_SEARCH_PLANSEARCH_H
#define DISTOPT_LIB_SEARCH_PLANSEARCH_H

#include "AnalyticCostModel.h"

#include <bitset>

namespace distopt::planning {

/// A plan that has been compiled.
struct Trial {
  /// The candidate's number. Trials of one candidate differ only in
  /// recomputation.
  size_t candidate = 0;
  std::string summary, plan;
  double seconds = 0;
  int64_t peakBytes = 0;
  bool fits = false;

  /// A plan that fits beats one that does not. Plans that fit compare by their
  /// time, and the others by their memory.
  bool isBetterThan(const Trial &other) const;
};

/// Compiles the candidates for an open plan, the most promising first.
class PlanSearch {
public:
  PlanSearch(const SearchProblem &search, const Plan &open);

  size_t numCandidates() const { return candidates.size(); }
  /// Whether the estimates say that some candidate fits.
  bool expectsFit() const;
  /// Compiles at most `budget` plans. Stops sooner if `leastTrials` candidates
  /// have compiled and no other is expected to beat the best of them.
  void explore(size_t budget, size_t leastTrials);

  /// The best trial of each candidate that has compiled, sorted with the best
  /// first.
  std::vector<Trial> trials;
  /// The programs of the best trial.
  Manifest best;
  /// The error for the first plan that the compiler has refused.
  std::optional<std::string> refusal;

private:
  /// A candidate recomputes `level / kLevels` of its layers, for a level from 0
  /// to `kLevels`.
  static constexpr int kLevels = 16;
  using Traits = std::bitset<8>;

  struct Candidate {
    Config config;
    /// The estimates with no layer recomputed, and with all.
    std::array<Estimate, 2> extremes;
    std::bitset<kLevels + 1> tried, fitted;
    /// For each trial, the logarithm of its time over its estimated time, and
    /// the same for its temporaries. These are their sums, weighted by how like
    /// this candidate each trial is.
    double timeError = 0, memoryError = 0, weight = 0;

    Estimate estimate(double recomputed) const;
    Estimate corrected(double recomputed) const;
  };

  struct Attempt {
    size_t candidate = 0;
    int level = 0;
    /// The figures that the trial is hoped to have.
    Trial optimistic;
  };

  double shareAt(int level) const;
  std::optional<Attempt> attemptFor(size_t number) const;
  std::optional<Attempt> mostPromising() const;
  void make(const Attempt &attempt);
  void learn(const Candidate &tried, double timeError, double memoryError);
  void keep(Trial trial, Manifest manifest);
  static Traits traitsOf(const Config &config);

  const SearchProblem &search;
  SearchSpace space;
  AnalyticCostModel analytic;
  std::optional<double> fixedShare;
  std::vector<Candidate> candidates;
  /// `proven` has the traits of all plans that have compiled, and `suspects`
  /// the traits of each refused plan. A refused plan's unproven traits are the
  /// likely cause, so candidates that have them all are skipped.
  Traits proven;
  std::vector<Traits> suspects;
};

} // namespace distopt::planning

#endif // DISTOPT_LIB_SEARCH_PLANSEARCH_H

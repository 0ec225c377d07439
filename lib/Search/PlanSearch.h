#ifndef DISTOPT_LIB_SEARCH_PLANSEARCH_H
#define DISTOPT_LIB_SEARCH_PLANSEARCH_H

#include "AnalyticCostModel.h"

#include <bitset>

namespace distopt::planning {

/// A plan that has been compiled.
struct Trial {
  /// The choice's number. Trials with the same differ only in recomputation.
  size_t candidate = 0;
  std::string summary, plan;
  double seconds = 0;
  int64_t peakBytes = 0;
  bool fits = false;

  /// Those that fit by their time, and then the others by their memory.
  bool isBetterThan(const Trial &other) const;
};

/// Compiles a plan's candidates in the order of their promise.
class PlanSearch {
public:
  PlanSearch(const SearchProblem &search, const Plan &open);

  size_t numCandidates() const { return candidates.size(); }
  /// Whether the sketches say that some candidate fits.
  bool expectsFit() const;
  /// Compiles at most `budget` plans. It stops sooner if `leastTrials` have
  /// been tried and no other may beat them.
  void explore(size_t budget, size_t leastTrials);

  /// The best first, and one for each candidate.
  std::vector<Trial> trials;
  /// The programs of the first of those.
  Manifest best;
  /// Of the first plan that the compiler has refused.
  std::optional<std::string> refusal;

private:
  /// A candidate recomputes 0 to this many parts of its layers.
  static constexpr int kLevels = 16;
  using Traits = std::bitset<8>;

  struct Candidate {
    Choice choice;
    std::array<Sketch, 2> ends;
    std::bitset<kLevels + 1> tried, fitted;
    /// The logarithms of the trials' time and temporaries over their sketches',
    /// summed with weights by likeness.
    double timeError = 0, memoryError = 0, weight = 0;

    Sketch sketch(double recomputed) const;
    Sketch corrected(double recomputed) const;
  };

  struct Attempt {
    size_t candidate = 0;
    int level = 0;
    /// As for a trial, but hopeful.
    Trial outlook;
  };

  double shareAt(int level) const;
  std::optional<Attempt> attemptFor(size_t number) const;
  std::optional<Attempt> mostPromising() const;
  void make(const Attempt &attempt);
  void learn(const Candidate &tried, double timeError, double memoryError);
  void keep(Trial trial, Manifest manifest);
  static Traits traitsOf(const Choice &choice);

  const SearchProblem &search;
  Choices choices;
  AnalyticCostModel sketcher;
  std::optional<double> fixedShare;
  std::vector<Candidate> candidates;
  /// Those of the plans that have compiled, and for each that has not, its
  /// others. One of those is the likely cause.
  Traits proven;
  std::vector<Traits> suspects;
};

} // namespace distopt::planning

#endif // DISTOPT_LIB_SEARCH_PLANSEARCH_H

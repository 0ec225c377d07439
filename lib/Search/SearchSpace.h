#ifndef DISTOPT_LIB_SEARCH_SEARCHSPACE_H
#define DISTOPT_LIB_SEARCH_SEARCHSPACE_H

#include "distopt/Search/Search.h"
#include "distopt/Support/Json.h"

namespace distopt::planning {

/// A configuration: all that a search decides but where the model is split and
/// what is recomputed, which both follow from it.
struct Config {
  int64_t pp = 1, dp = 1, sharding = 1, ep = 1, sep = 1, mp = 1;
  int64_t zeroLevel = 0;
  bool sequenceParallel = false;
  int64_t microBatches = 1;
  ScheduleKind schedule = ScheduleKind::OneFOneB;
  int64_t chunks = 1;

  /// The mesh's axes, from slowest to fastest unless the user orders them.
  /// Stages exchange the least, so they get the slowest links.
  static constexpr std::array kAxes{std::pair{"pp", &Config::pp},
                                    std::pair{"dp", &Config::dp},
                                    std::pair{"sharding", &Config::sharding},
                                    std::pair{"ep", &Config::ep},
                                    std::pair{"sep", &Config::sep},
                                    std::pair{"mp", &Config::mp}};

  int64_t degree(std::string_view axis) const;
  int64_t replicas() const { return dp * sharding * ep; }
  /// Returns text such as `dp 2 x mp 4, ZeRO 1, 8 micro-batches`.
  std::string describe() const;
};

/// For each chunk, the index just past its last part of the model.
using ChunkEnds = std::vector<size_t>;

/// The configurations that agree with what the user has fixed.
class SearchSpace {
public:
  SearchSpace(const Plan &open, const ModelProfile &model,
              const Cluster &cluster);

  /// Returns all configurations, with the simpler ones first.
  std::vector<Config> all() const;
  /// Returns the share of the layers that the user's `recompute` names, or
  /// nothing if the search may choose.
  std::optional<double> fixedRecomputation() const;
  /// Returns the plan for a configuration. It recomputes the first layers of
  /// each chunk, and `recomputed` is their share.
  Plan planFor(const Config &config, const ChunkEnds &chunkEnds,
               double recomputed) const;

  const Plan settings;
  /// The axes' names, from slowest to fastest.
  std::vector<std::string> order;

private:
  using Values = std::vector<int64_t>;

  bool isFixed(const std::string &pointer) const;
  Values degreesOf(const std::string &axis, const Config &config) const;
  Values zeroLevels(const Config &config) const;
  Values microBatchCounts(const Config &config) const;
  std::vector<Config> withSchedules(Config config) const;
  std::optional<int64_t> fixedChunks() const;
  bool usesAllThatIsFixed(const Config &config) const;

  const Plan &open;
  const ModelProfile &model;
  const Cluster &cluster;
  Json fixed;
};

} // namespace distopt::planning

#endif // DISTOPT_LIB_SEARCH_SEARCHSPACE_H

#ifndef DISTOPT_PLAN_PLAN_H
#define DISTOPT_PLAN_PLAN_H

#include "distopt/Plan/OptimizerConfig.h"
#include "distopt/Schedule/Actions.h"
#include "distopt/Sharding/Mesh.h"

namespace distopt {

enum class Style : uint8_t { Colwise, Rowwise, Replicate };

std::string_view toString(Style style);

/// A plan file, checked as far as it can be without the model. `docs/plan.md`
/// describes the keys.
struct Plan {
  struct StyleEntry {
    std::string pattern;
    Style style = Style::Replicate;
  };

  struct SplitPoint {
    std::string pattern;
    bool atEnd = false;
  };

  /// The file's name, for messages.
  std::string source;

  /// All six axes, from slowest to fastest.
  std::vector<MeshAxis> axes;
  int64_t microBatches = 1;
  /// If given, `microBatches` follows from it and the batch.
  std::optional<int64_t> microBatchSize;
  std::vector<StyleEntry> styles;
  /// At most one of these two is given.
  std::optional<std::string> layerPrefix;
  std::vector<SplitPoint> splitPoints;
  ScheduleKind schedule = ScheduleKind::OneFOneB;
  uint64_t seed = 0;
  std::optional<OptimizerConfig> optimizer;

  /// Throws an `Error` that names `source` and the key at fault.
  static Plan parse(std::string_view text, const std::string &source);
  /// With everything filled in. It parses to the same plan.
  std::string toJson() const;

  int64_t degree(std::string_view axis) const;
  /// The axes of a degree above 1, and then `mb` if there are micro-batches.
  Mesh mesh() const;
  /// The axes of `mesh` that split the batch, major first, without `mb`.
  Axes dataAxes() const;

  /// The same training on one device, with the whole batch at once.
  Plan onOneDevice() const;
};

} // namespace distopt

#endif // DISTOPT_PLAN_PLAN_H

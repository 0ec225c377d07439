#ifndef DISTOPT_RUNTIME_SESSION_LINEAGE_H
#define DISTOPT_RUNTIME_SESSION_LINEAGE_H

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace distopt {

/// Where a session's state comes from, which decides whose checkpoints it may
/// replace.
///
/// A run is a chain of *attempts*, each from a start or a resumption to the
/// next. Two jobs that resume from one checkpoint are two attempts with the
/// same ancestors, so neither may replace what the other saves.
struct Lineage {
  /// The present attempt's random id. Its first save draws it.
  std::string attempt;
  /// The attempts that led here, each with the last step that is inherited.
  std::map<std::string, int64_t> ancestors;
  /// The attempts that this session made before it last loaded a checkpoint.
  std::set<std::string> ownAttempts;
  /// The loaded checkpoint's description of its export, as JSON, or empty.
  std::string exportJson;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_SESSION_LINEAGE_H

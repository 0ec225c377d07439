#ifndef DISTOPT_LIB_RUNTIME_JOB_FAILUREREPORT_H
#define DISTOPT_LIB_RUNTIME_JOB_FAILUREREPORT_H

#include "FlightRecorder.h"

namespace distopt {

/// What one rank tells the others when the job has to stop.
struct RankStatus {
  /// The causes go from the most telling to the least.
  enum class Cause : uint8_t { Failure, Signal, Timeout, None };

  FlightRecorder::Position position;
  Cause cause = Cause::None;
  /// The error's text, the signal's name, or the length of the timeout.
  std::string detail;

  std::string toText() const;
  static RankStatus fromText(std::string_view text);
};

/// The statuses of a job that stops, from which each process words one message.
struct FailureReport {
  std::map<int64_t, RankStatus> statuses;

  /// Names the ranks that caused the failure, and says where the others are. A
  /// rank below `numRanks` that has given no status is dead or stuck.
  std::string toText(int64_t numRanks = 0) const;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_JOB_FAILUREREPORT_H

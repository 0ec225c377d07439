#ifndef DISTOPT_LIB_RUNTIME_JOB_FLIGHTRECORDER_H
#define DISTOPT_LIB_RUNTIME_JOB_FLIGHTRECORDER_H

#include "distopt/Program/Manifest.h"
#include "distopt/Runtime/Device/Device.h"

#include <mutex>

namespace distopt {

/// Records where one rank is in its work, so that a failure can name the op.
/// The rank's thread writes it, and any thread may read it or stop the rank.
///
/// The host runs ahead of a GPU, so the instruction that it issues is not the
/// one that is stuck. The recorder therefore puts an event behind each
/// communication. If the host has issued the all-reduces A, B and C, and only
/// A's event is reached, then the rank is in B.
class FlightRecorder {
public:
  /// The recorder follows this many of the latest communications, and takes the
  /// device's first so many events for that.
  static constexpr int kEvents = 1024;

  /// An instruction of a bundle, as part of a task.
  struct Place {
    const Manifest *manifest = nullptr;
    const Instruction *instruction = nullptr;
    const Function *task = nullptr;
    std::optional<int64_t> microBatch;
  };

  struct Position {
    /// A text such as `in all_reduce over dp of F32[64], while running step 3`.
    std::string where;
    /// Whether the rank needs other ranks to go on.
    bool isWaiting = false;
  };

  /// Starts to follow the rank's device.
  void attach(Device &device);

  /// `activity` is a text such as `saving a checkpoint`, or empty when the rank
  /// has no work.
  void begin(std::string_view activity, bool isWaiting = false);
  /// Throws an `Error` if the rank has been stopped.
  void enter(const Place &place);
  /// Puts an event behind the communication that was entered last.
  void noteIssued();
  /// Notes that a graph runs, in which the host cannot follow the ops.
  void enterGraph();
  void stop();

  /// Returns a count that grows whenever the rank makes progress.
  int64_t progress();
  Position position();

private:
  /// Returns the earliest communication that the device has not finished.
  const Place *firstUnfinished();

  std::mutex mutex;
  Device *device = nullptr;

  std::string activity;
  bool isWaiting = false, isStopped = false;
  Place present;
  int64_t entries = 0;
  /// A ring buffer. The entries from `finished` up to `issued` are in flight.
  std::vector<Place> marks;
  int64_t issued = 0, finished = 0;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_JOB_FLIGHTRECORDER_H

#ifndef DISTOPT_LIB_RUNTIME_JOURNAL_H
#define DISTOPT_LIB_RUNTIME_JOURNAL_H

#include "distopt/Program/Manifest.h"

#include <mutex>

namespace distopt {

/// Where one rank is in its work, so that a failure can name the op. The rank's
/// thread writes it, and any thread may read it or stop the rank.
class Journal {
public:
  /// How many of a step's latest communications are followed on the device.
  static constexpr int kMarks = 1024;

  /// An instruction, as part of a task.
  struct Place {
    const Instruction *instruction = nullptr;
    const Function *task = nullptr;
    std::optional<int64_t> microBatch;
  };

  struct Status {
    /// As in `in all_reduce over dp of F32[64], while running step 3`.
    std::string where;
    /// Whether that is something for which it needs other ranks.
    bool isWaiting = false;
  };

  explicit Journal(const Manifest &manifest) : manifest(manifest) {}

  /// From now on, `noteIssued` uses the device's events from `firstEvent` on.
  void attach(Device &device, int firstEvent);

  /// `activity` is as in `saving a checkpoint`; empty when the rank has no
  /// work.
  void begin(std::string_view activity, bool isWaiting = false);
  /// Throws an `Error` if the rank has been stopped.
  void enter(const Place &place);
  /// The host runs ahead of a GPU, so an event marks where the communication
  /// that was entered last ends.
  void noteIssued();
  /// Within a graph, the host cannot follow the ops.
  void enterGraph();
  void stop();

  /// It grows whenever the rank gets on.
  int64_t progress();
  Status status();

private:
  /// The earliest communication that the device has not finished.
  const Place *firstUnfinished();

  const Manifest &manifest;
  std::mutex mutex;
  Device *device = nullptr;
  int firstEvent = 0;

  std::string activity;
  bool isWaiting = false, isStopped = false;
  Place present;
  int64_t entries = 0;
  /// A ring, of which those from number `finished` up to `issued` are open.
  std::vector<Place> marks;
  int64_t issued = 0, finished = 0;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_JOURNAL_H

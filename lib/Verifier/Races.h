#ifndef DISTOPT_LIB_VERIFIER_RACES_H
#define DISTOPT_LIB_VERIFIER_RACES_H

#include "FunctionFootprint.h"

namespace distopt {

/// Finds two accesses to one rank's memory that may happen at the same time, of
/// which one writes. They are on two streams that no event orders, or within
/// one call of the communicator. The detector also finds streams that a CUDA
/// graph could not capture.
///
/// A function that forks and joins its own streams is walked only once. A later
/// call counts as one access to the function's footprint, so that the work
/// hardly grows with the micro-batches.
class RaceDetector : public Observer {
public:
  RaceDetector(const Manifest &manifest, const Program &program);

  /// With only one stream, kernels and copies cannot race.
  bool seesAllWork() const override { return program.streams > 1; }
  bool enter(const Site &site, const CallFrame &frame) override;
  void leave(const CallFrame &frame) override;
  void finish() override;
  void run(const Site &site, const CallFrame &frame) override;
  void beginGroup() override { inGroup = true; }
  void endGroup(Stream stream) override;

private:
  struct Access {
    Site site;
    Location start;
    int64_t bytes = 0;
    bool writes = false;

    bool clashesWith(const Access &other) const;
  };

  /// For each stream, how many of its accesses are known to be over.
  using VectorClock = std::vector<size_t>;

  /// A call that is being walked.
  struct Call {
    /// How many accesses each stream had when the call began.
    VectorClock start;
    /// Whether all of the call's work so far is ordered after the earlier work
    /// on stream 0.
    bool isForked = true;
  };

  void tick();
  /// Returns the first access on another stream that may still be running and
  /// that clashes with `access`.
  std::optional<std::pair<Access, Stream>> findClash(const Access &access,
                                                     Stream stream) const;
  bool tryAsOneAccess(const FunctionFootprint &footprint, const Site &site,
                      const CallFrame &frame);
  static void catchUp(VectorClock &clock, const VectorClock &with);
  void issue(Stream stream, bool communicates);

  const Manifest &manifest;
  const Program &program;
  /// Each stream's accesses so far, and each stream's clock.
  std::vector<std::vector<Access>> accesses;
  std::vector<VectorClock> clocks;
  std::map<int, VectorClock> events;
  /// The accesses of the instruction or the group that is yet to be issued.
  std::vector<Access> waiting;
  bool inGroup = false;
  std::vector<Call> calls;
  /// The functions that need not be walked again.
  std::map<const Function *, std::optional<FunctionFootprint>> known;
};

} // namespace distopt

#endif // DISTOPT_LIB_VERIFIER_RACES_H

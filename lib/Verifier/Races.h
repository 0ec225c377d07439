#ifndef DISTOPT_LIB_VERIFIER_RACES_H
#define DISTOPT_LIB_VERIFIER_RACES_H

#include "Walker.h"

namespace distopt {

/// Finds two uses of one rank's memory that may happen at the same time, of
/// which one writes: on two streams that no event orders, or within one call of
/// the communicator.
class RaceDetector : public Observer {
public:
  RaceDetector(const Manifest &manifest, const Program &program)
      : manifest(manifest), program(program), uses(program.streams),
        clocks(program.streams, Clock(program.streams)) {}

  void run(const Site &site, const CallFrame &frame) override;
  void beginGroup() override { inGroup = true; }
  void endGroup(Stream stream) override;

private:
  struct Use {
    Site site;
    Location start;
    int64_t bytes = 0;
    bool writes = false;

    bool clashesWith(const Use &other) const;
  };

  /// For each stream, how many of its uses are known to be over.
  using Clock = std::vector<size_t>;

  static void catchUp(Clock &clock, const Clock &with);
  void issue(Stream stream, bool communicates);

  const Manifest &manifest;
  const Program &program;
  /// These two are for each stream.
  std::vector<std::vector<Use>> uses;
  std::vector<Clock> clocks;
  std::map<int, Clock> events;
  /// Those of the instruction or the group that is yet to be issued.
  std::vector<Use> waiting;
  bool inGroup = false;
};

} // namespace distopt

#endif // DISTOPT_LIB_VERIFIER_RACES_H

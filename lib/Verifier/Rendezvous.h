#ifndef DISTOPT_LIB_VERIFIER_RENDEZVOUS_H
#define DISTOPT_LIB_VERIFIER_RENDEZVOUS_H

#include "distopt/Program/Walker.h"

namespace distopt {

/// Lists a program's calls of its communicator.
class CallRecorder : public Observer {
public:
  void run(const Site &site, const CallFrame &) override;
  void beginGroup() override { inGroup = true; }
  void endGroup(Stream) override;

  std::vector<Site> sites;
  /// Where in `sites` each call ends. A call is a collective, an exchange, or a
  /// group of transfers.
  std::vector<size_t> ends;

private:
  bool inGroup = false;
};

/// Plays the calls of all programs. Each call blocks until all of its peers
/// make theirs. Throws if the peers do not agree on a call, or cannot finish.
///
/// Streams add no way to deadlock, since an event is always recorded before the
/// host waits on it. They remove none either, since NCCL may keep the host's
/// order.
void playTogether(const Manifest &manifest,
                  const std::vector<CallRecorder> &programs);

} // namespace distopt

#endif // DISTOPT_LIB_VERIFIER_RENDEZVOUS_H

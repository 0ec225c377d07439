#ifndef DISTOPT_TOOLS_RUN_DIVERGENCECHECK_H
#define DISTOPT_TOOLS_RUN_DIVERGENCECHECK_H

#include "distopt/Program/TensorNames.h"
#include "distopt/Runtime/Checkpoint/Finiteness.h"
#include "distopt/Runtime/Session/Session.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

/// Ends a run whose weights or state have turned to NaN or infinity.
class DivergenceCheck {
public:
  /// Notes what is not finite from the start, as a mask may be. NaN in the
  /// parameters of a checkpoint is the divergence of an earlier job.
  DivergenceCheck(Session &session, bool hasResumed)
      : session(session), atStart(findNonFinite(session)) {
    for (auto &[name, finiteness] : atStart)
      if (hasResumed && session.tensor(name).role == Role::Parameter)
        finiteness = Finiteness::Infinite;
  }

  void run() const { requireNoDivergence(findNonFinite(session)); }

  void requireNoDivergence(const NonFiniteTensors &found) const {
    for (const auto &[name, now] : found) {
      const TensorInfo &tensor = session.tensor(name);
      // A buffer, such as a running maximum, may rightly become infinite.
      bool isTrained = tensor.role == Role::Parameter || tensor.stateOf;
      Finiteness allowed =
          isTrained ? Finiteness::Finite : Finiteness::Infinite;
      if (auto before = atStart.find(name); before != atStart.end())
        allowed = std::max(allowed, before->second);
      if (tensor.written && now > allowed)
        throw Error("the run has diverged: after step ", session.stepsDone,
                    ", ", inQuotes(name), " holds ", toString(now),
                    "\nnote: this state is not saved, so earlier checkpoints "
                    "and outputs stay; check the data, or lower the learning "
                    "rate");
    }
  }

private:
  Session &session;
  NonFiniteTensors atStart;
};

} // namespace distopt

#endif // DISTOPT_TOOLS_RUN_DIVERGENCECHECK_H

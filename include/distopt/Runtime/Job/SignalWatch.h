#ifndef DISTOPT_RUNTIME_JOB_SIGNALWATCH_H
#define DISTOPT_RUNTIME_JOB_SIGNALWATCH_H

#include <optional>
#include <string>

namespace distopt {

/// While a watch lives, SIGINT and SIGTERM ask the clients that watch for
/// signals to stop, and do not end the process. A handler of the host's own is
/// still called, and then only a second signal stops the work: the host acts on
/// the first when the step has ended, with nothing lost.
class SignalWatch {
public:
  SignalWatch();
  SignalWatch(const SignalWatch &) = delete;
  SignalWatch &operator=(const SignalWatch &) = delete;
  /// A signal that nobody has taken gets its usual effect.
  ~SignalWatch();

  /// Returns the name of the signal that asks to stop, if one has come.
  static std::optional<std::string> take();
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_JOB_SIGNALWATCH_H

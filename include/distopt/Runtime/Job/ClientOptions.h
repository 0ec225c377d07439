#ifndef DISTOPT_RUNTIME_JOB_CLIENTOPTIONS_H
#define DISTOPT_RUNTIME_JOB_CLIENTOPTIONS_H

#include <chrono>

namespace distopt {

struct ClientOptions {
  /// The job fails when a process's ranks have made no progress for this long.
  /// With zero, they wait for ever.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
  /// Whether SIGINT and SIGTERM stop the ranks' work. See `SignalWatch`.
  bool watchesSignals = false;
  /// Whether an executable's second step on the same buffers is captured as a
  /// CUDA graph, which later steps launch.
  bool capturesStep = false;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_JOB_CLIENTOPTIONS_H

#ifndef DISTOPT_TOOLS_RUN_PROGRESS_H
#define DISTOPT_TOOLS_RUN_PROGRESS_H

#include "distopt/Runtime/Session/Session.h"
#include "distopt/Support/Error.h"

#include <cmath>
#include <iomanip>
#include <utility>

namespace distopt {

/// Prints about ten of the steps, and besides those one every few seconds.
class Progress {
public:
  Progress(std::ostream &out, int64_t steps) : out(out), steps(steps) {}

  /// Returns whether a scalar result is NaN, and none was in the step before.
  bool noteStep(Session &session) {
    // All processes take part in a read, so it cannot depend on their clocks.
    std::string line = concat("step ", session.stepsDone, "/", steps);
    bool hadNaN = std::exchange(hasNaN, false);
    for (const TensorInfo &tensor : session.manifest().tensors) {
      if (tensor.role != Role::Result || !tensor.layout.dims.empty())
        continue;
      double value = session.read(tensor)[0];
      hasNaN |= std::isnan(value);
      line += concat("  ", tensor.name, " ", value);
    }
    printIfDue(line, session.stepsDone);
    return hasNaN && !hadNaN;
  }

private:
  using Clock = std::chrono::steady_clock;

  void printIfDue(const std::string &line, int64_t step) {
    Clock::time_point now = Clock::now();
    if (printed && step != steps && step % ceilDiv(steps, 10) != 0 &&
        now - *printed < std::chrono::seconds(5))
      return;
    printed = now;
    out << concat(line, "  (", std::fixed, std::setprecision(1),
                  std::chrono::duration<double>(now - started).count(), " s)\n")
        << std::flush;
  }

  std::ostream &out;
  int64_t steps;
  bool hasNaN = false;
  Clock::time_point started = Clock::now();
  std::optional<Clock::time_point> printed;
};

} // namespace distopt

#endif // DISTOPT_TOOLS_RUN_PROGRESS_H

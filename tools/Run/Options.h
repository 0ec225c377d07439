#ifndef DISTOPT_TOOLS_RUN_OPTIONS_H
#define DISTOPT_TOOLS_RUN_OPTIONS_H

#include "distopt/Runtime/Job/ClientOptions.h"

#include <string>
#include <vector>

namespace distopt {

/// The command line of `dist-run`. A path that was not given is empty.
struct RunOptions {
  std::string model, plan, backend, arch;
  std::vector<std::string> shapes, inputs;
  std::string data, resume;
  std::string outputs, expect, save, report, trace;
  int64_t steps = 1, saveEvery = 0;
  bool check = false, timeline = false, weightsOnly = false, overwrite = false;
  ClientOptions client{.watchesSignals = true};
};

} // namespace distopt

#endif // DISTOPT_TOOLS_RUN_OPTIONS_H

#ifndef DISTOPT_TOOLS_RUN_COMPILATION_H
#define DISTOPT_TOOLS_RUN_COMPILATION_H

#include "Options.h"
#include "distopt/Runtime/Session/Session.h"

/// These parts of `dist-run` need the compiler. A build of the runtime alone
/// has `NoCompilation.cpp` instead, which refuses them.
namespace distopt {

/// `inputs` give the sizes of dynamic dims.
Bundle compileModel(const RunOptions &options, const TensorViews &inputs);

/// Steps a session beside its program on one device.
class Check {
public:
  virtual ~Check() = default;
  virtual void step() = 0;
  /// Returns what has been compared so far, in lines for the user.
  virtual std::string summary() const = 0;
};

std::unique_ptr<Check> startCheck(Session &session, const RunOptions &options);

} // namespace distopt

#endif // DISTOPT_TOOLS_RUN_COMPILATION_H

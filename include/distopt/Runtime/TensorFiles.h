#ifndef DISTOPT_RUNTIME_TENSORFILES_H
#define DISTOPT_RUNTIME_TENSORFILES_H

#include "distopt/Runtime/Session.h"

namespace distopt {

/// Writes the tensors of the file at `path` into the session. The file must
/// have all inputs and weights, and may have optimizer state and settings. Any
/// other key is an error, except that of a result, so that outputs can be read
/// back.
void loadInputs(Session &session, const HostTensors &tensors, const Path &path);

/// Saves what a step writes: the results, and the updated weights and state.
void saveOutputs(Session &session, const Path &path);

} // namespace distopt

#endif // DISTOPT_RUNTIME_TENSORFILES_H

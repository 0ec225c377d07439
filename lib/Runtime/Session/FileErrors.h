#ifndef DISTOPT_LIB_RUNTIME_SESSION_FILEERRORS_H
#define DISTOPT_LIB_RUNTIME_SESSION_FILEERRORS_H

#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"

namespace distopt {

/// Runs `work`, and reports its error as one in the file or folder at `path`.
template <typename Work>
void withErrorsIn(const Path &path, const Work &work) {
  try {
    work();
  } catch (const Error &error) {
    throw errorIn(path, error.what());
  }
}

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_SESSION_FILEERRORS_H

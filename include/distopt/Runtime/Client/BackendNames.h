#ifndef DISTOPT_RUNTIME_CLIENT_BACKENDNAMES_H
#define DISTOPT_RUNTIME_CLIENT_BACKENDNAMES_H

#include "distopt/Runtime/Backends/Backend.h"

namespace distopt {

/// Returns the target that a bundle for the back end `name` (`cpu`, `mpi` or
/// `cuda`) is compiled for.
std::string targetOf(const std::string &name);
/// Returns the processes on which the back end runs: MPI's for `mpi`, and for
/// `cuda` under a launcher, and otherwise this one alone.
Job &jobOf(const std::string &name);

/// `job` must outlive the back end.
std::unique_ptr<Backend> createBackend(const std::string &name, Job &job,
                                       int64_t numRanks);

} // namespace distopt

#endif // DISTOPT_RUNTIME_CLIENT_BACKENDNAMES_H

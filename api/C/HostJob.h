#ifndef DISTOPT_API_C_HOSTJOB_H
#define DISTOPT_API_C_HOSTJOB_H

#include "distopt-c/distopt.h"
#include "distopt/Runtime/Job/Job.h"

namespace distopt {

/// Returns the job of the processes that a host's communicator connects. All of
/// them call it.
std::unique_ptr<Job> createHostJob(const DistOptCommunicator &callbacks);

} // namespace distopt

#endif // DISTOPT_API_C_HOSTJOB_H

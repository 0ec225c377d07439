#include "distopt/Runtime/Client/BackendNames.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/SharedLibrary.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Backends/Cpu/CpuBackend.h"

namespace distopt {

std::string targetOf(const std::string &name) {
  if (name != "cpu" && name != "mpi" && name != "cuda")
    throw Error(inQuotes(name), " is not a back end that this version has",
                suggest(name, {"cpu", "mpi", "cuda"}));
  return name == "cuda" ? "cuda" : "cpu";
}

Job &jobOf(const std::string &name) {
  return name == "mpi" || (name == "cuda" && Job::launchedProcesses() > 1)
             ? Job::overMpi()
             : Job::solo();
}

std::unique_ptr<Backend> createBackend(const std::string &name, Job &job,
                                       int64_t numRanks) {
  if ((name == "mpi" || job.numProcesses() > 1) &&
      job.numProcesses() != numRanks)
    throw Error("the plan has ", numRanks, numRanks == 1 ? " rank" : " ranks",
                ", and each needs a process, but the job has ",
                job.numProcesses(), "; start it with mpirun -np ", numRanks);
  if (targetOf(name) == "cuda")
    return std::unique_ptr<Backend>(
        SharedLibrary::plugin(name).get<decltype(distoptCreateBackend)>(
            "distoptCreateBackend")(job, numRanks));
#ifdef DISTOPT_HAS_CPU
  return createCpuBackend(job, numRanks);
#else
  throw Error("this build has no CPU back end; install oneDNN and build again");
#endif
}

} // namespace distopt

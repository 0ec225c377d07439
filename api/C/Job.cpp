#include "Handles.h"

#include "HostJob.h"

using namespace distopt;

DistOptError *distoptJobOfBackend(const char *backend, DistOptJob **job) {
  return guarded([&] {
    given(job, "job");
    targetOf(given(backend, "backend"));
    // A back end's own job lasts as long as the process.
    *job = new DistOptJob{{&jobOf(backend), [](Job *) {}}};
  });
}

DistOptError *distoptJobOverMpi(const void *comm, DistOptJob **job) {
  return guarded([&] {
    given(job, "job");
    *job = new DistOptJob{Job::overMpi(given(comm, "comm"))};
  });
}

DistOptError *
distoptJobOverCommunicator(const DistOptCommunicator *communicator,
                           DistOptJob **job) {
  return guarded([&] {
    given(job, "job");
    DistOptCommunicator callbacks =
        readSized(given(communicator, "communicator"), "communicator");
    given(callbacks.addGroup, "addGroup");
    given(callbacks.collective, "collective");
    given(callbacks.transfer, "transfer");
    given(callbacks.stop, "stop");
    if (!callbacks.tell != !callbacks.listen)
      throw Error("a communicator has both `tell` and `listen`, or neither");
    if (callbacks.rank < 0 || callbacks.rank >= callbacks.size ||
        callbacks.size > Mesh::kMaxRanks)
      throw Error("a communicator cannot be rank ", callbacks.rank, " of ",
                  callbacks.size);
    *job = new DistOptJob{createHostJob(callbacks)};
  });
}

int64_t distoptJobProcess(const DistOptJob *job) {
  return job ? job->job->process() : 0;
}

int64_t distoptJobSize(const DistOptJob *job) {
  return job ? job->job->numProcesses() : 1;
}

int64_t distoptJobLocalSize(const DistOptJob *job) {
  return job ? std::ssize(job->job->neighbours()) : 1;
}

void Meeting::giveOut(const std::vector<std::string> &texts, const void **all,
                      const size_t **eachSize) {
  joined.clear();
  sizes.clear();
  for (const std::string &text : texts) {
    joined += text;
    sizes.push_back(text.size());
  }
  *given(all, "all") = joined.data();
  *given(eachSize, "sizes") = sizes.data();
}

DistOptError *distoptJobMeet(DistOptJob *job, const char *call,
                             const void *data, size_t bytes, const void **all,
                             const size_t **sizes) {
  return guarded([&] {
    // Some processes may come to the same meeting through a session.
    std::vector<std::string> texts = jobOf(job).meet(
        given(call, "call"), concat(textAt(data, bytes), Job::kSucceeded));
    for (std::string &text : texts)
      text.pop_back();
    job->meeting.giveOut(texts, all, sizes);
  });
}

DistOptError *distoptJobSummon(DistOptJob *job) {
  return guarded([&] { jobOf(job).summonOthers(); });
}

DistOptError *distoptJobIsSummoned(DistOptJob *job, int *isSummoned) {
  return guarded([&] {
    *given(isSummoned, "isSummoned") = jobOf(job).isSummoned() ? 1 : 0;
  });
}

void distoptJobDestroy(DistOptJob *job) { destroyIfOwned(job); }

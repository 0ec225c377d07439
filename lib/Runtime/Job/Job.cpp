#include "distopt/Runtime/Job/Job.h"

#include "RankLists.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/SharedLibrary.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>

namespace distopt {
namespace {

constexpr std::string_view kLeaving = "exiting";
/// Begins a notice that asks for the meeting whose number follows.
constexpr std::string_view kSummons = "come to meeting ";

class SoloJob final : public Job {
public:
  int64_t process() const override { return 0; }
  int64_t numProcesses() const override { return 1; }
  std::vector<int64_t> neighbours() const override { return {0}; }
  void tellOthers(const std::string &) override {}
  std::optional<Notice> listen() override { return std::nullopt; }
  void announce(const std::string &) override {}
  void terminate() override {}
  std::unique_ptr<Communicator> connect() override {
    throw Error("a process that runs alone has no others to connect to");
  }

private:
  std::vector<std::string> allGather(std::string text) override {
    std::vector<std::string> texts;
    texts.push_back(std::move(text));
    return texts;
  }
};

/// A call's name follows the text, so that a large text need not move.
std::string withCall(std::string text, std::string_view call) {
  text += '\0';
  std::ranges::replace_copy(call, std::back_inserter(text), '\0', ' ');
  return text;
}

std::string takeCall(std::string &text) {
  size_t mark = text.rfind('\0');
  std::string call = text.substr(mark + 1);
  text.resize(mark);
  return call;
}

} // namespace

Job &Job::solo() {
  static SoloJob job;
  return job;
}

std::unique_ptr<Job> Job::overMpi(const void *comm) {
  return std::unique_ptr<Job>(
      SharedLibrary::plugin("mpi").get<decltype(distoptMpiJob)>(
          "distoptMpiJob")(comm));
}

Job &Job::overMpi() {
  static Job *job = overMpi(nullptr).release();
  job->requireUsable();
  if (job->numProcesses() == 1 && launchedProcesses() > 1)
    throw Error("the launcher started ", launchedProcesses(),
                " processes, but MPI sees this one alone; use the mpirun of "
                "the MPI that distopt was built with, or srun --mpi=pmix");
  return *job;
}

int64_t Job::launchedProcesses() {
  // Open MPI, MPICH and Slurm set these. A batch script itself has none of
  // them.
  for (const char *name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    int64_t count = 0;
    if (const char *text = std::getenv(name))
      std::from_chars(text, text + std::strlen(text), count);
    if (count > 0)
      return count;
  }
  return 1;
}

std::vector<int64_t> Job::ranksOnThisMachine(int64_t numRanks) const {
  if (numProcesses() > 1)
    return neighbours();
  std::vector<int64_t> all(numRanks);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

void Job::requireUsable() const {
  if (this != &solo())
    owner.require("job");
}

std::vector<std::string> Job::meet(std::string_view call, std::string text) {
  requireUsable();
  if (hasLeft)
    throw Error("this process has left the job");
  std::vector<std::string> texts = allGather(withCall(std::move(text), call));
  ++numMeetings;
  std::map<int64_t, std::string> calls;
  bool agree = true;
  for (int64_t process = 0; process < std::ssize(texts); ++process) {
    calls[process] = takeCall(texts[process]);
    agree &= calls[process] == calls[0];
  }
  if (!agree)
    throw Error("every rank must make the same calls in the same order, but "
                "they differ",
                notesByRank(calls));
  return texts;
}

void Job::summonOthers() {
  if (carriesNotices() && !hasLeft)
    tellOthers(concat(kSummons, numMeetings.load()));
}

bool Job::isSummoned() {
  std::scoped_lock lock(noticesMutex);
  if (hasLeft)
    return false;
  sortNotices();
  return summonedTo == numMeetings;
}

std::optional<Job::Notice> Job::hear() {
  std::scoped_lock lock(noticesMutex);
  sortNotices();
  if (unheard.empty())
    return std::nullopt;
  Notice first = std::move(unheard.front());
  unheard.pop_front();
  return first;
}

void Job::sortNotices() {
  while (std::optional<Notice> notice = listen()) {
    if (notice->text.starts_with(kSummons))
      summonedTo = std::max<int64_t>(
          summonedTo, std::stoll(notice->text.substr(kSummons.size())));
    else
      unheard.push_back(std::move(*notice));
  }
}

void Job::leave() {
  {
    std::scoped_lock lock(noticesMutex);
    hasLeft = true;
  }
  if (!owner.isThisOne())
    return;
  std::string own = withCall({}, kLeaving);
  while (std::ranges::count(allGather(own), own) < numProcesses()) {
  }
}

} // namespace distopt

#include "MpiCommunicator.h"
#include "distopt/Runtime/Job/Job.h"

#include <deque>
#include <iostream>
#include <numeric>
#include <thread>

using namespace std::chrono_literals;

namespace distopt {
namespace {

/// Returns the process that first used MPI through this library.
const OwningProcess &mpiOwner() {
  static const OwningProcess owner;
  return owner;
}

void finalizeAtExit() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (!finalized && mpiOwner().isThisOne())
    MPI_Finalize();
}

void startMpi() {
  mpiOwner().require("job");
  int started = 0, level = MPI_THREAD_SINGLE;
  MPI_Initialized(&started);
  if (started) {
    MPI_Query_thread(&level);
  } else {
    checkMpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level),
             "start");
    std::atexit(finalizeAtExit);
  }
  if (level < MPI_THREAD_MULTIPLE)
    throw Error("MPI runs without MPI_THREAD_MULTIPLE, which distopt needs to "
                "watch for ranks that fail");
}

MPI_Comm duplicate(MPI_Comm parent) {
  MPI_Comm comm = MPI_COMM_NULL;
  checkMpi(MPI_Comm_dup(parent, &comm), "connect the processes");
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  return comm;
}

/// A wait for a process that compiles or saves can be long, and MPI's busy wait
/// would take a core from that process.
void waitSleeping(MPI_Request &request, std::string_view action) {
  auto sleepAt = std::chrono::steady_clock::now() + 20ms;
  for (int done = 0;;) {
    checkMpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), action);
    if (done)
      return;
    if (std::chrono::steady_clock::now() > sleepAt)
      std::this_thread::sleep_for(200us);
  }
}

class MpiJob final : public Job {
public:
  explicit MpiJob(MPI_Comm parent)
      : meetings(duplicate(parent)), notices(duplicate(parent)) {
    MPI_Comm_rank(meetings, &self);
    MPI_Comm_size(meetings, &size);
    findNeighbours();
    // Whoever finalises MPI, it first deletes the attributes of MPI_COMM_SELF.
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, beforeFinalize, &key,
                           nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
  }
  MpiJob(const MpiJob &) = delete;
  MpiJob &operator=(const MpiJob &) = delete;

  ~MpiJob() override {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized || !owner.isThisOne())
      return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_free(&notices);
    MPI_Comm_free(&meetings);
  }

  int64_t process() const override { return self; }
  int64_t numProcesses() const override { return size; }
  std::vector<int64_t> neighbours() const override { return onThisMachine; }

  void tellOthers(const std::string &text) override {
    const std::string &kept = told.emplace_back(text);
    for (int peer = 0; peer < size; ++peer) {
      MPI_Request request = MPI_REQUEST_NULL;
      // A peer that cannot be reached shows by its silence.
      if (peer != self &&
          MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_BYTE, peer,
                    0, notices, &request) == MPI_SUCCESS)
        MPI_Request_free(&request);
    }
  }

  std::optional<Notice> listen() override {
    int arrived = 0, bytes = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    if (MPI_Improbe(MPI_ANY_SOURCE, 0, notices, &arrived, &message, &status) !=
            MPI_SUCCESS ||
        !arrived)
      return std::nullopt;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    Notice notice{status.MPI_SOURCE, std::string(bytes, '\0')};
    MPI_Mrecv(notice.text.data(), bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    return notice;
  }

  void announce(const std::string &message) override {
    std::cerr << concat("distopt: rank ", self, " stops: error: ", message,
                        "\n");
  }

  void terminate() override {
    // The first exit makes the launcher kill all, so they get time to speak.
    std::this_thread::sleep_for(300ms);
    MPI_Abort(meetings, 1);
    std::_Exit(1);
  }

  std::unique_ptr<Communicator> connect() override {
    return std::make_unique<MpiCommunicator>(meetings);
  }

private:
  static int beforeFinalize(MPI_Comm, int, void *job, void *) {
    try {
      static_cast<MpiJob *>(job)->leave();
      return MPI_SUCCESS;
    } catch (const Error &) {
      return MPI_ERR_OTHER;
    }
  }

  void findNeighbours() {
    constexpr std::string_view kAction = "find the processes of this machine";
    MPI_Comm machine = MPI_COMM_NULL;
    checkMpi(MPI_Comm_split_type(meetings, MPI_COMM_TYPE_SHARED, self,
                                 MPI_INFO_NULL, &machine),
             kAction);
    int count = 0;
    MPI_Comm_size(machine, &count);
    onThisMachine.resize(count);
    int64_t own = self;
    checkMpi(MPI_Allgather(&own, 1, MPI_INT64_T, onThisMachine.data(), 1,
                           MPI_INT64_T, machine),
             kAction);
    MPI_Comm_free(&machine);
  }

  std::vector<std::string> allGather(std::string text) override {
    constexpr std::string_view kAction = "reach the other processes";
    // Longer texts go one by one, which spares a second copy of them all.
    constexpr int64_t kMaxJoinedBytes = 1 << 24;
    std::vector<int64_t> sizes(size);
    int64_t ownSize = std::ssize(text);
    MPI_Request request = MPI_REQUEST_NULL;
    checkMpi(MPI_Iallgather(&ownSize, 1, MPI_INT64_T, sizes.data(), 1,
                            MPI_INT64_T, meetings, &request),
             kAction);
    waitSleeping(request, kAction);

    std::vector<std::string> texts(size);
    int64_t total = std::reduce(sizes.begin(), sizes.end());
    if (total > kMaxJoinedBytes) {
      texts[self] = std::move(text);
      for (int root = 0; root < size; ++root) {
        texts[root].resize(sizes[root]);
        inStretches(sizes[root], kMaxMpiBytes, [&](int64_t offset, int count) {
          checkMpi(
              MPI_Bcast(&texts[root][offset], count, MPI_BYTE, root, meetings),
              kAction);
        });
      }
      return texts;
    }
    std::vector<int> counts(sizes.begin(), sizes.end()), offsets(size);
    std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), 0);
    std::string joined(total, '\0');
    checkMpi(MPI_Allgatherv(text.data(), counts[self], MPI_BYTE, joined.data(),
                            counts.data(), offsets.data(), MPI_BYTE, meetings),
             kAction);
    for (int peer = 0; peer < size; ++peer)
      texts[peer] = joined.substr(offsets[peer], counts[peer]);
    return texts;
  }

  MPI_Comm meetings, notices;
  int self = 0, size = 1, key = 0;
  std::vector<int64_t> onThisMachine;
  /// Nobody waits for these sends, so their texts stay.
  std::deque<std::string> told;
};

} // namespace
} // namespace distopt

distopt::Job *distoptMpiJob(const void *comm) {
  distopt::startMpi();
  MPI_Comm parent =
      comm ? *static_cast<const MPI_Comm *>(comm) : MPI_COMM_WORLD;
  if (parent == MPI_COMM_NULL)
    throw distopt::Error("the communicator is MPI_COMM_NULL");
  return new distopt::MpiJob(parent);
}

#include "HostJob.h"

#include "distopt/Support/Error.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <unistd.h>

namespace distopt {
namespace {

std::byte *bytesOf(void *data) { return static_cast<std::byte *>(data); }

class HostCommunicator final : public Communicator {
public:
  explicit HostCommunicator(const DistOptCommunicator &callbacks)
      : callbacks(callbacks) {}

  int addGroup(const std::vector<int64_t> &members) override {
    int group = 0;
    check(callbacks.addGroup(callbacks.host, members.data(), members.size(),
                             &group));
    return group;
  }

  void collective(const CollectiveCall &call, Stream) override {
    run(toString(call.kind), call);
  }

  void broadcast(int group, std::byte *data, int64_t bytes, Stream) override {
    run("broadcast", {.group = group,
                      .type = DType::U8,
                      .count = bytes,
                      .from = data,
                      .to = data});
  }

  void transfer(std::span<const Message> messages, Stream) override {
    std::vector<DistOptMessage> all;
    for (const Message &message : messages)
      all.push_back(
          {message.isSend, message.peer, message.data, message.bytes});
    check(callbacks.transfer(callbacks.host, all.data(), all.size()));
  }

  /// The job's `terminate` has the host stop its calls.
  void abort() override {}

private:
  static void check(const char *failure) {
    if (failure)
      throw Error("the communicator has failed: ", failure);
  }

  void run(const char *kind, const CollectiveCall &call) const {
    std::string type(toString(call.type)), reduction(toString(call.reduction));
    DistOptCollective asked{
        kind,       call.group, type.c_str(), reduction.c_str(),
        call.count, call.from,  call.to};
    check(callbacks.collective(callbacks.host, &asked));
  }

  DistOptCommunicator callbacks;
};

class HostJob final : public Job {
public:
  explicit HostJob(const DistOptCommunicator &callbacks)
      : callbacks(callbacks), meetings(callbacks) {
    std::vector<int64_t> all(callbacks.size);
    std::iota(all.begin(), all.end(), 0);
    world = meetings.addGroup(all);

    std::array<char, 256> machine{};
    gethostname(machine.data(), machine.size() - 1);
    std::vector<std::string> machines = allGather(machine.data());
    std::ranges::copy_if(
        all, std::back_inserter(onThisMachine),
        [&](int64_t peer) { return machines[peer] == machine.data(); });
  }

  int64_t process() const override { return callbacks.rank; }
  int64_t numProcesses() const override { return callbacks.size; }
  std::vector<int64_t> neighbours() const override { return onThisMachine; }

  bool carriesNotices() const override { return callbacks.tell != nullptr; }
  void tellOthers(const std::string &text) override {
    callbacks.tell(callbacks.host, text.c_str());
  }
  std::optional<Notice> listen() override {
    int64_t sender = 0;
    const char *text =
        callbacks.listen ? callbacks.listen(callbacks.host, &sender) : nullptr;
    return text ? std::optional(Notice{sender, text}) : std::nullopt;
  }

  void announce(const std::string &message) override {
    failureReport = message;
  }
  void terminate() override {
    callbacks.stop(callbacks.host, failureReport.c_str());
  }

  std::unique_ptr<Communicator> connect() override {
    return std::make_unique<HostCommunicator>(callbacks);
  }

private:
  void gatherBytes(void *own, void *all, int64_t bytes) {
    meetings.collective({.kind = CollectiveKind::AllGather,
                         .group = world,
                         .type = DType::U8,
                         .count = bytes,
                         .from = bytesOf(own),
                         .to = bytesOf(all)},
                        /*stream=*/0);
  }

  std::vector<std::string> allGather(std::string text) override {
    // Longer texts go from rank to rank, which spares padding them.
    constexpr int64_t kMaxPaddedBytes = 1 << 16;
    int64_t count = callbacks.size, ownSize = std::ssize(text);
    std::vector<int64_t> sizes(count);
    gatherBytes(&ownSize, sizes.data(), sizeof ownSize);

    std::vector<std::string> texts(count);
    if (int64_t longest = std::ranges::max(sizes) + 1;
        longest <= kMaxPaddedBytes) {
      std::string joined(longest * count, '\0');
      text.resize(longest);
      gatherBytes(text.data(), joined.data(), longest);
      for (int64_t peer = 0; peer < count; ++peer)
        texts[peer] = joined.substr(peer * longest, sizes[peer]);
      return texts;
    }
    texts[process()] = std::move(text);
    std::vector<Message> messages;
    for (int64_t peer = 0; peer < count; ++peer) {
      if (peer == process())
        continue;
      texts[peer].resize(sizes[peer]);
      messages.push_back(
          {false, peer, bytesOf(texts[peer].data()), sizes[peer]});
      messages.push_back(
          {true, peer, bytesOf(texts[process()].data()), ownSize});
    }
    if (!messages.empty())
      meetings.transfer(messages, /*stream=*/0);
    return texts;
  }

  DistOptCommunicator callbacks;
  HostCommunicator meetings;
  int world = 0;
  std::vector<int64_t> onThisMachine;
  std::string failureReport;
};

} // namespace

std::unique_ptr<Job> createHostJob(const DistOptCommunicator &callbacks) {
  return std::make_unique<HostJob>(callbacks);
}

} // namespace distopt

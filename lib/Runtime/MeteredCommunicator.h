#ifndef DISTOPT_LIB_RUNTIME_METEREDCOMMUNICATOR_H
#define DISTOPT_LIB_RUNTIME_METEREDCOMMUNICATOR_H

#include "distopt/Cost/Traffic.h"

namespace distopt {

/// Passes calls on to another communicator, and counts the bytes that arrive.
class MeteredCommunicator final : public Communicator {
public:
  explicit MeteredCommunicator(Communicator &inner) : inner(inner) {}

  int addGroup(const std::vector<int64_t> &members) override {
    int group = inner.addGroup(members);
    groupSizes[group] = std::ssize(members);
    return group;
  }

  void collective(const CollectiveCall &call, Stream stream) override {
    traffic.addCollective(call.kind, groupSizes[call.group],
                          call.count * byteWidth(call.type));
    inner.collective(call, stream);
  }

  /// Only start-up broadcasts, and that is no part of a step's traffic.
  void broadcast(int group, std::byte *data, int64_t bytes,
                 Stream stream) override {
    inner.broadcast(group, data, bytes, stream);
  }

  void transfer(std::span<const Message> messages, Stream stream) override {
    for (const Message &message : messages)
      traffic.addReceived(message.isSend ? 0 : message.bytes);
    inner.transfer(messages, stream);
  }

  void abort() override { inner.abort(); }

  Traffic traffic;

private:
  Communicator &inner;
  std::map<int, int64_t> groupSizes;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_METEREDCOMMUNICATOR_H

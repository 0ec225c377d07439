#include "ThreadCommunicator.h"

#include "distopt/Support/Error.h"
#include "lib/Runtime/Device/HostReduction.h"

#include <algorithm>
#include <cstring>

namespace distopt {

using Group = ThreadWorld::Group;

int ThreadCommunicator::addGroup(const std::vector<int64_t> &members) {
  int number = static_cast<int>(groups.size());
  std::scoped_lock lock(world.groupsMutex);
  auto [entry, isNew] = world.groups.try_emplace({number, members});
  Group &group = entry->second;
  if (isNew) {
    group.members = members;
    group.calls.resize(members.size());
    group.sources.resize(members.size());
  }
  groups.push_back(&group);
  return number;
}

template <typename Condition>
void ThreadCommunicator::waitUntil(Condition condition) {
  world.inboxes[rank].changes.waitUntil(
      [&] { return world.aborted || condition(); }, world.spin);
  if (world.aborted)
    throw Error("stopped, because another rank failed");
}

void ThreadCommunicator::abort() {
  world.aborted = true;
  for (ThreadWorld::Inbox &inbox : world.inboxes)
    inbox.changes.notify();
}

void ThreadCommunicator::barrier(Group &group) {
  int64_t arrival = ++group.arrivals;
  int64_t complete = roundUp(arrival, std::ssize(group.members));
  if (arrival == complete)
    for (int64_t member : group.members)
      world.inboxes[member].changes.notify();
  waitUntil([&] { return group.arrivals >= complete; });
}

/// Reduces the share of the elements that falls to member `self`, and hands it
/// to all members. So each element is reduced once, and replicas are equal.
static void allReduceShare(const Group &group, int64_t self) {
  constexpr int64_t kStretch = 8192;
  const CollectiveCall &call = group.calls[self];
  int64_t members = std::ssize(group.members), width = byteWidth(call.type);
  int64_t end = call.count * (self + 1) / members;
  for (int64_t at = call.count * self / members; at < end; at += kStretch) {
    int64_t count = std::min(kStretch, end - at);
    std::byte *reduced = call.to + at * width;
    reduceArrays(call.type, call.reduction, group.sources, {at, count},
                 reduced);
    for (const CollectiveCall &other : group.calls)
      if (&other != &call)
        std::memcpy(other.to + at * width, reduced, count * width);
  }
}

int64_t ThreadCommunicator::meet(Group &group, const ThreadWorld::Call &call) {
  int64_t self = std::ranges::find(group.members, rank) - group.members.begin();
  group.calls[self] = call;
  group.sources[self] = call.from;
  barrier(group);
  auto termsOf = [](const ThreadWorld::Call &each) {
    return std::tie(each.isBroadcast, each.kind, each.type, each.reduction,
                    each.count);
  };
  for (size_t i = 0; i < group.calls.size(); ++i)
    if (termsOf(group.calls[i]) != termsOf(call))
      throw Error("its collective does not match that of rank ",
                  group.members[i]);
  return self;
}

void ThreadCommunicator::collective(const CollectiveCall &call, Stream) {
  Group &group = *groups.at(call.group);
  int64_t self = meet(group, {call});
  int64_t bytes = call.count * byteWidth(call.type);
  if (call.kind == CollectiveKind::AllReduce) {
    allReduceShare(group, self);
  } else if (call.kind == CollectiveKind::ReduceScatter) {
    reduceArrays(call.type, call.reduction, group.sources,
                 {self * call.count, call.count}, call.to);
  } else {
    int64_t offset = call.kind == CollectiveKind::AllToAll ? self * bytes : 0;
    for (int64_t i = 0; i < std::ssize(group.sources); ++i)
      std::memcpy(call.to + i * bytes, group.sources[i] + offset, bytes);
  }
  barrier(group);
}

void ThreadCommunicator::broadcast(int number, std::byte *data, int64_t bytes,
                                   Stream) {
  Group &group = *groups.at(number);
  if (meet(group, {{.count = bytes, .from = data}, /*isBroadcast=*/true}) > 0)
    std::memcpy(data, group.sources.front(), bytes);
  barrier(group);
}

bool ThreadCommunicator::tryReceive(const Message &message) {
  ThreadWorld::Inbox &inbox = world.inboxes[rank];
  std::unique_lock lock(inbox.mutex);
  auto posted = std::ranges::find(inbox.posted, message.peer,
                                  &ThreadWorld::Posted::sender);
  if (posted == inbox.posted.end())
    return false;
  Message sent = posted->message;
  inbox.posted.erase(posted);
  lock.unlock();

  if (sent.bytes != message.bytes)
    throw Error("it expects ", message.bytes, " bytes from rank ", message.peer,
                ", which sends ", sent.bytes);
  std::memcpy(message.data, sent.data, message.bytes);
  --world.inboxes[message.peer].unreceived;
  world.inboxes[message.peer].changes.notify();
  return true;
}

void ThreadCommunicator::transfer(std::span<const Message> messages, Stream) {
  ThreadWorld::Inbox &own = world.inboxes[rank];
  for (const Message &message : messages) {
    if (!message.isSend) {
      awaited.push_back(message);
      continue;
    }
    ThreadWorld::Inbox &inbox = world.inboxes.at(message.peer);
    ++own.unreceived;
    std::scoped_lock lock(inbox.mutex);
    inbox.posted.push_back({rank, message});
    inbox.changes.notify();
  }
  waitUntil([&] {
    for (auto next = awaited.begin(); next != awaited.end();) {
      // Only the earliest receive from a peer may take that peer's next send.
      bool isEarliest =
          std::ranges::find(awaited, next->peer, &Message::peer) == next;
      next = isEarliest && tryReceive(*next) ? awaited.erase(next) : next + 1;
    }
    return awaited.empty() && own.unreceived == 0;
  });
}

} // namespace distopt

#include "GroupTable.h"

#include "distopt/Runtime/Client/Client.h"

#include <algorithm>

namespace distopt {

/// Lists each rank's group once, in the order of the groups' lowest ranks.
template <typename GroupOf>
static auto listGroups(int64_t numRanks, const GroupOf &groupOf) {
  std::vector<std::vector<int64_t>> groups;
  std::vector<bool> isListed(numRanks);
  for (int64_t rank = 0; rank < numRanks; ++rank)
    if (!isListed[rank])
      for (int64_t member : groups.emplace_back(groupOf(rank)))
        isListed.at(member) = true;
  return groups;
}

static auto sortedAfterRoots(std::vector<std::vector<int64_t>> groups) {
  for (std::vector<int64_t> &members : groups)
    std::sort(members.begin() + 1, members.end());
  return groups;
}

const GroupTable::Numbers &GroupTable::ofCollective(const Mesh &mesh,
                                                    const Axes &axes) {
  return findOrAdd(listGroups(client.numRanks(), [&](int64_t rank) {
    std::vector<int64_t> members;
    for (const Coordinates &member : mesh.group(mesh.coordinatesOf(rank), axes))
      members.push_back(mesh.rankAt(member));
    return members;
  }));
}

const GroupTable::Numbers &GroupTable::ofBroadcast(const Replicas &replicas) {
  const Numbers *&numbers = byReplicas[replicas];
  if (!numbers) {
    Partition partition = listGroups(client.numRanks(), [&](int64_t rank) {
      return replicas.groupOf(rank);
    });
    auto known = byRootAndSet.find(sortedAfterRoots(partition));
    numbers =
        known != byRootAndSet.end() ? known->second : &findOrAdd(partition);
  }
  return *numbers;
}

const GroupTable::Numbers &GroupTable::findOrAdd(const Partition &partition) {
  if (auto known = byMembers.find(partition); known != byMembers.end())
    return known->second;
  Numbers numbers(client.ownRanks().size);
  client.run("connecting a group of ranks", [&](int64_t rank) {
    for (const std::vector<int64_t> &members : partition)
      if (std::ranges::count(members, rank) > 0)
        numbers[rank - client.ownRanks().offset] =
            client.communicatorOf(rank).addGroup(members);
  });
  const Numbers &added = byMembers[partition] = std::move(numbers);
  byRootAndSet.try_emplace(sortedAfterRoots(partition), &added);
  return added;
}

} // namespace distopt

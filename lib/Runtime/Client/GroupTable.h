#ifndef DISTOPT_LIB_RUNTIME_CLIENT_GROUPTABLE_H
#define DISTOPT_LIB_RUNTIME_CLIENT_GROUPTABLE_H

#include "Replicas.h"

#include <map>

namespace distopt {

class Client;

/// A client's communication groups, each made once for its members.
///
/// Making a group takes all ranks, so the table goes by how all ranks are
/// partitioned, which every process works out alike. On `dp` 2 x `mp` 2, a sum
/// over `dp` has the partition {0, 2}, {1, 3}. So has a sum over `x` in another
/// program on `x` 2 x `y` 2, and the broadcast of a weight that `mp` shards.
/// All three use one group on each rank.
class GroupTable {
public:
  /// The communicator's number for its group, for each rank of this process.
  using Numbers = std::vector<int>;

  explicit GroupTable(Client &client) : client(client) {}

  /// Returns the groups of a collective over `axes`.
  const Numbers &ofCollective(const Mesh &mesh, const Axes &axes);
  /// Returns groups in which the first replica comes first. The order of the
  /// other members does not matter to a broadcast.
  const Numbers &ofBroadcast(const Replicas &replicas);

private:
  using Partition = std::vector<std::vector<int64_t>>;

  const Numbers &findOrAdd(const Partition &partition);

  Client &client;
  std::map<Partition, Numbers> byMembers;
  /// The key's groups are sorted after their first members.
  std::map<Partition, const Numbers *> byRootAndSet;
  /// Spares each write of a weight the work of listing all ranks.
  std::map<Replicas, const Numbers *> byReplicas;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CLIENT_GROUPTABLE_H

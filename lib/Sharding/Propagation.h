#ifndef DISTOPT_LIB_SHARDING_PROPAGATION_H
#define DISTOPT_LIB_SHARDING_PROPAGATION_H

#include "Interner.h"
#include "distopt/Sharding/Completion.h"

namespace distopt {

/// One operand or result of one node.
struct Port {
  int node = 0;
  bool isResult = false;
  int index = 0;
};

/// For each value, the port of its producer and then the ports of its users.
using Ports = std::vector<std::vector<Port>>;
Ports portsByValue(const ShardingGraph &graph);

using DimLayouts = Interner<DimLayout>;

/// A sharding that propagation has brought to one factor of one node.
struct CandidateSharding {
  /// Candidates that propagated from one another are of the same family.
  int family = 0;
  int factor = 0;
  /// The factor's layout, as a number in the `DimLayouts`.
  int dimLayout = 0;
  /// If the candidate competes with another of its node, this numbers its
  /// *component*: the connected part of its family in which every candidate
  /// competes. A family can compete with itself, as the sequence does on the
  /// two dims of attention's scores.
  int component = -1;
};

/// Adds the time axis to the fixed shardings of every node that the axis
/// reaches.
void propagateTime(ShardingGraph &graph, const Ports &ports);

/// Propagates the fixed shardings of all axes but time, and returns each node's
/// candidates.
std::vector<std::vector<CandidateSharding>>
propagateCandidates(const ShardingGraph &graph, const Ports &ports,
                    DimLayouts &dimLayouts);

} // namespace distopt

#endif // DISTOPT_LIB_SHARDING_PROPAGATION_H

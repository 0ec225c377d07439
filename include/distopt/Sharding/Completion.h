#ifndef DISTOPT_SHARDING_COMPLETION_H
#define DISTOPT_SHARDING_COMPLETION_H

#include "distopt/Sharding/Rule.h"

namespace distopt {

/// A program as completion sees it. Arguments, results and annotations are
/// nodes like any op, with an elementwise rule and some factors fixed.
struct ShardingGraph {
  /// Everything about a node but its neighbours. Repeated layers share their
  /// signatures, so whatever follows from a signature is worked out once.
  struct OpSignature {
    Rule rule;
    /// The shardings that the user has annotated, on which completion builds.
    Assignment fixed;
    /// For each factor, whether it takes no further axes but the time axis.
    std::vector<bool> closed;
    /// Axes that the node cannot take because its tensor is partial over them.
    Axes reserved;
    /// Whether the op runs once for each micro-batch, and so may be sharded
    /// over time.
    bool repeated = true;
    /// Whether the op's shardings are kept from propagating to its operands.
    bool isolated = false;
  };

  struct Node {
    int signature = 0;
    /// The numbers of the values that the node reads and defines.
    std::vector<int> operands, results;
  };

  const OpSignature &signatureOf(int node) const {
    return signatures[nodes[node].signature];
  }

  Mesh mesh;
  std::vector<OpSignature> signatures;
  std::vector<Node> nodes;
  /// For each value: an element's bytes, times the runs of the loops around it.
  std::vector<int64_t> elementBytes;
};

struct Completion {
  /// The distinct assignments. Nodes that share an assignment also have the
  /// same rule.
  std::vector<Assignment> assignments;
  /// For each node, the number of its assignment.
  std::vector<int> chosen;
};

/// Decides how every node is sharded, given the annotations on a few. This is
/// what Shardy and GSPMD call sharding propagation, with conflicts settled by
/// the traffic of the whole program. `Completion.cpp` has a worked example.
///
/// No decision leaves a heavy op less sharded to save traffic, and the time
/// axis is never placed by cost.
Completion completeSharding(ShardingGraph graph);

} // namespace distopt

#endif // DISTOPT_SHARDING_COMPLETION_H

#ifndef DISTOPT_SHARDING_EXCHANGE_H
#define DISTOPT_SHARDING_EXCHANGE_H

#include "distopt/Sharding/TensorShard.h"

namespace distopt {

/// Where the indices of one dim of a source tensor go in a target tensor.
/// Source index `i` is at target index `j`, and at offset `k` of its window, if
/// `i * scale == start + j * step + k * spacing`.
struct DimMap {
  /// The size of the source's dim.
  Size size = 1;
  Size start = 0;
  int64_t step = 1;
  int64_t scale = 1;
  /// The target's dim of window offsets, if it has one for this dim.
  std::optional<int64_t> window;
  int64_t spacing = 1;

  auto operator<=>(const DimMap &) const = default;
};

/// Has one entry for each dim of the source, or is empty if source and target
/// are the same tensor.
using IndexMap = std::vector<DimMap>;

/// Whether an exchange to a target of that shape would have more indices to
/// list one by one than the limit allows.
bool isTooScattered(const IndexMap &map, const Sizes &target);

/// Rounds a count of elements, and caps it so that sums of many counts do not
/// overflow.
int64_t toTraffic(double elements);

/// Gives each rank the elements of a source that its shard of a target needs.
///
/// The elements arrive in the source's order. So a dim whose step is negative
/// arrives reversed, and a dim with windows arrives as the one span that all of
/// the rank's windows cover. Positions that the source lacks are left as they
/// were.
struct Exchange {
  Layout source, target;
  IndexMap map;
  /// For a side that is not on the program's mesh, the mesh that it is on.
  std::optional<Mesh> sourceMesh, targetMesh;

  /// Return the elements that the rank at `at` of the program's mesh has, and
  /// the elements that it wants, both indexed by `i * scale`. They return
  /// nothing if that side's mesh lacks the rank.
  std::optional<TensorShard> held(const Mesh &mesh,
                                  const Coordinates &at) const;
  std::optional<TensorShard> wanted(const Mesh &mesh,
                                    const Coordinates &at) const;

  /// Returns the shape of `wanted`, on the program's mesh. Unlike the methods
  /// that list elements, it takes formulas.
  Sizes wantedShape(const Mesh &mesh, const Coordinates &at) const;
  Exchange resized(const Resize &resize) const;

  /// Returns how many elements the rank at `at` receives.
  int64_t missing(const Mesh &mesh, const Coordinates &at) const;
  /// Returns the sum of `missing` over the ranks and micro-batches, estimated
  /// from a sample if they are many. An exchange that is too scattered gets the
  /// largest possible traffic.
  int64_t traffic(const Mesh &mesh) const;
  /// Returns the most distinct wanted shards that contain one element.
  int64_t largestOverlap(const Mesh &mesh) const;

  auto operator<=>(const Exchange &) const = default;
};

/// One rank's part in an exchange: the elements that it keeps, and those that
/// it sends to and receives from each peer. Nothing arrives that the rank
/// already has, and nothing arrives twice.
struct ExchangePlan {
  struct Message {
    int64_t peer = 0;
    TensorShard shard;
  };

  ExchangePlan(const Mesh &mesh, const Exchange &exchange,
               const Coordinates &at);

  std::optional<TensorShard> source, target, kept;
  std::vector<Message> sends, receives;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_EXCHANGE_H

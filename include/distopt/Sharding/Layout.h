#ifndef DISTOPT_SHARDING_LAYOUT_H
#define DISTOPT_SHARDING_LAYOUT_H

#include "distopt/Sharding/Mesh.h"
#include "distopt/Support/DType.h"
#include "distopt/Support/Size.h"

#include <utility>

namespace distopt {

/// The half-open run of `size` indices from `offset`.
struct Interval {
  int64_t offset = 0;
  int64_t size = 0;

  int64_t end() const { return offset + size; }
  auto operator<=>(const Interval &) const = default;
};

/// One factor of a dim's size, and the axes that shard it.
struct Factor {
  Size size = 1;
  Axes axes;

  /// Returns the indices held at `at`. Each axis divides what the axes before
  /// it left into shards of the rounded-up size (5 over 4 is 2, 2, 1, 0),
  /// except that the time axis divides evenly (9 over 4 is 3, 2, 2, 2).
  Interval shardAt(const Mesh &mesh, const Coordinates &at) const;
  /// Returns how many indices that is. If the size is a formula, the result is
  /// one of the coordinates' symbols, and so holds for every rank.
  Size localSize(const Mesh &mesh, const Coordinates &at) const;
  /// Whether one axis gives each of its coordinates exactly one index.
  bool isExact() const { return axes.size() == 1 && axes[0].size == size; }

  auto operator<=>(const Factor &) const = default;
};

using Factors = std::vector<Factor>;

/// How one dim of a tensor is sharded over a mesh. `Layout.cpp` has examples.
///
/// The dim's index is seen as a mixed-radix number. A *digit* is free (it has
/// no axes), exact (it is one axis's coordinate), or uneven (its first axis
/// does not divide it). Only the digits that have axes are stored, each with
/// its position, so two layouts that give every rank the same indices compare
/// equal.
class DimLayout {
public:
  /// An unsharded dim.
  explicit DimLayout(Size size = 1) : dimSize(size) {}
  /// A dim that is the product of `factors`, major first.
  explicit DimLayout(const Factors &factors);

  /// The dim that is the product of `parts`, major first.
  static DimLayout join(const std::vector<DimLayout> &parts);
  /// The inverse of `join`. A sharding that straddles two parts is dropped.
  std::vector<DimLayout> split(const Sizes &sizes) const;

  Size size() const { return dimSize; }
  bool isUnsharded() const { return shardedDigits.empty(); }
  Axes axes() const;

  /// Returns every digit, free digits included, major first.
  Factors digits() const;
  /// Returns the same layout in the fewest factors, as it is printed.
  Factors factors() const;

  /// Returns this layout with each rank's shard sharded further by `axes`.
  DimLayout with(const Axes &axes) const;
  /// Drops `axes`. The other axes keep their digits, so a rank's shard only
  /// grows.
  DimLayout without(const Axes &axes) const;
  /// Keeps the digits that are sharded by any of `axes`.
  DimLayout only(const Axes &axes) const;
  /// Returns the layout with the sharded digits of both, if the two agree.
  std::optional<DimLayout> merge(const DimLayout &other) const;
  /// Returns both layouts' digits, split further so that their sizes agree, if
  /// that is possible.
  std::optional<std::pair<Factors, Factors>>
  align(const DimLayout &other) const;

  Size localSize(const Mesh &mesh, const Coordinates &at) const;
  /// Returns the global indices held at `at`, in the order of the local
  /// indices.
  std::vector<Interval> shardAt(const Mesh &mesh, const Coordinates &at) const;

  auto operator<=>(const DimLayout &) const = default;

private:
  struct ShardedDigit {
    /// The product of the sizes of the digits before this one.
    Size major = 1;
    Factor digit;

    Size end() const { return major * digit.size; }
    auto operator<=>(const ShardedDigit &) const = default;
  };

  void append(Size major, Factor factor);
  /// Returns the digits, with a break at each of the ascending `positions`.
  std::optional<Factors> digitsBrokenAt(const Sizes &positions) const;

  Size dimSize;
  std::vector<ShardedDigit> shardedDigits;
};

/// Where the elements of a tensor are: how its dims are sharded, and the axes
/// over which the ranks hold partial values that have yet to be reduced.
struct Layout {
  std::vector<DimLayout> dims;
  Axes partial;
  /// The reduction is `Sum` whenever `partial` is empty.
  Reduction reduction = Reduction::Sum;

  static Layout replicated(const Sizes &shape);

  Sizes shape() const;
  Sizes localShape(const Mesh &mesh, const Coordinates &at) const;
  /// Returns all zeros for a rank that the mesh lacks.
  Sizes localShapeOf(const Mesh &mesh, int64_t rank) const;
  /// Returns the axes that shard some dim.
  Axes shardingAxes() const;
  /// Returns the sharding axes and the partial axes.
  Axes usedAxes() const;

  /// Returns this layout with `axes`, sorted and joined, as its only partial
  /// axes.
  Layout withPartial(Axes axes, Reduction kind) const;
  Layout withPartial(Axes axes) const {
    return withPartial(std::move(axes), reduction);
  }
  /// Returns this layout, also sharded by those of `axes` that it does not use,
  /// as ZeRO needs. They go together to the dim that leaves the smallest
  /// shards. A tie goes to an even sharding, and then to the first dim, whose
  /// shards are contiguous. A dim that is sharded over time takes no further
  /// axis.
  Layout shardedFurtherBy(const Mesh &mesh, Axes axes) const;
  /// Returns this layout, neither sharded by `axes` nor partial over them.
  Layout without(const Axes &axes) const;
  /// Returns what this layout says of `axes`, and of the axes that share a
  /// digit with them.
  Layout only(const Axes &axes) const;
  Layout resized(const Resize &resize) const;

  auto operator<=>(const Layout &) const = default;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_LAYOUT_H

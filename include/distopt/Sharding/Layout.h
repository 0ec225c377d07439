#ifndef DISTOPT_SHARDING_LAYOUT_H
#define DISTOPT_SHARDING_LAYOUT_H

#include "distopt/Sharding/Mesh.h"
#include "distopt/Support/DType.h"
#include "distopt/Support/Shape.h"

#include <utility>

namespace distopt {

/// The half-open run of `size` indices from `offset`.
struct Interval {
  int64_t offset = 0;
  int64_t size = 0;

  int64_t end() const { return offset + size; }
  auto operator<=>(const Interval &) const = default;
};

/// One factor of a dim's size, and the axes that cut it.
struct Factor {
  int64_t size = 1;
  Axes axes;

  /// The indices held at `at`. Each axis cuts what the axes before it left
  /// into pieces of the rounded-up size (5 over 4 is 2, 2, 1, 0), except that
  /// the time axis cuts evenly (9 over 4 is 3, 2, 2, 2).
  Interval shardAt(const Mesh &mesh, const Coordinates &at) const;

  /// Whether one axis gives each of its coordinates exactly one index.
  bool isExact() const { return axes.size() == 1 && axes[0].size == size; }

  auto operator<=>(const Factor &) const = default;
};

using Factors = std::vector<Factor>;

/// How one dim of a tensor is cut over a mesh.
///
/// The dim's index is seen as a mixed-radix number. A *digit* is free, exact
/// (it is one axis's coordinate), or uneven (its first axis does not divide
/// it). Only the digits that have axes are stored, each with its position, so
/// two layouts that give every rank the same indices compare equal: `8{x}`
/// with two coordinates, and `4{x} x 2`, are both the digits `2{x} x 4`.
class DimLayout {
public:
  /// A dim that every rank holds whole.
  explicit DimLayout(int64_t size = 1) : dimSize(size) {}
  /// A dim that is the product of `factors`, major first.
  explicit DimLayout(const Factors &factors);

  /// The dim that is the product of `parts`, major first.
  static DimLayout join(const std::vector<DimLayout> &parts);
  /// The inverse of `join`. Cuts that straddle two parts are dropped.
  std::vector<DimLayout> split(const Shape &sizes) const;

  int64_t size() const { return dimSize; }
  bool isUnsharded() const { return cuts.empty(); }
  Axes axes() const;

  /// Every digit, the free ones too, major first.
  Factors digits() const;
  /// The same layout in the fewest factors, as it is printed.
  Factors factors() const;

  /// With what each rank has of it cut further by `axes`.
  DimLayout with(const Axes &axes) const;
  /// Drops `axes`. Other cuts keep their digits, so a rank's block only grows.
  DimLayout without(const Axes &axes) const;
  /// Keeps the digits that are cut by any of `axes`.
  DimLayout only(const Axes &axes) const;
  /// The layout with the cuts of both, if they agree with each other.
  std::optional<DimLayout> merge(const DimLayout &other) const;
  /// Both layouts' digits, split further so that their sizes agree, if that
  /// is possible.
  std::optional<std::pair<Factors, Factors>>
  align(const DimLayout &other) const;

  int64_t localSize(const Mesh &mesh, const Coordinates &at) const;
  /// The global indices held at `at`, in the order of the local ones.
  std::vector<Interval> shardAt(const Mesh &mesh, const Coordinates &at) const;

  auto operator<=>(const DimLayout &) const = default;

private:
  struct Cut {
    /// The product of the sizes of the digits before this one.
    int64_t major = 1;
    Factor digit;

    int64_t end() const { return major * digit.size; }
    auto operator<=>(const Cut &) const = default;
  };

  void append(int64_t major, Factor factor);
  /// The digits, with a break at each of the ascending `positions`.
  std::optional<Factors> digitsBrokenAt(const Shape &positions) const;

  int64_t dimSize;
  std::vector<Cut> cuts;
};

/// Where the elements of a tensor are: its dims' cuts, and the axes over which
/// the ranks hold pieces that have yet to be reduced.
struct Layout {
  std::vector<DimLayout> dims;
  Axes partial;
  /// `Sum` whenever `partial` is empty.
  Reduction reduction = Reduction::Sum;

  static Layout replicated(std::span<const int64_t> shape);

  Shape shape() const;
  Shape localShape(const Mesh &mesh, const Coordinates &at) const;
  /// All zeros, for a rank that the mesh lacks.
  Shape localShapeOf(const Mesh &mesh, int64_t rank) const;
  /// The axes that cut some dim.
  Axes shardingAxes() const;
  /// Those, and the partial axes.
  Axes usedAxes() const;

  /// This layout, partial over `axes` instead, which it sorts and joins.
  Layout withPartial(Axes axes, Reduction kind) const;
  Layout withPartial(Axes axes) const {
    return withPartial(std::move(axes), reduction);
  }
  /// This layout, also cut by `axis` if that is free: on the dim that leaves
  /// the smallest blocks; if there is a choice, evenly, and then on the first,
  /// whose blocks are contiguous. No cut goes within that of time.
  Layout spreadOver(const Mesh &mesh, const Axis &axis) const;
  /// This layout, neither cut by `axes` nor partial over them.
  Layout without(const Axes &axes) const;
  /// What this layout says of `axes`, and of those that their cuts depend on.
  Layout only(const Axes &axes) const;

  auto operator<=>(const Layout &) const = default;
};

} // namespace distopt

#endif // DISTOPT_SHARDING_LAYOUT_H

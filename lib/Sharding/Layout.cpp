// The algebra of layouts. A dim's index is a mixed-radix number, and sharding
// the dim ties some of its digits to mesh coordinates. That one idea covers
// fused projections, reshapes and several axes on a dim, and it gives equal
// shardings one spelling.
//
// On a mesh with x = 2, y = 2 and z = 4:
//
//   Written          Digits            The rank at x = 0, y = 1, z = 2 holds
//   8{x}             2{x}, 4           0 1 2 3
//   4{x} * 2         2{x}, 4           the same, so the layouts are equal
//   8{x, y}          2{x}, 2{y}, 2     2 3
//   2 * 4{y}         2, 2{y}, 2        2 3 6 7; this is 8{x, y} without x
//   3 * 4{x}         3, 2{x}, 2        0 1 4 5 8 9, as of a fused QKV
//   5{z}             5{z}, uneven      4
//
// A reshape regroups the digits. Splitting 32{z} into [2, 16] breaks the digit
// 4{z} in two, and gives 2{z:(1)2} and 16{z:(2)2}, on the major and minor parts
// of z. An uneven digit cannot break, so splitting 6{z} into [2, 3] drops the
// sharding.

#include "distopt/Sharding/Layout.h"

#include <algorithm>
#include <numeric>

namespace distopt {

Interval Factor::shardAt(const Mesh &mesh, const Coordinates &at) const {
  Interval held{0, size};
  for (const Axis &axis : axes) {
    int64_t position = mesh.coordinate(at, axis);
    auto start = [&](int64_t shard) {
      if (mesh.isTime(axis))
        return shard * (held.size / axis.size) +
               std::min(shard, held.size % axis.size);
      return std::min(shard * ceilDiv(held.size, axis.size), held.size);
    };
    held = {held.offset + start(position),
            start(position + 1) - start(position)};
  }
  return held;
}

Size Factor::localSize(const Mesh &mesh, const Coordinates &at) const {
  if (size.isStatic())
    return shardAt(mesh, at).size;
  Size held = size;
  for (const Axis &axis : axes) {
    int64_t minor = mesh.axes[axis.index].size / (axis.major * axis.size);
    Size position = Size::coordinate(axis.index) / minor;
    if (axis.major > 1)
      position = position % axis.size;
    held = (mesh.isTime(axis) ? shareOf : shardOf)(held, axis.size, position);
  }
  return held;
}

/// Whether `minor` is the part of the same axis that comes right after `major`.
static bool continues(const Axis &major, const Axis &minor) {
  return major.index == minor.index && major.major * major.size == minor.major;
}

DimLayout::DimLayout(const Factors &factors) : dimSize(1) {
  for (const Factor &factor : factors) {
    if (dimSize != 0 && factor.size != 0)
      append(dimSize, factor);
    dimSize *= factor.size;
  }
  if (dimSize == 0)
    shardedDigits.clear();
}

void DimLayout::append(Size major, Factor factor) {
  std::erase_if(factor.axes, [](const Axis &axis) { return axis.size == 1; });
  auto axis = factor.axes.begin();
  for (; axis != factor.axes.end() && factor.size % axis->size == 0; ++axis) {
    ShardedDigit *last =
        shardedDigits.empty() ? nullptr : &shardedDigits.back();
    if (last && last->end() == major && last->digit.isExact() &&
        continues(last->digit.axes[0], *axis))
      last->digit.size = last->digit.axes[0].size *= axis->size;
    else
      shardedDigits.push_back({major, {axis->size, {*axis}}});
    major *= axis->size;
    factor.size /= axis->size;
  }
  if (axis != factor.axes.end())
    shardedDigits.push_back(
        {major, {factor.size, Axes(axis, factor.axes.end())}});
}

DimLayout DimLayout::join(const std::vector<DimLayout> &parts) {
  Factors factors;
  for (const DimLayout &part : parts)
    std::ranges::copy(part.digits(), std::back_inserter(factors));
  return DimLayout(factors);
}

/// Takes the major `size` off a free or exact digit.
static Factor peel(Factor &digit, Size size) {
  Factor head{size, digit.axes};
  digit.size /= size;
  if (!digit.axes.empty()) {
    head.axes[0].size = size;
    digit.axes[0].major *= size.value();
    digit.axes[0].size = digit.size;
  }
  return head;
}

std::vector<DimLayout> DimLayout::split(const Sizes &sizes) const {
  if (sizes.size() == 1)
    return {*this};
  Factors rest = isUnsharded() ? Factors{} : digits();
  auto digit = rest.begin();
  std::vector<DimLayout> parts;
  for (Size left : sizes) {
    Factors taken;
    while (left != 1 && left != 0 && digit != rest.end()) {
      Size common = gcdOf(left, digit->size);
      if (common == digit->size) {
        taken.push_back(*digit++);
      } else if (common != 1 && (digit->axes.empty() || digit->isExact())) {
        taken.push_back(peel(*digit, common));
      } else {
        digit = rest.end();
        break;
      }
      left /= common;
    }
    taken.push_back({left, {}});
    parts.emplace_back(taken);
  }
  return parts;
}

Axes DimLayout::axes() const {
  Axes axes;
  for (const ShardedDigit &sharded : shardedDigits)
    axes.insert(axes.end(), sharded.digit.axes.begin(),
                sharded.digit.axes.end());
  return axes;
}

Factors DimLayout::digits() const {
  Factors digits;
  Size done = 1;
  for (const ShardedDigit &sharded : shardedDigits) {
    if (sharded.major != done)
      digits.push_back({sharded.major / done, {}});
    digits.push_back(sharded.digit);
    done = sharded.end();
  }
  if (dimSize != done || digits.empty())
    digits.push_back({dimSize / done, {}});
  return digits;
}

Factors DimLayout::factors() const {
  Factors factors;
  bool afterExact = false;
  for (const Factor &digit : digits()) {
    if (!afterExact)
      factors.emplace_back();
    factors.back().size *= digit.size;
    std::ranges::copy(digit.axes, std::back_inserter(factors.back().axes));
    afterExact = digit.isExact();
  }
  return factors;
}

DimLayout DimLayout::with(const Axes &axes) const {
  Factors all = factors();
  std::ranges::copy(axes, std::back_inserter(all.back().axes));
  return DimLayout(all);
}

DimLayout DimLayout::without(const Axes &axes) const {
  DimLayout result(dimSize);
  for (const auto &[major, digit] : shardedDigits) {
    if (!digit.isExact()) {
      // In an uneven digit, what an axis does depends on all of the axes before
      // it.
      auto end = std::ranges::find_if(
          digit.axes, [&](const Axis &axis) { return overlaps(axes, axis); });
      result.append(major, {digit.size, Axes(digit.axes.begin(), end)});
      continue;
    }
    for (const Axis &part : subtract(digit.axes, axes))
      if (!overlaps(axes, part))
        result.append(major * (part.major / digit.axes[0].major),
                      {part.size, {part}});
  }
  return result;
}

DimLayout DimLayout::only(const Axes &axes) const {
  DimLayout result = *this;
  std::erase_if(result.shardedDigits, [&](const ShardedDigit &sharded) {
    return !overlaps(sharded.digit.axes, axes);
  });
  return result;
}

std::optional<Factors> DimLayout::digitsBrokenAt(const Sizes &positions) const {
  Factors broken;
  Size done = 1;
  for (Factor digit : digits()) {
    for (Size position : positions) {
      if (divides(position, done) || divides(done * digit.size, position) ||
          position.magnitude() < done.magnitude() ||
          position.magnitude() > (done * digit.size).magnitude())
        continue;
      if (position % done != 0 || done * digit.size % position != 0 ||
          !(digit.axes.empty() || digit.isExact()))
        return std::nullopt;
      broken.push_back(peel(digit, position / done));
      done = position;
    }
    broken.push_back(digit);
    done *= digit.size;
  }
  return broken;
}

std::optional<std::pair<Factors, Factors>>
DimLayout::align(const DimLayout &other) const {
  Sizes positions;
  for (const DimLayout *layout : {this, &other})
    for (const ShardedDigit &sharded : layout->shardedDigits)
      positions.insert(positions.end(), {sharded.major, sharded.end()});
  std::ranges::sort(positions, {}, &Size::magnitude);
  std::optional<Factors> own = digitsBrokenAt(positions),
                         theirs = other.digitsBrokenAt(positions);
  if (!own || !theirs)
    return std::nullopt;

  // A digit of size 1 is sharded only when some shards are empty. Where one
  // side alone has such a digit, the other side gets a free digit to match.
  for (size_t i = 0; i < std::max(own->size(), theirs->size()); ++i) {
    auto isUnit = [&](const Factors &digits) {
      return i < digits.size() && digits[i].size == 1;
    };
    if (isUnit(*own) != isUnit(*theirs)) {
      Factors &lacking = isUnit(*own) ? *theirs : *own;
      lacking.insert(lacking.begin() + static_cast<ptrdiff_t>(i), Factor{});
    }
  }
  // Formulas such as `batch` and `length` are alike in magnitude, and yet
  // differ.
  if (!std::ranges::equal(*own, *theirs, {}, &Factor::size, &Factor::size))
    return std::nullopt;
  return std::pair(*own, *theirs);
}

std::optional<DimLayout> DimLayout::merge(const DimLayout &other) const {
  if (other.isUnsharded() || *this == other)
    return *this;
  if (isUnsharded())
    return other;
  auto aligned = align(other);
  if (!aligned)
    return std::nullopt;
  auto &[digits, others] = *aligned;
  Axes used;
  for (size_t i = 0; i < digits.size(); ++i) {
    Axes &longer = digits[i].axes, &shorter = others[i].axes;
    if (longer.size() < shorter.size())
      std::swap(longer, shorter);
    if (!std::equal(shorter.begin(), shorter.end(), longer.begin()) ||
        overlaps(used, longer))
      return std::nullopt;
    used.insert(used.end(), longer.begin(), longer.end());
  }
  return DimLayout(digits);
}

Size DimLayout::localSize(const Mesh &mesh, const Coordinates &at) const {
  Size size = dimSize;
  for (const ShardedDigit &sharded : shardedDigits)
    size = size / sharded.digit.size * sharded.digit.localSize(mesh, at);
  return size;
}

std::vector<Interval> DimLayout::shardAt(const Mesh &mesh,
                                         const Coordinates &at) const {
  if (localSize(mesh, at) == 0)
    return {};
  std::vector<Interval> runs{{0, 1}};
  for (const Factor &digit : digits()) {
    Interval held = digit.shardAt(mesh, at);
    std::vector<Interval> next;
    for (const Interval &run : runs) {
      if (held.size == digit.size)
        next.push_back({run.offset * digit.size, run.size * digit.size});
      else
        for (int64_t index = run.offset; index < run.end(); ++index)
          next.push_back({index * digit.size + held.offset, held.size});
    }
    runs = std::move(next);
  }
  return runs;
}

Layout Layout::replicated(const Sizes &shape) {
  Layout layout;
  for (Size size : shape)
    layout.dims.emplace_back(size);
  return layout;
}

Sizes Layout::shape() const {
  Sizes shape;
  for (const DimLayout &dim : dims)
    shape.push_back(dim.size());
  return shape;
}

Sizes Layout::localShape(const Mesh &mesh, const Coordinates &at) const {
  Sizes shape;
  for (const DimLayout &dim : dims)
    shape.push_back(dim.localSize(mesh, at));
  return shape;
}

Sizes Layout::localShapeOf(const Mesh &mesh, int64_t rank) const {
  if (!mesh.holds(rank))
    return Sizes(dims.size(), 0);
  Coordinates at = mesh.coordinatesOf(rank);
  return localShape(mesh, at).resized([&](Size size) {
    for (int axis = 0; !size.isStatic() && axis < std::ssize(at); ++axis)
      size = size.replaced(Size::coordinate(axis), at[axis]);
    return size;
  });
}

Axes Layout::shardingAxes() const {
  Axes axes;
  for (const DimLayout &dim : dims)
    std::ranges::copy(dim.axes(), std::back_inserter(axes));
  return axes;
}

Axes Layout::usedAxes() const {
  Axes axes = shardingAxes();
  axes.insert(axes.end(), partial.begin(), partial.end());
  return axes;
}

Layout Layout::withPartial(Axes axes, Reduction kind) const {
  Layout layout{dims, {}, Reduction::Sum};
  std::ranges::sort(axes);
  for (const Axis &axis : axes) {
    if (axis.size == 1)
      continue;
    if (!layout.partial.empty() && continues(layout.partial.back(), axis))
      layout.partial.back().size *= axis.size;
    else
      layout.partial.push_back(axis);
    layout.reduction = kind;
  }
  return layout;
}

Layout Layout::shardedFurtherBy(const Mesh &mesh, Axes axes) const {
  std::erase_if(axes,
                [&](const Axis &axis) { return overlaps(usedAxes(), axis); });
  auto costOf = [&](const Layout &each) {
    int64_t elements =
        product(each.localShape(mesh, Coordinates(mesh.axes.size()))).typical();
    return std::pair(elements, elements * sizeOf(each.shardingAxes()) !=
                                   product(shape()).typical());
  };
  Layout best = *this;
  for (size_t dim = 0; dim < dims.size() && !axes.empty(); ++dim) {
    Layout trial = *this;
    trial.dims[dim] = dims[dim].with(axes);
    if (!overlaps(dims[dim].axes(), mesh.timeAxes()) &&
        costOf(trial) < costOf(best))
      best = trial;
  }
  return best;
}

Layout Layout::resized(const Resize &resize) const {
  Layout layout = *this;
  for (DimLayout &dim : layout.dims) {
    Factors factors = dim.factors();
    for (Factor &factor : factors)
      factor.size = resize(factor.size);
    dim = DimLayout(factors);
  }
  return layout;
}

Layout Layout::without(const Axes &axes) const {
  Layout layout = withPartial(subtract(partial, axes));
  for (DimLayout &dim : layout.dims)
    dim = dim.without(axes);
  return layout;
}

Layout Layout::only(const Axes &axes) const {
  Layout layout = withPartial(subtract(partial, subtract(partial, axes)));
  for (DimLayout &dim : layout.dims)
    dim = dim.only(axes);
  return layout;
}

} // namespace distopt

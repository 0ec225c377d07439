// Intersects shards, and turns an intersection into few strided copies. Minor
// dims that need no indexing merge into one wide element, and evenly spaced
// runs of bytes merge into the rows of one copy.
//
// For example, packing columns 2 and 3 of a 4 x 4 matrix of f32 takes one copy:
// 4 rows of 8 bytes from offset 8, with a stride of 16 in the source and of 8
// in the target.

#include "distopt/Sharding/TensorShard.h"

#include <algorithm>
#include <cstring>

namespace distopt {
namespace {

/// Indices of one dim that are consecutive in the memory of two shards.
struct Run {
  int64_t from, to, size;
};

/// Turns ascending global indices into a shard's local indices.
class LocalIndexer {
public:
  explicit LocalIndexer(const std::vector<Interval> &held)
      : next(held.begin()) {}

  int64_t operator()(int64_t global) {
    for (; global >= next->end(); ++next)
      skipped += next->size;
    return skipped + global - next->offset;
  }

private:
  std::vector<Interval>::const_iterator next;
  int64_t skipped = 0;
};

std::vector<Run> localRuns(const std::vector<Interval> &wanted,
                           const std::vector<Interval> &from,
                           const std::vector<Interval> &to) {
  LocalIndexer inFrom(from), inTo(to);
  std::vector<Run> runs;
  for (const Interval &range : wanted) {
    Run run{inFrom(range.offset), inTo(range.offset), range.size};
    if (!runs.empty() && runs.back().from + runs.back().size == run.from &&
        runs.back().to + runs.back().size == run.to)
      runs.back().size += run.size;
    else
      runs.push_back(run);
  }
  return runs;
}

/// Adds one run of bytes, as a further row of the last copy if it fits there.
void addRun(std::vector<StridedCopy> &copies, const Run &run) {
  if (!copies.empty() && copies.back().bytes == run.size) {
    StridedCopy &last = copies.back();
    if (last.rows == 1) {
      last.fromStride = run.from - last.fromOffset;
      last.toStride = run.to - last.toOffset;
    }
    if (run.from == last.fromOffset + last.rows * last.fromStride &&
        run.to == last.toOffset + last.rows * last.toStride) {
      ++last.rows;
      return;
    }
  }
  copies.push_back({run.from, run.to, run.size, 1, run.size, run.size});
}

} // namespace

void StridedCopy::run(std::byte *to, const std::byte *from) const {
  for (int64_t row = 0; row < rows; ++row)
    std::memcpy(to + toOffset + row * toStride,
                from + fromOffset + row * fromStride, bytes);
}

TensorShard TensorShard::all(const Shape &shape) {
  TensorShard shard;
  for (int64_t size : shape)
    shard.dims.push_back({{0, size}});
  return shard;
}

TensorShard TensorShard::of(const Layout &layout, const Mesh &mesh,
                            const Coordinates &at) {
  TensorShard shard;
  for (const DimLayout &dim : layout.dims)
    shard.dims.push_back(dim.shardAt(mesh, at));
  return shard;
}

Shape TensorShard::shape() const {
  Shape shape(dims.size(), 0);
  for (size_t dim = 0; dim < dims.size(); ++dim)
    for (const Interval &run : dims[dim])
      shape[dim] += run.size;
  return shape;
}

TensorShard TensorShard::intersect(const TensorShard &other) const {
  TensorShard common;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    std::vector<Interval> &runs = common.dims.emplace_back();
    auto left = dims[dim].begin(), right = other.dims[dim].begin();
    while (left != dims[dim].end() && right != other.dims[dim].end()) {
      int64_t begin = std::max(left->offset, right->offset);
      int64_t end = std::min(left->end(), right->end());
      if (begin < end)
        runs.push_back({begin, end - begin});
      ++(left->end() == end ? left : right);
    }
  }
  return common;
}

std::vector<StridedCopy> TensorShard::copies(const TensorShard &from,
                                             const TensorShard &to,
                                             int64_t elementBytes) const {
  if (numElements() == 0)
    return {};
  // The minor dims that all three shards hold in full act as one wide element.
  Shape sizes = shape(), fromSizes = from.shape(), toSizes = to.shape();
  size_t rank = sizes.size();
  while (rank > 0 && sizes[rank - 1] == fromSizes[rank - 1] &&
         sizes[rank - 1] == toSizes[rank - 1])
    elementBytes *= sizes[--rank];
  if (rank == 0)
    return {StridedCopy::contiguous(elementBytes)};

  std::vector<std::vector<Run>> runs;
  runs.reserve(rank);
  for (size_t dim = 0; dim < rank; ++dim)
    runs.push_back(localRuns(dims[dim], from.dims[dim], to.dims[dim]));

  std::vector<StridedCopy> copies;
  auto visit = [&](auto &self, size_t dim, int64_t fromIndex,
                   int64_t toIndex) -> void {
    for (const Run &run : runs[dim]) {
      int64_t fromStart = fromIndex * fromSizes[dim] + run.from;
      int64_t toStart = toIndex * toSizes[dim] + run.to;
      if (dim + 1 == rank)
        addRun(copies, {fromStart * elementBytes, toStart * elementBytes,
                        run.size * elementBytes});
      else
        for (int64_t i = 0; i < run.size; ++i)
          self(self, dim + 1, fromStart + i, toStart + i);
    }
  };
  visit(visit, 0, 0, 0);
  return copies;
}

} // namespace distopt

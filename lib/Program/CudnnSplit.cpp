#include "CudnnSplit.h"

#include "distopt/Program/Instructions.h"

#include <algorithm>

namespace distopt {

HeadTensor HeadTensor::dense(DType type, Dims sizes, int64_t multiple) {
  int64_t line = roundUp(sizes[3], multiple), matrix = sizes[2] * line;
  return {type, sizes, {sizes[1] * matrix, matrix, line, 1}};
}

HeadTensor HeadTensor::transposed() const {
  return {type,
          {sizes[0], sizes[1], sizes[3], sizes[2]},
          {strides[0], strides[1], strides[3], strides[2]}};
}

int64_t HeadTensor::spanBytes() const {
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    last += (sizes[dim] - 1) * strides[dim];
  return (last + 1) * byteWidth(type);
}

PlacedTensor PlacedTensor::slice(size_t dim, Interval part) const {
  PlacedTensor result = *this;
  result.tensor.sizes[dim] = part.size;
  result.offset += part.offset * tensor.strides[dim] * byteWidth(tensor.type);
  return result;
}

namespace {

using Piece = CudnnSplit::Piece;
using Extents = CudnnSplit::Extents;

/// The bounds on what a piece may store for its scores. They are 4 and 8 heads
/// of 8,192 tokens, which are two to four blocks for each multiprocessor of an
/// H100.
constexpr int64_t kLeastScoreBytes = int64_t{1} << 29,
                  kMostScoreBytes = int64_t{1} << 30;
/// cuDNN gives the batch a dim of its grid, which CUDA limits to this size.
constexpr int64_t kMostRows = 65535;
/// cuDNN's workspace has counters too, whatever the sizes.
constexpr int64_t kCounterBytes = 4096;

/// Returns the piece without the queries and keys that its band leaves alone.
Piece trimmed(Piece piece) {
  Band band = piece.band;
  Interval keys = band.keysOf({0, piece.queries.size}, piece.keys.size),
           queries = Band{-band.most, -band.least}.keysOf({0, piece.keys.size},
                                                          piece.queries.size);
  piece.queries = {piece.queries.offset + queries.offset, queries.size};
  piece.keys = {piece.keys.offset + keys.offset, keys.size};
  piece.band = band.shifted(queries.offset - keys.offset)
                   .within(queries.size, keys.size);
  return piece;
}

std::vector<Interval> chunksOf(Interval all, int64_t size) {
  std::vector<Interval> chunks;
  for (int64_t first = all.offset; first < all.end(); first += size)
    chunks.push_back({first, std::min(size, all.end() - first)});
  return chunks;
}

Piece wholeOf(const AttentionRoutine &attention) {
  return {{0, attention.batch},
          {0, attention.keyHeads},
          {0, attention.queries},
          {0, attention.keys},
          attention.band};
}

Extents sizesOf(const Piece &piece) {
  return {piece.rows.size, piece.keyHeads.size, piece.queries.size,
          piece.keys.size};
}

HeadTensor::Dims scoresOf(const AttentionRoutine &attention, Extents sizes) {
  return {sizes.rows, sizes.keyHeads * (attention.heads / attention.keyHeads),
          sizes.queries, sizes.keys};
}

bool hasBiases(const AttentionRoutine &attention) {
  return attention.has(AttentionRoutine::Bias) ||
         attention.has(AttentionRoutine::Mask);
}

/// The tensor has a size of 1 where neither the bias nor the mask varies.
HeadTensor biasesOf(const AttentionRoutine &attention, Extents sizes) {
  HeadTensor::Dims dims = scoresOf(attention, sizes);
  for (size_t dim = 0; dim < 3; ++dim)
    if (std::ranges::none_of(
            std::array{AttentionRoutine::Bias, AttentionRoutine::Mask},
            [&](auto operand) {
              return attention.has(operand) &&
                     attention.view(operand).strides[dim] != 0;
            }))
      dims[dim] = 1;
  return HeadTensor::dense(DType::F32, dims, /*multiple=*/8);
}

int64_t scoreGradientBytes(const AttentionRoutine &attention, Extents sizes) {
  auto [rows, heads, queries, keys] = scoresOf(attention, sizes);
  return product(Shape{attention.isBackward ? 2 : 0, rows, heads,
                       roundUp(queries, CudnnSplit::kTile),
                       roundUp(keys, CudnnSplit::kTile)});
}

int64_t scoreBytes(const AttentionRoutine &attention, Extents sizes) {
  return addSizes(scoreGradientBytes(attention, sizes),
                  hasBiases(attention) ? biasesOf(attention, sizes).spanBytes()
                                       : 0);
}

/// Besides the scores' gradients, cuDNN keeps the keys' and values' for each
/// head of a group, which it then sums.
int64_t libraryBytes(const AttentionRoutine &attention, Extents sizes) {
  auto [rows, heads, queries, keys] = scoresOf(attention, sizes);
  bool sumsHeads = attention.isBackward && heads > sizes.keyHeads;
  return kCounterBytes + scoreGradientBytes(attention, sizes) +
         product(Shape{sumsHeads ? 2 : 0, rows, heads, keys,
                       attention.width + attention.valueWidth});
}

/// Halves the first dim for which that saves memory. The forward pass keeps a
/// query's keys together, so it has no softmaxes to merge.
std::optional<Extents> halved(const AttentionRoutine &attention,
                              Extents sizes) {
  auto half = [](int64_t size, int64_t multiple) {
    return std::min(size, roundUp(ceilDiv(size, 2), multiple));
  };
  std::array all{sizes, sizes, sizes};
  all[0].rows = half(sizes.rows, 1);
  all[1].keyHeads = half(sizes.keyHeads, 1);
  int64_t &side = attention.isBackward && sizes.keys > sizes.queries
                      ? all[2].keys
                      : all[2].queries;
  side = half(side, CudnnSplit::kTile);
  for (const Extents &smaller : all)
    if (scoreBytes(attention, smaller) < scoreBytes(attention, sizes))
      return smaller;
  return std::nullopt;
}

} // namespace

CudnnSplit::CudnnSplit(AttentionRoutine given, Extents most)
    : attention(std::move(given)), most(most), visible(trimmed(whole())) {
  for (Interval rows : chunksOf(visible.rows, most.rows))
    for (Interval keyHeads : chunksOf(visible.keyHeads, most.keyHeads))
      for (Interval queries : chunksOf(visible.queries, most.queries))
        for (Interval keys : chunksOf(visible.keys, most.keys))
          if (Piece piece = trimmed(
                  {rows, keyHeads, queries, keys,
                   attention.band.shifted(queries.offset - keys.offset)});
              piece.keys.size > 0)
            pieces.push_back(piece);

  for (size_t index = 0; index <= Library; ++index) {
    int64_t bytes = 0;
    if (auto scratch = static_cast<Scratch>(index); uses(scratch))
      for (const Piece &piece : pieces)
        bytes = std::max(bytes, of(scratch, piece).tensor.spanBytes());
    offsets[index + 1] = offsets[index] + roundUp(bytes, kBufferAlignment);
  }
}

CudnnSplit CudnnSplit::within(const AttentionRoutine &attention,
                              int64_t workspaceBytes) {
  Extents most = sizesOf(trimmed(wholeOf(attention)));
  most.rows = std::min(most.rows, kMostRows);
  // The workspace shrinks with a rank's shard of the queries, as its other
  // temporaries do.
  int64_t budget =
      std::clamp(16 * attention.view(AttentionRoutine::Query).bytes(),
                 kLeastScoreBytes, kMostScoreBytes);
  for (;;) {
    std::optional<Extents> smaller = halved(attention, most);
    if (!smaller || scoreBytes(attention, most) <= budget)
      if (CudnnSplit split(attention, most);
          !smaller || split.workspaceBytes() <= workspaceBytes)
        return split;
    most = *smaller;
  }
}

bool CudnnSplit::sumsTiles() const {
  return attention.isBackward &&
         (most.queries < visible.queries.size || most.keys < visible.keys.size);
}

bool CudnnSplit::uses(Scratch scratch) const {
  using enum AttentionRoutine::Operand;
  switch (scratch) {
  case Stats:
  case Library:
    return true;
  case Deltas:
    return attention.isBackward;
  case Shifts:
    return attention.has(Bias) && attention.has(Shift);
  case Biases:
    return hasBiases(attention);
  case QueryLabels:
    return attention.has(QueryDocuments);
  case KeyLabels:
    return attention.has(KeyDocuments) || attention.has(ValidKeys);
  default:
    return sumsTiles();
  }
}

Piece CudnnSplit::whole() const { return wholeOf(attention); }

PlacedTensor CudnnSplit::of(AttentionRoutine::Operand operand,
                            const Piece &piece) const {
  const Routine::View &view = attention.view(operand);
  int64_t group = attention.heads / attention.keyHeads;
  Interval heads{piece.keyHeads.offset * group, piece.keyHeads.size * group},
      width{0, view.sizes.back()};
  PlacedTensor placed{{view.type, {1, 1, 1, 1}}, attention.numberOf(operand)};
  // Makes a part of the view's dim `from` the tensor's dim `to`.
  auto take = [&](size_t to, size_t from, Interval part) {
    placed.tensor.strides[to] = view.strides[from];
    placed = placed.slice(to, part);
  };
  take(0, 0, piece.rows);
  using enum AttentionRoutine::Operand;
  switch (operand) {
  case Query:
  case Output:
  case OutputGradient:
  case QueryGradient:
    take(1, 2, heads);
    take(2, 1, piece.queries);
    take(3, 3, width);
    break;
  case Key:
  case Value:
  case KeyGradient:
  case ValueGradient:
    take(1, 2, piece.keyHeads);
    take(2, 1, piece.keys);
    take(3, 3, width);
    break;
  case LogSumExp:
  case Shift:
    take(1, 1, heads);
    take(3, 2, piece.queries);
    break;
  case QueryDocuments:
    take(3, 1, piece.queries);
    break;
  case KeyDocuments:
  case ValidKeys:
    take(3, 1, piece.keys);
    break;
  case Mask:
  case Bias:
    take(1, 1, heads);
    take(2, 2, piece.queries);
    take(3, 3, piece.keys);
    break;
  }
  return placed;
}

PlacedTensor CudnnSplit::of(Scratch scratch, const Piece &piece) const {
  Extents own = sizesOf(piece);
  auto [rows, heads, queries, keys] = scoresOf(attention, own);
  auto dense = [&](DType type, HeadTensor::Dims sizes, int64_t multiple = 1) {
    return PlacedTensor{HeadTensor::dense(type, sizes, multiple),
                        attention.routine.views.size(), offsets[scratch]};
  };
  int64_t width = attention.width, valueWidth = attention.valueWidth;
  switch (scratch) {
  case Stats:
  case Deltas:
  case Shifts:
    return dense(DType::F32, {rows, heads, 1, queries});
  case Biases:
    return dense(DType::F32, biasesOf(attention, own).sizes, /*multiple=*/8);
  case QueryLabels:
    return dense(DType::I32, {rows, 1, 1, queries});
  case KeyLabels:
    return dense(DType::I32, {rows, 1, 1, keys}, /*multiple=*/8);
  case QueryPart:
    return dense(attention.type(), {rows, heads, queries, width});
  case KeyPart:
    return dense(attention.type(), {rows, own.keyHeads, keys, width});
  case ValuePart:
    return dense(attention.type(), {rows, own.keyHeads, keys, valueWidth});
  case QuerySum:
    return dense(DType::F32, {rows, heads, attention.queries, width});
  case KeySum:
    return dense(DType::F32, {rows, own.keyHeads, attention.keys, width});
  case ValueSum:
    return dense(DType::F32, {rows, own.keyHeads, attention.keys, valueWidth});
  case Library:
    break;
  }
  return dense(DType::I8, {1, 1, 1, libraryBytes(attention, own)});
}

} // namespace distopt

// Leaves the tokens whose gradients are zero out of the backward pass's GEMMs.
//
// Padding reaches no loss, so in every layer its rows of the gradient `dY` are
// exactly zero, and in a padded batch they may be half of all rows. They are
// rows of A in `dX = dY * W`, and terms of the sum in `dW = dY' * X`. A tile
// looks for such lines on each call, copies the others into dense blocks, and
// multiplies those. It first tries the first elements of a few lines, so the
// search costs a dense GEMM next to nothing.
//
// Zero times an infinity or a NaN is still NaN. For that, one of the zero rows
// is multiplied, and gives all of them their result, and a term is left out
// only if its other factor is finite.

#include "GemmTile.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace distopt {
namespace {

/// The least side of a GEMM that is searched, and the most of a block.
constexpr int64_t kLeastSearchedSide = 64, kBlockSide = 704;
/// Copying an element takes about as long as this many multiply-adds.
constexpr int64_t kCopyCost = 24;

using Indices = std::span<const int64_t>;

/// A matrix as its contiguous rows or columns.
struct StridedLines {
  const float *first;
  int64_t pitch, length;

  std::span<const float> operator[](int64_t index) const {
    return {first + index * pitch, static_cast<size_t>(length)};
  }

  /// Copies `part` of each of the chosen lines into a dense block.
  void gather(Indices chosen, Interval part, float *block) const {
    for (int64_t index : chosen)
      block = std::copy_n(&(*this)[index][part.offset], part.size, block);
  }
};

/// Returns the bits of the largest absolute value. NaN has the largest bits.
int32_t magnitudeOf(std::span<const float> line) {
  int32_t most = 0;
  for (float element : line)
    most = std::max(most, std::bit_cast<int32_t>(element) & INT32_MAX);
  return most;
}

bool isZero(std::span<const float> line) {
  return magnitudeOf(line.first(16)) == 0 && magnitudeOf(line) == 0;
}

bool isFinite(std::span<const float> line) {
  return magnitudeOf(line) <
         std::bit_cast<int32_t>(std::numeric_limits<float>::infinity());
}

/// Whether any of a few evenly spread lines is zero. The odd step avoids the
/// period of a batch's rows.
bool hasZeros(StridedLines lines, int64_t count) {
  constexpr int64_t kSamples = 16;
  for (int64_t line = 0; line < count; line += count / kSamples | 1)
    if (isZero(lines[line]))
      return true;
  return false;
}

/// Whether copying and multiplying `kept` of the lines clearly beats
/// multiplying them all. `p` and `q` are the GEMM's other two sides.
bool gainsBySkipping(Indices kept, int64_t lines, int64_t p, int64_t q) {
  p = std::min(p, kBlockSide);
  q = std::min(q, kBlockSide);
  return 10 * std::ssize(kept) * (p * q + kCopyCost * (p + q)) <
         9 * lines * p * q;
}

/// Splits `size` into nearly equal blocks.
std::vector<Interval> blocksOf(int64_t size) {
  int64_t length = blockLength(size, kBlockSide, 16);
  std::vector<Interval> blocks;
  for (int64_t offset = 0; offset < size; offset += length)
    blocks.push_back({offset, std::min(length, size - offset)});
  return blocks;
}

/// The scratch holds two blocks, and then what multiplying them needs.
class BlockScratch {
public:
  explicit BlockScratch(std::byte *scratch)
      : first(reinterpret_cast<float *>(scratch)), second(first + kElements),
        rest(scratch + kBytes) {}

  static size_t bytes() {
    GemmShape largest{.m = kBlockSide,
                      .n = kBlockSide,
                      .k = kBlockSide,
                      .a = {1, kBlockSide}};
    static const size_t ofTile = makeTile(largest)->scratchBytes();
    return kBytes + ofTile;
  }

  bool multiply(const GemmShape &shape, const float *a, const float *b,
                float *c) const {
    return makeTile(shape)->run(0,
                                {reinterpret_cast<const std::byte *>(a),
                                 reinterpret_cast<const std::byte *>(b),
                                 reinterpret_cast<std::byte *>(c)},
                                rest);
  }

  float *first, *second;

private:
  static constexpr int64_t kElements = kBlockSide * kBlockSide,
                           kBytes = 2 * kElements * sizeof(float);

  static std::unique_ptr<GemmTile> makeTile(const GemmShape &shape) {
    return makeDenseFloatTile(shape, {.isOnce = true});
  }

  std::byte *rest;
};

class ZeroSkippingTile final : public GemmTile {
public:
  ZeroSkippingTile(GemmShape shape, std::unique_ptr<GemmTile> dense)
      : shape(std::move(shape)), dense(std::move(dense)) {}

  size_t scratchBytes() const override {
    return std::max(dense->scratchBytes(), BlockScratch::bytes());
  }

  bool run(int core, const GemmOperands &operands,
           std::byte *scratch) override {
    const auto *a = reinterpret_cast<const float *>(operands.a),
               *b = reinterpret_cast<const float *>(operands.b);
    auto *c = reinterpret_cast<float *>(operands.c);
    std::vector<int64_t> kept, zeros;
    if (shape.a.columnStride == 1) {
      StridedLines rows{a, shape.a.rowStride, shape.k};
      if (!hasZeros(rows, shape.m))
        return dense->run(core, operands, scratch);
      for (int64_t row = 0; row < shape.m; ++row)
        (isZero(rows[row]) ? zeros : kept).push_back(row);
      if (gainsBySkipping(kept, shape.m, shape.n, shape.k))
        return multiplyRows(rows, b, c, kept, zeros, BlockScratch(scratch));
    } else {
      StridedLines left{a, shape.a.columnStride, shape.m},
          right{b, shape.b.rowStride, shape.n};
      if (!hasZeros(left, shape.k) && !hasZeros(right, shape.k))
        return dense->run(core, operands, scratch);
      // The first term is always kept, so that all of C is written.
      for (int64_t term = 0; term < shape.k; ++term)
        if (term == 0 || !addsNothing(left[term], right[term]))
          kept.push_back(term);
      if (gainsBySkipping(kept, shape.k, shape.m, shape.n))
        return sumTerms(left, right, c, kept, BlockScratch(scratch));
    }
    return dense->run(core, operands, scratch);
  }

private:
  static bool addsNothing(std::span<const float> left,
                          std::span<const float> right) {
    return isZero(left) ? isFinite(right) : isZero(right) && isFinite(left);
  }

  bool multiplyRows(StridedLines a, const float *b, float *c,
                    std::vector<int64_t> &kept, Indices zeros,
                    BlockScratch scratch) const {
    kept.push_back(zeros.front());
    bool succeeded = true;
    for (Interval some : blocksOf(std::ssize(kept)))
      for (Interval columns : blocksOf(shape.n)) {
        Indices rows = Indices(kept).subspan(some.offset, some.size);
        for (Interval depth : blocksOf(shape.k)) {
          a.gather(rows, depth, scratch.first);
          succeeded &=
              scratch.multiply({.m = some.size,
                                .n = columns.size,
                                .k = depth.size,
                                .a = {depth.size},
                                .b = shape.b,
                                .c = {columns.size},
                                .accumulate = depth.offset > 0},
                               scratch.first,
                               b + depth.offset * shape.b.rowStride +
                                   columns.offset * shape.b.columnStride,
                               scratch.second);
        }
        const float *result = scratch.second;
        for (const int64_t &row : rows) {
          for (int64_t each : row == zeros.front() ? zeros : Indices(&row, 1))
            write({result, static_cast<size_t>(columns.size)},
                  c + each * shape.c.rowStride + columns.offset);
          result += columns.size;
        }
      }
    return succeeded;
  }

  void write(std::span<const float> result, float *to) const {
    if (shape.accumulate)
      std::transform(result.begin(), result.end(), to, to, std::plus());
    else
      std::ranges::copy(result, to);
  }

  bool sumTerms(StridedLines a, StridedLines b, float *c, Indices kept,
                BlockScratch scratch) const {
    bool succeeded = true;
    for (Interval some : blocksOf(std::ssize(kept)))
      for (Interval columns : blocksOf(shape.n)) {
        Indices terms = kept.subspan(some.offset, some.size);
        b.gather(terms, columns, scratch.second);
        for (Interval rows : blocksOf(shape.m)) {
          a.gather(terms, rows, scratch.first);
          succeeded &= scratch.multiply(
              {.m = rows.size,
               .n = columns.size,
               .k = some.size,
               .a = {1, rows.size},
               .b = {columns.size},
               .c = shape.c,
               .accumulate = shape.accumulate || some.offset > 0},
              scratch.first, scratch.second,
              c + rows.offset * shape.c.rowStride + columns.offset);
        }
      }
    return succeeded;
  }

  GemmShape shape;
  std::unique_ptr<GemmTile> dense;
};

} // namespace

std::unique_ptr<GemmTile> skippingZeros(const GemmShape &shape,
                                        std::unique_ptr<GemmTile> dense) {
  const GemmShape::Matrix &a = shape.a, &b = shape.b;
  // Rows of A meet a B that BLAS can take, and columns of A meet rows of B.
  bool hasLines = b.columnStride == 1
                      ? b.rowStride >= shape.n
                      : a.columnStride == 1 && b.columnStride >= shape.k;
  if (!hasLines || shape.hasBias || shape.activation != Activation::None ||
      std::min({shape.m, shape.n, shape.k}) < kLeastSearchedSide)
    return dense;
  return std::make_unique<ZeroSkippingTile>(shape, std::move(dense));
}

} // namespace distopt

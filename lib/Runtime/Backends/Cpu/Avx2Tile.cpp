// Goto's GEMM in f32, with blocks that suit the caches of AMD's AVX2 cores.
//
// A block of B, of at most 768 x 96, is packed into panels of 16 columns and
// stays in L2. Six rows of A at a time stay in L1, and meet each panel in a
// microkernel whose 6 x 16 sums fill the registers. A row-major A is read
// where it lies, and only a column-major one is packed. Either way, the next
// six rows are prefetched while the microkernel runs.
//
// Nothing is padded. If the rows or columns do not fill the last panel, that
// panel starts earlier and writes only what is new: 20 rows are the panels at
// 0, 6, 12 and 14, of which the last writes rows 18 and 19.

#include "GemmTile.h"

#ifdef __x86_64__

#include <algorithm>
#include <array>
#include <cstring>
#include <immintrin.h>

namespace distopt {
namespace {

/// The microkernel's rows and columns. Its columns are one cache line.
constexpr int64_t kRows = 6, kColumns = 16;
constexpr int64_t kMostDepth = 768, kBlockColumns = 96, kMostRows = 2048;

/// Rows that lie a multiple of this many floats apart share a few sets of L2.
constexpr int64_t kCollidingStride = 4096;

/// oneDNN is faster on smaller GEMMs.
constexpr int64_t kLeastSide = 64, kLeastDepth = 12, kLeastFlops = 1 << 22;

/// One call of the microkernel.
struct Panels {
  const float *a;
  /// The distance between the rows of a row-major `a`.
  int64_t aStride;
  const float *b;
  int64_t depth;
  float *c;
  int64_t cStride;
  /// The first row and column that no earlier call has written.
  int64_t firstRow, firstColumn;
  bool accumulate;
  /// A line of `depth` floats that the call prefetches for later calls.
  const float *ahead;
};

/// A row of the microkernel's sums.
struct Sums {
  __m256 left, right;
};

/// Adds the products of one column of A's panel and one row of B's.
template <bool IsPacked>
[[gnu::target("avx2,fma"), gnu::always_inline]] inline void
addProducts(std::array<Sums, kRows> &sums, const Panels &p, int64_t at) {
  __m256 left = _mm256_load_ps(p.b + at * kColumns),
         right = _mm256_load_ps(p.b + at * kColumns + 8);
#pragma GCC unroll 6
  for (int64_t i = 0; i < kRows; ++i) {
    __m256 factor =
        _mm256_set1_ps(p.a[IsPacked ? at * kRows + i : i * p.aStride + at]);
    sums[i] = {_mm256_fmadd_ps(factor, left, sums[i].left),
               _mm256_fmadd_ps(factor, right, sums[i].right)};
  }
}

/// Writes a vector of sums, except for its first `skipped` lanes.
[[gnu::target("avx2,fma"), gnu::always_inline]] inline void
write(float *to, __m256 sums, int64_t skipped, bool accumulate) {
  if (accumulate)
    sums += _mm256_loadu_ps(to);
  if (skipped <= 0)
    return _mm256_storeu_ps(to, sums);
  __m256i isNew =
      _mm256_cmpgt_epi32(_mm256_setr_epi32(1, 2, 3, 4, 5, 6, 7, 8),
                         _mm256_set1_epi32(static_cast<int>(skipped)));
  _mm256_maskstore_ps(to, isNew, sums);
}

template <bool IsPacked>
[[gnu::target("avx2,fma"), gnu::always_inline]] inline void
multiply(const Panels &p) {
  for (int64_t i = 0; i < kRows; ++i) {
    __builtin_prefetch(p.c + i * p.cStride);
    __builtin_prefetch(p.c + i * p.cStride + kColumns - 1);
  }
  std::array<Sums, kRows> sums{};
  int64_t at = 0;
  // Unrolled eight times, Clang 22 compiles this loop to half the speed.
#pragma GCC unroll 1
  for (; at + 4 <= p.depth; at += 4) {
    __builtin_prefetch(p.ahead + at, /*rw=*/0, /*locality=*/2);
#pragma GCC unroll 4
    for (int64_t more = 0; more < 4; ++more)
      addProducts<IsPacked>(sums, p, at + more);
  }
  for (; at < p.depth; ++at)
    addProducts<IsPacked>(sums, p, at);
#pragma GCC unroll 6
  for (int64_t i = 0; i < kRows; ++i)
    if (float *to = p.c + i * p.cStride; i >= p.firstRow) {
      write(to, sums[i].left, p.firstColumn, p.accumulate);
      write(to + 8, sums[i].right, p.firstColumn - 8, p.accumulate);
    }
}

/// Copies `depth` rows of a matrix into dense panels of `Width` columns. The
/// matrix has `size` columns, and those of `some` are copied.
template <int64_t Width>
[[gnu::target("avx2,fma")]] void pack(float *to, const float *from,
                                      int64_t stride, int64_t depth,
                                      Interval some, int64_t size) {
  // Taking four rows at a time keeps both the reads and the writes in short
  // runs. Narrow panels come from long rows, so the next four are far enough
  // ahead to prefetch.
  constexpr int64_t kTogether = 4, kAhead = Width == kRows ? 4 : 8;
  for (int64_t first = 0; first < depth; first += kTogether)
    for (int64_t panel = 0; panel < some.size; panel += Width)
      for (int64_t row = first; row < std::min(first + kTogether, depth);
           ++row) {
        const float *run =
            from + row * stride + std::min(some.offset + panel, size - Width);
        __builtin_prefetch(run + kAhead * stride);
        std::memcpy(to + panel * depth + row * Width, run,
                    Width * sizeof(float));
      }
}

/// Copies eight lines of four floats into four rows of a panel of B.
[[gnu::target("avx2,fma")]] void transpose(float *to, const float *from,
                                           int64_t stride) {
  const float *later = from + 4 * stride;
  __m256 line0 = _mm256_loadu2_m128(later, from),
         line1 = _mm256_loadu2_m128(later + stride, from + stride),
         line2 = _mm256_loadu2_m128(later + 2 * stride, from + 2 * stride),
         line3 = _mm256_loadu2_m128(later + 3 * stride, from + 3 * stride);
  __m256 low01 = _mm256_unpacklo_ps(line0, line1),
         high01 = _mm256_unpackhi_ps(line0, line1),
         low23 = _mm256_unpacklo_ps(line2, line3),
         high23 = _mm256_unpackhi_ps(line2, line3);
  _mm256_storeu_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
  _mm256_storeu_ps(to + kColumns, _mm256_shuffle_ps(low01, low23, 0xee));
  _mm256_storeu_ps(to + 2 * kColumns, _mm256_shuffle_ps(high01, high23, 0x44));
  _mm256_storeu_ps(to + 3 * kColumns, _mm256_shuffle_ps(high01, high23, 0xee));
}

/// Does what `pack` does, for a column-major B.
[[gnu::target("avx2,fma")]] void packTransposed(float *to, const float *from,
                                                int64_t stride, int64_t depth,
                                                Interval some, int64_t size) {
  for (int64_t panel = 0; panel < some.size;
       panel += kColumns, to += depth * kColumns)
    for (int64_t half : {0, 8}) {
      const float *lines =
          from +
          (std::min(some.offset + panel, size - kColumns) + half) * stride;
      int64_t row = 0;
      for (; row + 4 <= depth; row += 4)
        transpose(to + row * kColumns + half, lines + row, stride);
      for (; row < depth; ++row)
        for (int64_t i = 0; i < 8; ++i)
          to[row * kColumns + half + i] = lines[i * stride + row];
    }
}

/// Walks through the next block of B, so that packing will find it in the
/// cache. With few rows, as an expert has, the wait for B would otherwise be a
/// large part of the GEMM.
struct NextBlock {
  const float *run = nullptr;
  /// The block has so many contiguous runs of `length` floats.
  int64_t runs = 0, length = 0, stride = 0;
  int64_t at = 0;

  void prefetch(int64_t cacheLines) {
    for (; cacheLines > 0 && runs > 0; --cacheLines) {
      __builtin_prefetch(run + at, /*rw=*/0, /*locality=*/2);
      if (at += kColumns; at >= length) {
        at = 0;
        run += stride;
        --runs;
      }
    }
  }
};

class Avx2Tile final : public GemmTile {
public:
  explicit Avx2Tile(const GemmShape &shape)
      : shape(shape), packsA(shape.a.columnStride != 1),
        blockRows(blockLength(shape.m, kMostRows, kRows)),
        blockDepth(blockLength(shape.k, kMostDepth, kColumns)) {}

  size_t scratchBytes() const override {
    return (kColumns +
            (kBlockColumns + (packsA ? blockRows : 0)) * blockDepth) *
           sizeof(float);
  }

  bool run(int, const GemmOperands &operands, std::byte *scratch) override {
    void *start = scratch;
    size_t room = scratchBytes();
    auto *packedB = static_cast<float *>(
        std::align(kColumns * sizeof(float), 1, start, room));
    auto *c = reinterpret_cast<float *>(operands.c);
    float *packedA = packedB + kBlockColumns * blockDepth;
    for (int64_t row = 0; row < shape.m; row += blockRows)
      for (int64_t first = 0; first < shape.k; first += blockDepth) {
        Interval rows{row, std::min(blockRows, shape.m - row)};
        int64_t depth = std::min(blockDepth, shape.k - first);
        const float *a = reinterpret_cast<const float *>(operands.a) +
                         first * shape.a.columnStride;
        const float *b = reinterpret_cast<const float *>(operands.b) +
                         first * shape.b.rowStride;
        if (packsA)
          pack<kRows>(packedA, a, shape.a.columnStride, depth, rows, shape.m);
        for (int64_t column = 0; column < shape.n; column += kBlockColumns) {
          Interval columns{column, std::min(kBlockColumns, shape.n - column)};
          if (shape.b.columnStride == 1)
            pack<kColumns>(packedB, b, shape.b.rowStride, depth, columns,
                           shape.n);
          else
            packTransposed(packedB, b, shape.b.columnStride, depth, columns,
                           shape.n);
          bool accumulate = shape.accumulate || first > 0;
          NextBlock next = blockOfB(b, columns.end(), depth);
          if (packsA)
            multiplyBlocks<true>(packedA, packedB, c, rows, columns, depth,
                                 accumulate, next);
          else
            multiplyBlocks<false>(a, packedB, c, rows, columns, depth,
                                  accumulate, next);
        }
      }
    return true;
  }

private:
  NextBlock blockOfB(const float *b, int64_t column, int64_t depth) const {
    int64_t width = std::min(kBlockColumns, shape.n - column);
    if (width == 0)
      return {};
    const float *start = b + column * shape.b.columnStride;
    return shape.b.columnStride == 1
               ? NextBlock{start, depth, width, shape.b.rowStride}
               : NextBlock{start, width, depth, shape.b.columnStride};
  }

  /// Multiplies a block of A and a packed block of B.
  template <bool IsPacked>
  [[gnu::target("avx2,fma")]] void
  multiplyBlocks(const float *a, const float *b, float *c, Interval rows,
                 Interval columns, int64_t depth, bool accumulate,
                 NextBlock next) const {
    // The calls share the next block, but a core has only so many misses in
    // flight.
    constexpr int64_t kMostMisses = 24;
    int64_t linesPerCall =
        std::min(ceilDiv(kRows * depth, rows.size), kMostMisses);
    int64_t line = IsPacked ? depth : shape.a.rowStride;
    bool collides = line % kCollidingStride == 0;
    for (int64_t row = rows.offset; row < rows.end(); row += kRows) {
      int64_t top = std::min(row, shape.m - kRows);
      const float *panelOfA = a + (IsPacked ? (row - rows.offset) * depth
                                            : top * shape.a.rowStride);
      for (int64_t panel = 0; panel < columns.size; panel += kColumns) {
        int64_t column = columns.offset + panel,
                left = std::min(column, shape.n - kColumns);
        // Each of the six calls prefetches a sixth of A's next panel. If that
        // would evict the present panel, the call only starts the hardware's
        // stream.
        const float *ahead = panelOfA + (kRows + panel / kColumns) * line;
        for (int64_t at = 0; collides && at < 4 * kColumns; at += kColumns)
          __builtin_prefetch(ahead + at, /*rw=*/0, /*locality=*/2);
        next.prefetch(linesPerCall);
        multiply<IsPacked>({panelOfA, line, b + panel * depth, depth,
                            c + top * shape.c.rowStride + left,
                            shape.c.rowStride, row - top, column - left,
                            accumulate, collides ? panelOfA : ahead});
      }
    }
  }

  GemmShape shape;
  bool packsA;
  int64_t blockRows, blockDepth;
};

} // namespace

std::unique_ptr<GemmTile> makeAvx2Tile(const GemmShape &shape) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      shape.inputType != DType::F32 || shape.hasBias ||
      shape.activation != Activation::None ||
      std::min(shape.m, shape.n) < kLeastSide ||
      shape.k < (shape.a.columnStride == 1 ? kLeastSide : kLeastDepth) ||
      shape.flops() < kLeastFlops)
    return nullptr;
  return std::make_unique<Avx2Tile>(shape);
}

bool prefersAvx2Tiles() {
  return __builtin_cpu_is("amd") && !__builtin_cpu_supports("avx512f");
}

} // namespace distopt

#else

std::unique_ptr<distopt::GemmTile> distopt::makeAvx2Tile(const GemmShape &) {
  return nullptr;
}
bool distopt::prefersAvx2Tiles() { return false; }

#endif

// The arithmetic is written once, on vectors of any width. All of it is inlined
// into entry points that are each compiled for one instruction set, so the
// library itself needs no more than the baseline.

#include "TileMath.h"

#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

// No vector is really passed between functions, since all of them are inlined.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace distopt {
namespace {

template <int Width>
struct VectorTypes {
  // NOLINTBEGIN(modernize-use-using): GCC ignores the attribute on an alias.
  typedef float Floats __attribute__((vector_size(4 * Width)));
  typedef int32_t Integers __attribute__((vector_size(4 * Width)));
  // NOLINTEND(modernize-use-using)
};

/// A product keeps `Rows` rows of two vectors in registers.
template <int Width, int Rows>
struct Vectorised {
  using Floats = typename VectorTypes<Width>::Floats;
  using Integers = typename VectorTypes<Width>::Integers;

  [[gnu::always_inline]] static Floats load(const float *from) {
    Floats vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }
  [[gnu::always_inline]] static void store(float *to, const Floats &vector) {
    std::memcpy(to, &vector, sizeof vector);
  }
  [[gnu::always_inline]] static Floats splat(float value) {
    return value - Floats{};
  }

  /// Splits `exp(x)` into `power * (1 + rest)`, where `power` is a power of 2.
  /// `rest` is a minimax polynomial of what is left, which is below ln(2) / 2,
  /// with a relative error of 2e-8. The rounding of ln(2) matters less than
  /// that of `x` itself.
  [[gnu::always_inline]] static void split(const Floats &x, Floats &power,
                                           Floats &rest) {
    // Adding this number rounds to a whole one, and leaves it in the low bits
    // as a biased exponent.
    constexpr float kRounder = 0x1.8p23F + 127;
    Floats rounded = x * std::numbers::log2e_v<float> + kRounder;
    Floats r = x - (rounded - kRounder) * std::numbers::ln2_v<float>;
    power =
        __builtin_bit_cast(Floats, __builtin_bit_cast(Integers, rounded) << 23);
    Floats series = splat(0.0013946554F);
    for (float coefficient :
         {0.008366644F, 0.04166628F, 0.16666542F, 0.5F, 1.F})
      series = series * r + coefficient;
    rest = series * r;
  }

  /// `x` is at most about 0. At -88 and below, `power` is 0.
  [[gnu::always_inline]] static Floats exp(const Floats &x) {
    Floats power, rest;
    split(x < -88.F ? splat(-88) : x, power, rest);
    return power * rest + power;
  }

  [[gnu::always_inline]] static Floats tanh(const Floats &x) {
    Floats bounded = x > 10.F ? splat(10) : x, power, rest;
    split(2 * (bounded < -10.F ? splat(-10) : bounded), power, rest);
    Floats lessOne = power * rest + (power - 1);
    return lessOne / (lessOne + 2);
  }

  /// Returns 0 in place of -inf, so that subtracting it makes no NaN.
  [[gnu::always_inline]] static Floats finite(const Floats &x) {
    return x == -HUGE_VALF ? Floats{} : x;
  }

  /// Computes `N` vectors of the rows from `row` on, `M` rows at a time.
  template <int M, int N>
  [[gnu::always_inline]] static void
  multiplyPanel(const TileMath::Product &p, int64_t row, int64_t column) {
    for (; row + M <= p.m; row += M) {
      const float *a = p.a + row * p.aRowStride, *b = p.b + column;
      float *c = p.c + row * p.cRowStride + column;
#pragma GCC unroll 8
      for (int64_t i = 0; i < M; ++i) {
        __builtin_prefetch(c + i * p.cRowStride);
        __builtin_prefetch(c + i * p.cRowStride + N * Width - 1);
      }
      std::array<std::array<Floats, N>, M> sums{};
#pragma GCC unroll 4
      for (int64_t depth = 0; depth < p.k;
           ++depth, a += p.aColumnStride, b += p.bRowStride) {
        std::array right{load(b), load(b + (N - 1L) * Width)};
#pragma GCC unroll 8
        for (int64_t i = 0; i < M; ++i)
#pragma GCC unroll 2
          for (int64_t j = 0; j < N; ++j)
            sums[i][j] += a[i * p.aRowStride] * right[j];
      }
#pragma GCC unroll 8
      for (int64_t i = 0; i < M; ++i, c += p.cRowStride)
#pragma GCC unroll 2
        for (int64_t j = 0; j < N; ++j) {
          float *to = c + j * Width;
          store(to, p.accumulate ? sums[i][j] + load(to) : sums[i][j]);
        }
    }
    if constexpr (M > 1)
      multiplyPanel<(M > 4 ? 4 : M / 2), N>(p, row, column);
  }

  [[gnu::always_inline]] static void
  multiplyPanels(const TileMath::Product &product) {
    int64_t column = 0;
    for (; column + Width < product.n; column += 2L * Width)
      multiplyPanel<Rows, 2>(product, 0, column);
    if (column < product.n)
      multiplyPanel<8, 1>(product, 0, column);
  }

  /// Each branch is compiled with one stride of `a` as a constant.
  [[gnu::always_inline]] static void multiply(const TileMath::Product &given) {
    TileMath::Product product = given;
    if (product.aRowStride == 1)
      return multiplyPanels(product);
    product.aColumnStride = 1;
    multiplyPanels(product);
  }

  [[gnu::always_inline]] static void cap(TileMath::Extent tile, float *scores,
                                         float *slopes, float cap) {
    int64_t end = tile.keys * tile.stride;
    for (int64_t lane = 0; lane < tile.lanes; lane += Width)
      for (int64_t at = lane; at < end; at += tile.stride) {
        Floats bent = tanh(load(scores + at) / cap);
        store(scores + at, bent * cap);
        store(slopes + at, 1 - bent * bent);
      }
  }

  [[gnu::always_inline]] static void softmax(TileMath::Extent tile,
                                             float *scores, float *maximum,
                                             float *sum, float *output,
                                             int64_t rows) {
    int64_t end = tile.keys * tile.stride;
    for (int64_t lane = 0; lane < tile.lanes; lane += Width) {
      Floats before = load(maximum + lane), largest = before, added{};
#pragma GCC unroll 4
      for (int64_t at = lane; at < end; at += tile.stride)
        largest = load(scores + at) > largest ? load(scores + at) : largest;
      Floats base = finite(largest), factor = exp(before - base);
      for (int64_t at = lane; at < end; at += tile.stride) {
        Floats weight = exp(load(scores + at) - base);
        store(scores + at, weight);
        added += weight;
      }
      store(maximum + lane, largest);
      store(sum + lane, load(sum + lane) * factor + added);
#pragma GCC unroll 4
      for (int64_t at = lane; at < rows * tile.stride; at += tile.stride)
        store(output + at, load(output + at) * factor);
    }
  }

  [[gnu::always_inline]] static void
  differentiate(TileMath::Extent tile, float *scores, float *gradients,
                const float *slopes, const float *lse, const float *delta) {
    int64_t end = tile.keys * tile.stride;
    for (int64_t lane = 0; lane < tile.lanes; lane += Width) {
      Floats base = finite(load(lse + lane)), mean = load(delta + lane);
      for (int64_t at = lane; at < end; at += tile.stride) {
        Floats weight = exp(load(scores + at) - base);
        Floats gradient = weight * (load(gradients + at) - mean);
        store(scores + at, weight);
        store(gradients + at, slopes ? gradient * load(slopes + at) : gradient);
      }
    }
  }
};

/// Defines a `TileMath` whose entry points have the given attributes.
#define DISTOPT_TILE_MATH(name, Width, Rows, ...)                              \
  template <auto Function, typename... Arguments>                              \
  __VA_ARGS__ void name##Entry(Arguments... arguments) {                       \
    Function(arguments...);                                                    \
  }                                                                            \
  const TileMath name {                                                        \
    Width, name##Entry<Vectorised<Width, Rows>::multiply>,                     \
        name##Entry<Vectorised<Width, Rows>::cap>,                             \
        name##Entry<Vectorised<Width, Rows>::softmax>,                         \
        name##Entry<Vectorised<Width, Rows>::differentiate>                    \
  }

DISTOPT_TILE_MATH(kBaseline, 4, 6, );
#ifdef __x86_64__
DISTOPT_TILE_MATH(kAvx2, 8, 6, [[gnu::target("avx2,fma")]]);
// Twelve rows would fit too, but make the backward pass slower on a Zen 4.
DISTOPT_TILE_MATH(kAvx512, 16, 8, [[gnu::target("avx512f,fma")]]);
#endif

} // namespace

const TileMath &TileMath::forThisCpu() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f"))
    return kAvx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return kAvx2;
#endif
  return kBaseline;
}

} // namespace distopt

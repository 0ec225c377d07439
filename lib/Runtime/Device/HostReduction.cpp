#include "HostReduction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

namespace distopt {
namespace {

struct Request {
  std::span<const std::byte *const> sources;
  Interval range;
  std::byte *to;
};

/// Works a stretch at a time, so that the running values stay in the L1 cache.
template <typename Stored>
void reduceWith(const Request &request, auto widen, auto narrow, auto combine) {
  constexpr int64_t kStretch = 1024;
  std::array<std::remove_cvref_t<decltype(widen(Stored{}))>, kStretch> running;
  for (int64_t done = 0; done < request.range.size; done += kStretch) {
    int64_t count = std::min(kStretch, request.range.size - done);
    for (size_t source = 0; source < request.sources.size(); ++source) {
      const Stored *from =
          reinterpret_cast<const Stored *>(request.sources[source]) +
          request.range.offset + done;
      if (source == 0)
        std::transform(from, from + count, running.begin(), widen);
      else
        for (int64_t i = 0; i < count; ++i)
          running[i] = combine(running[i], widen(from[i]));
    }
    std::transform(running.begin(), running.begin() + count,
                   reinterpret_cast<Stored *>(request.to) + done, narrow);
  }
}

template <typename T>
T wrappingSum(T left, T right) {
  if constexpr (std::is_integral_v<T>)
    __builtin_add_overflow(left, right, &left);
  else
    left += right;
  return left;
}

/// As in the kernels, -0 is below 0.
template <typename T>
bool isBelow(T left, T right) {
  return left < right || (left == right && std::signbit(left));
}

template <typename Stored, typename Widen = std::identity,
          typename Narrow = std::identity>
void reduceAs(Reduction reduction, const Request &request, Widen widen = {},
              Narrow narrow = {}) {
  auto with = [&](auto combine) {
    reduceWith<Stored>(request, widen, narrow, combine);
  };

  if (reduction == Reduction::Sum)
    with([](auto a, auto b) { return wrappingSum(a, b); });
  else if (reduction == Reduction::Max)
    with([](auto a, auto b) { return isBelow(b, a) || std::isnan(a) ? a : b; });
  else
    with([](auto a, auto b) { return isBelow(a, b) || std::isnan(a) ? a : b; });
}

} // namespace

void reduceArrays(DType type, Reduction reduction,
                  std::span<const std::byte *const> sources, Interval range,
                  std::byte *to) {
  Request request{sources, range, to};
  switch (type) {
  case DType::Bool:
  case DType::I8:
    return reduceAs<int8_t>(reduction, request);
  case DType::I16:
    return reduceAs<int16_t>(reduction, request);
  case DType::I32:
    return reduceAs<int32_t>(reduction, request);
  case DType::I64:
    return reduceAs<int64_t>(reduction, request);
  case DType::U8:
    return reduceAs<uint8_t>(reduction, request);
  case DType::U16:
    return reduceAs<uint16_t>(reduction, request);
  case DType::U32:
    return reduceAs<uint32_t>(reduction, request);
  case DType::U64:
    return reduceAs<uint64_t>(reduction, request);
  case DType::F16:
    return reduceAs<uint16_t>(reduction, request, widenF16, narrowToF16);
  case DType::BF16:
    return reduceAs<uint16_t>(reduction, request, widenBF16, narrowToBF16);
  case DType::F32:
    return reduceAs<float>(reduction, request);
  case DType::F64:
    return reduceAs<double>(reduction, request);
  }
}

} // namespace distopt

#include "NcclReduction.h"

#include "distopt/Support/DType.h"
#include "distopt/Support/Error.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

namespace distopt::mocks {
namespace {

template <typename T>
T combine(T left, T right, ncclRedOp_t reduction) {
  if (reduction != ncclSum && reduction != ncclMax && reduction != ncclMin)
    throw Error("the mock lacks the reduction ", reduction);
  if constexpr (std::is_floating_point_v<T>) {
    if (reduction == ncclSum)
      return left + right;
    return reduction == ncclMax ? std::fmax(left, right)
                                : std::fmin(left, right);
  } else {
    // Integer sums wrap around.
    if (reduction == ncclSum)
      return static_cast<T>(static_cast<uint64_t>(left) +
                            static_cast<uint64_t>(right));
    return reduction == ncclMax ? std::max(left, right) : std::min(left, right);
  }
}

/// Elements are stored as `T`, and combined as what `Widen` makes of them.
template <typename T, auto Widen = std::identity(),
          auto Narrow = std::identity()>
void reduceAs(std::span<std::byte> into, const std::byte *from,
              ncclRedOp_t reduction) {
  for (size_t offset = 0; offset < into.size(); offset += sizeof(T)) {
    T left{}, right{};
    std::memcpy(&left, &into[offset], sizeof(T));
    std::memcpy(&right, from + offset, sizeof(T));
    left = Narrow(combine(Widen(left), Widen(right), reduction));
    std::memcpy(&into[offset], &left, sizeof(T));
  }
}

struct ElementType {
  size_t bytes;
  decltype(&reduceAs<float>) reduce;
};

ElementType lookUp(ncclDataType_t type) {
  switch (type) {
  case ncclUint8:
    return {1, reduceAs<uint8_t>};
  case ncclInt8:
    return {1, reduceAs<int8_t>};
  case ncclInt32:
    return {4, reduceAs<int32_t>};
  case ncclInt64:
    return {8, reduceAs<int64_t>};
  case ncclFloat16:
    return {2, reduceAs<uint16_t, widenF16, narrowToF16>};
  case ncclBfloat16:
    return {2, reduceAs<uint16_t, widenBF16, narrowToBF16>};
  case ncclFloat32:
    return {4, reduceAs<float>};
  case ncclFloat64:
    return {8, reduceAs<double>};
  default:
    throw Error("the mock lacks the data type ", type);
  }
}

} // namespace

size_t elementBytes(ncclDataType_t type) { return lookUp(type).bytes; }

void reduceInto(std::span<std::byte> into, const std::byte *from,
                ncclDataType_t type, ncclRedOp_t reduction) {
  lookUp(type).reduce(into, from, reduction);
}

} // namespace distopt::mocks

#include "Initialization.h"

#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Random.h"

#include <cmath>
#include <cstring>
#include <numbers>

namespace distopt {

/// Returns the Box-Muller transform of the two halves of `bits`.
static double standardNormal(uint64_t bits) {
  constexpr double kScale = 0x1p-32;
  double radius = (static_cast<double>(bits >> 32) + 0.5) * kScale;
  double turns = static_cast<double>(bits & 0xffffffff) * kScale;
  return std::sqrt(-2 * std::log(radius)) *
         std::cos(2 * std::numbers::pi * turns);
}

/// Returns a uniform number with a mean of 0 and a deviation of 1.
static double standardUniform(uint64_t bits) {
  return (static_cast<double>(bits >> 11) * 0x1p-52 - 1) * std::numbers::sqrt3;
}

static Initializer initializerOf(const TensorInfo &tensor) {
  if (tensor.initializer)
    return *tensor.initializer;
  if (tensor.role == Role::Input)
    return {0, 1};
  bool isModel = tensor.role == Role::Parameter || tensor.role == Role::Frozen;
  return {0, isModel ? 0.02 : 0};
}

void generateShard(const TensorInfo &tensor, uint64_t seed,
                   const TensorShard &shard, std::byte *data) {
  if (tensor.role == Role::State && tensor.name == kSeedName &&
      tensor.bytes() == sizeof seed) {
    std::memcpy(data, &seed, sizeof seed);
    return;
  }
  auto [mean, deviation, uniform] = initializerOf(tensor);
  if (mean == 0 && deviation == 0) {
    std::memset(data, 0, shard.numElements() * byteWidth(tensor.type));
    return;
  }
  uint64_t key = seed;
  for (char letter : tensor.name)
    key = splitmix::hash(key, static_cast<unsigned char>(letter));
  auto *draw = uniform ? standardUniform : standardNormal;
  bool isIndex = !isFloat(tensor.type) &&
                 (!tensor.initializer || (tensor.bound && deviation != 0));
  uint64_t bound = std::max<int64_t>(tensor.bound.value_or(2), 1);

  // With elements one byte wide, the copies' offsets are element indices.
  TensorShard global = TensorShard::all(tensor.layout.shape());
  for (const StridedCopy &run : shard.copies(global, shard, 1)) {
    for (int64_t row = 0; row < run.rows; ++row) {
      for (int64_t i = 0; i < run.bytes; ++i) {
        uint64_t bits =
            splitmix::hash(key, run.fromOffset + row * run.fromStride + i);
        storeElement(tensor.type, data, run.toOffset + row * run.toStride + i,
                     isIndex ? static_cast<double>(bits % bound)
                             : mean + deviation * draw(bits));
      }
    }
  }
}

} // namespace distopt

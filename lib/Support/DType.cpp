#include "distopt/Support/DType.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace distopt {
namespace {

constexpr std::array<std::string_view, 13> kTypeNames = {
    "BOOL", "I8",  "I16", "I32", "I64", "F16", "BF16",
    "F32",  "F64", "U8",  "U16", "U32", "U64"};
constexpr std::array<int64_t, 13> kByteWidths = {1, 1, 2, 4, 8, 2, 2,
                                                 4, 8, 1, 2, 4, 8};
constexpr std::array<std::string_view, 3> kReductionNames = {"sum", "max",
                                                             "min"};

template <typename Enum, typename Names>
std::optional<Enum> lookUp(const Names &names, std::string_view name) {
  auto found = std::ranges::find(names, name);
  if (found == names.end())
    return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

// Tensor files promise no alignment, so elements are copied, never cast.
template <typename T>
T load(const std::byte *data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void store(std::byte *data, int64_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

} // namespace

int64_t byteWidth(DType type) { return kByteWidths[static_cast<int>(type)]; }

bool isFloat(DType type) { return type >= DType::F16 && type <= DType::F64; }

DType unsignedOf(DType type) {
  constexpr int kOffset =
      static_cast<int>(DType::U8) - static_cast<int>(DType::I8);
  if (type < DType::I8 || type > DType::I64)
    return type;
  return static_cast<DType>(static_cast<int>(type) + kOffset);
}

std::string_view toString(DType type) {
  return kTypeNames[static_cast<int>(type)];
}

std::optional<DType> parseDType(std::string_view name) {
  return lookUp<DType>(kTypeNames, name);
}

std::string_view toString(Reduction reduction) {
  return kReductionNames[static_cast<int>(reduction)];
}

std::optional<Reduction> parseReduction(std::string_view name) {
  return lookUp<Reduction>(kReductionNames, name);
}

double loadElement(DType type, const std::byte *data, int64_t index) {
  switch (type) {
  case DType::Bool:
  case DType::I8:
    return load<int8_t>(data, index);
  case DType::I16:
    return load<int16_t>(data, index);
  case DType::I32:
    return load<int32_t>(data, index);
  case DType::I64:
    return static_cast<double>(load<int64_t>(data, index));
  case DType::U8:
    return load<uint8_t>(data, index);
  case DType::U16:
    return load<uint16_t>(data, index);
  case DType::U32:
    return load<uint32_t>(data, index);
  case DType::U64:
    return static_cast<double>(load<uint64_t>(data, index));
  case DType::F16:
    return widenF16(load<uint16_t>(data, index));
  case DType::BF16:
    return widenBF16(load<uint16_t>(data, index));
  case DType::F32:
    return load<float>(data, index);
  case DType::F64:
    break;
  }
  return load<double>(data, index);
}

void storeElement(DType type, std::byte *data, int64_t index, double value) {
  switch (type) {
  case DType::Bool:
    return store<int8_t>(data, index, value != 0 ? 1 : 0);
  case DType::I8:
    return store(data, index, static_cast<int8_t>(value));
  case DType::I16:
    return store(data, index, static_cast<int16_t>(value));
  case DType::I32:
    return store(data, index, static_cast<int32_t>(value));
  case DType::I64:
    return store(data, index, static_cast<int64_t>(value));
  case DType::U8:
    return store(data, index, static_cast<uint8_t>(std::max(value, 0.0)));
  case DType::U16:
    return store(data, index, static_cast<uint16_t>(std::max(value, 0.0)));
  case DType::U32:
    return store(data, index, static_cast<uint32_t>(std::max(value, 0.0)));
  case DType::U64:
    return store(data, index, static_cast<uint64_t>(std::max(value, 0.0)));
  case DType::F16:
    return store(data, index, narrowToF16(static_cast<float>(value)));
  case DType::BF16:
    return store(data, index, narrowToBF16(static_cast<float>(value)));
  case DType::F32:
    return store(data, index, static_cast<float>(value));
  case DType::F64:
    return store(data, index, value);
  }
}

float widenF16(uint16_t bits) { return std::bit_cast<_Float16>(bits); }

float widenBF16(uint16_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

uint16_t narrowToF16(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

uint16_t narrowToBF16(float value) {
  constexpr uint16_t kQuietNaN = 0x7fc0;
  if (std::isnan(value))
    return kQuietNaN;
  auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

} // namespace distopt

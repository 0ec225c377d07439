#ifndef DISTOPT_SUPPORT_DTYPE_H
#define DISTOPT_SUPPORT_DTYPE_H

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace distopt {

/// An element type. A `Bool` is stored as one byte that holds 0 or 1. The
/// unsigned types are only for a program's arguments and results; inside the
/// program, the signed types carry their bits.
enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  F16,
  BF16,
  F32,
  F64,
  U8,
  U16,
  U32,
  U64
};

/// How the ranks' partial values, or the elements of a dim, combine.
enum class Reduction : uint8_t { Sum, Max, Min };

int64_t byteWidth(DType type);
bool isFloat(DType type);
/// Returns `U32` for `I32`, and so on. Any other type stays as it is.
DType unsignedOf(DType type);

/// The name that safetensors gives the type, such as `BF16`.
std::string_view toString(DType type);
std::optional<DType> parseDType(std::string_view name);

/// Returns `sum`, `max` or `min`.
std::string_view toString(Reduction reduction);
std::optional<Reduction> parseReduction(std::string_view name);

/// Reads and writes element `index` of an array of any type. These are for
/// set-up and comparison, not for loops inside a step.
double loadElement(DType type, const std::byte *data, int64_t index);
void storeElement(DType type, std::byte *data, int64_t index, double value);

/// Conversions of the 16-bit floats' bit patterns. Narrowing rounds to the
/// nearest value, and ties to even.
float widenF16(uint16_t bits);
float widenBF16(uint16_t bits);
uint16_t narrowToF16(float value);
uint16_t narrowToBF16(float value);

} // namespace distopt

#endif // DISTOPT_SUPPORT_DTYPE_H

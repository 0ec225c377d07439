#ifndef DISTOPT_API_C_SIZEDSTRUCTS_H
#define DISTOPT_API_C_SIZEDSTRUCTS_H

#include "distopt-c/distopt.h"
#include "distopt/Support/Error.h"

#include <algorithm>
#include <cstring>

namespace distopt {

/// Returns the caller's struct as this version of the library knows it.
/// `fields` has the defaults, which stay wherever the caller's struct is null
/// or ends early. `name` is the argument's, for messages.
///
/// A new field goes at the struct's end and leaves no padding, whose bytes a
/// caller need not zero.
template <typename Struct>
Struct readSized(const Struct *callers, std::string_view name,
                 Struct fields = {}) {
  constexpr size_t kSmallest = offsetof(Struct, structSize) + sizeof(size_t);
  constexpr size_t kLargest = 256;
  if (!callers)
    return fields;
  size_t size = callers->structSize ? callers->structSize : kSmallest;
  if (size < kSmallest || size > kLargest)
    throw Error("the argument `", name, "` has a structSize of ", size,
                "; set that field to the struct's sizeof");
  const auto *bytes = reinterpret_cast<const char *>(callers);
  for (size_t at = sizeof(Struct); at < size; ++at)
    if (bytes[at] != 0)
      throw Error(
          "the argument `", name, "` sets a field at byte ", at,
          ", which distopt ", distoptVersion(),
          " does not know; upgrade the library, or leave the field zero");
  std::memcpy(&fields, callers, std::min(size, sizeof(Struct)));
  return fields;
}

} // namespace distopt

#endif // DISTOPT_API_C_SIZEDSTRUCTS_H

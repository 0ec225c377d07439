#ifndef DISTOPT_API_C_SIZEDSTRUCTS_H
#define DISTOPT_API_C_SIZEDSTRUCTS_H

#include "distopt-c/client.h"
#include "distopt/Support/Error.h"

#include <algorithm>
#include <cstring>

namespace distopt {

/// Where the fields that a struct first had end, which a `structSize` of 0
/// stands for. These numbers never change. A new field goes behind the struct's
/// present `sizeof` and leaves no padding, whose bytes a caller need not zero.
template <typename Struct>
constexpr size_t kFirstSize = 0;

template <>
inline constexpr size_t kFirstSize<DistOptSessionOptions> =
    offsetof(DistOptSessionOptions, capturesStep) +
    sizeof(DistOptSessionOptions::capturesStep);
template <>
inline constexpr size_t kFirstSize<DistOptCompileOptions> =
    offsetof(DistOptCompileOptions, watchesSignals) +
    sizeof(DistOptCompileOptions::watchesSignals);
template <>
inline constexpr size_t kFirstSize<DistOptCommunicator> =
    offsetof(DistOptCommunicator, listen) + sizeof(DistOptCommunicator::listen);
template <>
inline constexpr size_t kFirstSize<DistOptSaveOptions> =
    offsetof(DistOptSaveOptions, exportJson) +
    sizeof(DistOptSaveOptions::exportJson);
template <>
inline constexpr size_t kFirstSize<DistOptLoadOptions> =
    offsetof(DistOptLoadOptions, dropsFrozenMoments) +
    sizeof(DistOptLoadOptions::dropsFrozenMoments);
template <>
inline constexpr size_t kFirstSize<DistOptRunArguments> =
    offsetof(DistOptRunArguments, numOutputs) +
    sizeof(DistOptRunArguments::numOutputs);
template <>
inline constexpr size_t kFirstSize<DistOptLendOptions> =
    offsetof(DistOptLendOptions, copiesToHost) +
    sizeof(DistOptLendOptions::copiesToHost);

/// Returns the caller's struct as this version of the library knows it.
/// `fields` has the defaults, which stay wherever the caller's struct is null
/// or ends early. `name` is the argument's, for messages.
template <typename Struct>
Struct readSized(const Struct *callers, std::string_view name,
                 Struct fields = {}) {
  static_assert(kFirstSize<Struct> > 0, "list the struct above");
  constexpr size_t kLargestSize = 256;
  if (!callers)
    return fields;
  size_t size = callers->structSize ? callers->structSize : kFirstSize<Struct>;
  if (size < sizeof(size_t) || size > kLargestSize || size % sizeof(int) != 0)
    throw Error("the argument `", name, "` has a structSize of ", size,
                "; set that first field to the struct's sizeof");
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

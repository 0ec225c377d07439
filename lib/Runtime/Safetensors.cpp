#include "distopt/Runtime/Safetensors.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <bit>
#include <cstring>

static_assert(std::endian::native == std::endian::little,
              "safetensors files are copied as they are");

namespace distopt {
namespace {

/// The reference reader's limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

std::optional<Shape> readSizes(const Json &list) {
  if (!list.is_array() || !std::ranges::all_of(list, [](const Json &size) {
        return size.is_number_unsigned() && size.get<int64_t>() >= 0;
      }))
    return std::nullopt;
  return list.get<Shape>();
}

/// Returns the tensor without its data, and where in the file's data that is.
std::pair<HostTensor, std::pair<int64_t, int64_t>>
readEntry(const std::string &name, Json entry, const std::string &place) {
  auto fail = [&](const auto &...parts) {
    return errorIn(place, "tensor ", inQuotes(name), " ", parts...);
  };
  if (!entry.is_object() || !entry["dtype"].is_string())
    throw fail("has no dtype");
  std::optional<DType> type = parseDType(entry["dtype"].get<std::string>());
  if (!type)
    throw fail("has the unsupported dtype ", toText(entry["dtype"]));
  std::optional<Shape> shape = readSizes(entry["shape"]);
  std::optional<Shape> offsets = readSizes(entry["data_offsets"]);
  if (!shape || !offsets || offsets->size() != 2)
    throw fail("needs a shape and two data_offsets");

  int64_t bytes = byteWidth(*type);
  for (int64_t size : *shape)
    if (__builtin_mul_overflow(bytes, size, &bytes))
      throw fail("is past the limit on a tensor's size");
  int64_t begin = offsets->front(), end = offsets->back();
  if (end - begin != bytes)
    throw fail("has ", end - begin, " bytes, but its shape needs ", bytes);
  return {{*type, *shape, {}}, {begin, end}};
}

} // namespace

HostTensors parseSafetensors(std::string_view file, const std::string &place) {
  uint64_t headerBytes = 0;
  if (file.size() < sizeof headerBytes)
    throw errorIn(place, "it is too short to be a safetensors file");
  std::memcpy(&headerBytes, file.data(), sizeof headerBytes);
  file.remove_prefix(sizeof headerBytes);
  if (headerBytes > kMaxHeaderBytes)
    throw errorIn(place,
                  "it is not a safetensors file, or its header is past "
                  "the limit of ",
                  kMaxHeaderBytes, " bytes");
  if (headerBytes > file.size())
    throw errorIn(place, "it is cut short within its header");
  Json header = parseJson(file.substr(0, headerBytes), place);
  if (!header.is_object())
    throw errorIn(place, "its header is not a JSON object");
  file.remove_prefix(headerBytes);

  HostTensors tensors;
  std::multimap<std::pair<int64_t, int64_t>, std::string> extents;
  for (const auto &item : header.items()) {
    if (item.key() == "__metadata__")
      continue;
    auto [tensor, extent] = readEntry(item.key(), item.value(), place);
    tensors[item.key()] = tensor;
    extents.emplace(extent, item.key());
  }
  int64_t covered = 0;
  auto data = std::as_bytes(std::span(file));
  for (const auto &[extent, name] : extents) {
    if (extent.first != covered)
      throw errorIn(place, "tensor ", inQuotes(name),
                    " overlaps the one before, or follows a gap");
    covered = extent.second;
    if (covered > std::ssize(data))
      throw errorIn(place, "it is cut short within tensor ", inQuotes(name));
    tensors[name].data.assign(data.begin() + extent.first,
                              data.begin() + covered);
  }
  if (covered != std::ssize(data))
    throw errorIn(place, "it has bytes after its last tensor");
  return tensors;
}

std::string serializeSafetensors(const HostTensors &tensors) {
  // With the wider types first, every tensor is aligned.
  std::vector<const HostTensors::value_type *> order;
  for (const auto &entry : tensors)
    order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater<>(), [](const auto *entry) {
    return byteWidth(entry->second.type);
  });

  Json header = Json::object();
  size_t end = 0;
  for (const auto *entry : order) {
    const auto &[name, tensor] = *entry;
    header[name] = {{"dtype", toString(tensor.type)},
                    {"shape", tensor.shape},
                    {"data_offsets", {end, end + tensor.data.size()}}};
    end += tensor.data.size();
  }
  std::string text = toText(header);
  uint64_t headerBytes = roundUp(std::ssize(text), sizeof headerBytes);
  text.resize(headerBytes, ' ');

  std::string file(reinterpret_cast<char *>(&headerBytes), sizeof headerBytes);
  file.reserve(file.size() + text.size() + end);
  file += text;
  for (const auto *entry : order)
    file.append(reinterpret_cast<const char *>(entry->second.data.data()),
                entry->second.data.size());
  return file;
}

} // namespace distopt

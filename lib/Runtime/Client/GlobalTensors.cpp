#include "GlobalTensors.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Device/HostReduction.h"

#include <array>
#include <cmath>
#include <iomanip>

namespace distopt {

void requireSize(const TensorInfo &tensor, size_t bytes) {
  if (std::cmp_not_equal(bytes, tensor.bytes()))
    throw Error("tensor ", inQuotes(tensor.name), " has ", tensor.bytes(),
                " bytes, not ", bytes);
}

void requireRows(const TensorInfo &tensor, Interval rows, size_t bytes) {
  Shape shape = tensor.layout.shape();
  if (tensor.role != Role::Input || shape.empty() || rows.offset < 0 ||
      rows.size < 0 || rows.size > shape[0] - rows.offset)
    throw Error(inQuotes(tensor.name), " is not an input with ", rows.size,
                " rows from row ", rows.offset, " on");
  shape[0] = rows.size;
  if (int64_t needed = product(shape) * byteWidth(tensor.type);
      std::cmp_not_equal(bytes, needed))
    throw Error(rows.size, " rows of ", inQuotes(tensor.name), " have ", needed,
                " bytes, not ", bytes);
}

/// Returns where element number `local` of a shard is in the global tensor.
static int64_t globalIndexOf(int64_t local, const TensorShard &shard,
                             const Shape &shape) {
  int64_t index = 0;
  Shape strides = rowMajorStrides(shard.shape());
  for (size_t dim = 0; dim < shape.size(); local %= strides[dim++]) {
    int64_t along = local / strides[dim];
    auto run = shard.dims[dim].begin();
    for (; along >= run->size; ++run)
      along -= run->size;
    index = index * shape[dim] + run->offset + along;
  }
  return index;
}

void requireInBounds(const TensorInfo &tensor, const HostShards &values,
                     const TensorShard &shard) {
  if (!tensor.bound && tensor.type != DType::Bool)
    return;
  int64_t bound = tensor.bound.value_or(2), count = shard.numElements();
  std::vector<std::byte> staging;
  const std::byte *data = values.extract(shard, staging).data();
  for (int64_t i = 0; i < count; ++i) {
    double value = loadElement(values.type, data, i);
    if ((value < 0 || value >= static_cast<double>(bound)) &&
        value != tensor.ignored)
      throw Error("element ", globalIndexOf(i, shard, tensor.layout.shape()),
                  " of ", inQuotes(tensor.name), " is ", std::fixed,
                  std::setprecision(0), value,
                  ", which is out of range: it must be from 0 to ", bound - 1,
                  tensor.ignored ? concat(", or ", *tensor.ignored) : "");
  }
}

void requireCompatible(const TensorInfo &tensor, DType type,
                       const Shape &shape) {
  if (shape != tensor.layout.shape() ||
      (type != tensor.type && !(isFloat(type) && isFloat(tensor.type))))
    throw Error("tensor ", inQuotes(tensor.name), " is ", toString(tensor.type),
                toString(tensor.layout.shape()),
                ", so it cannot take values of ", toString(type),
                toString(shape));
}

void requireRepresentable(const TensorInfo &tensor, const HostShards &values) {
  if (tensor.type == values.type ||
      byteWidth(tensor.type) > byteWidth(values.type))
    return;
  std::array<std::byte, sizeof(double)> rounded{};
  for (const HostShards::Shard &shard : values.shards)
    for (int64_t i = 0, count = shard.indices.numElements(); i < count; ++i) {
      double element = loadElement(values.type, shard.data.data(), i);
      storeElement(tensor.type, rounded.data(), 0, element);
      if (std::isfinite(element) &&
          !std::isfinite(loadElement(tensor.type, rounded.data(), 0)))
        throw Error("tensor ", inQuotes(tensor.name), " is ",
                    toString(values.type), ", but the program needs ",
                    toString(tensor.type), ", which cannot hold its element ",
                    element);
    }
}

void joinShards(const TensorInfo &tensor, const Mesh &mesh,
                std::vector<std::string> shards, std::span<std::byte> global) {
  const Layout &layout = tensor.layout;
  TensorShard all = TensorShard::all(layout.shape());
  auto dataOf = [&](int64_t rank) {
    return reinterpret_cast<std::byte *>(shards.at(rank).data());
  };
  for (int64_t rank = 0; rank < std::ssize(shards); ++rank) {
    if (shards[rank].empty())
      continue;
    Coordinates at = mesh.coordinatesOf(rank);
    if (at != mesh.firstOf(at, layout.partial))
      continue;
    TensorShard shard = TensorShard::of(layout, mesh, at);
    std::vector<const std::byte *> partials;
    for (const Coordinates &member : mesh.group(at, layout.partial))
      partials.push_back(dataOf(mesh.rankAt(member)));
    if (partials.size() > 1)
      reduceArrays(tensor.type, layout.reduction, partials,
                   {0, shard.numElements()}, dataOf(rank));
    for (const StridedCopy &copy :
         shard.copies(shard, all, byteWidth(tensor.type)))
      copy.run(global.data(), dataOf(rank));
  }
}

} // namespace distopt

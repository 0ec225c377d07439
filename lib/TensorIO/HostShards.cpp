#include "distopt/TensorIO/HostShards.h"

namespace distopt {

HostShards HostShards::global(DType type, const Shape &shape,
                              std::span<const std::byte> data) {
  return {type, {{TensorShard::all(shape), data}}};
}

void HostShards::addRows(const Shape &shape, Interval rows,
                         std::span<const std::byte> data) {
  shards.push_back({TensorShard::all(shape), data});
  shards.back().indices.dims.at(0) = {rows};
}

bool HostShards::covers(const TensorShard &wanted) const {
  int64_t found = 0;
  for (const Shard &shard : shards)
    found += wanted.intersect(shard.indices).numElements();
  return found == wanted.numElements();
}

std::span<const std::byte>
HostShards::extract(const TensorShard &wanted,
                    std::vector<std::byte> &staging) const {
  for (const Shard &shard : shards) {
    if (wanted.intersect(shard.indices).numElements() != wanted.numElements())
      continue;
    std::vector<StridedCopy> copies =
        wanted.copies(shard.indices, wanted, byteWidth(type));
    if (copies.size() == 1 && copies[0].rows == 1)
      return shard.data.subspan(copies[0].fromOffset, copies[0].bytes);
  }
  staging.resize(wanted.numElements() * byteWidth(type));
  for (const Shard &shard : shards)
    for (const StridedCopy &copy :
         wanted.intersect(shard.indices)
             .copies(shard.indices, wanted, byteWidth(type)))
      copy.run(staging.data(), shard.data.data());
  return staging;
}

} // namespace distopt

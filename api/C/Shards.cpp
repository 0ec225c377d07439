// Writes a tensor from the part that each process needs, so that a host can
// read that part from files of its own.

#include "Handles.h"

#include "distopt/Support/Json.h"

#include <algorithm>

using namespace distopt;

/// Returns the smallest shard that has all that this process reads, for all of
/// its ranks and for the tensor's copies in other types.
static TensorShard shardToWrite(const Session &home, const TensorInfo &tensor) {
  std::vector<TensorShard> shards = home.shardsRead(tensor);
  TensorShard covering;
  for (size_t dim = 0; dim < tensor.layout.dims.size(); ++dim) {
    std::vector<Interval> runs, &merged = covering.dims.emplace_back();
    for (const TensorShard &shard : shards)
      std::ranges::copy(shard.dims[dim], std::back_inserter(runs));
    std::ranges::sort(runs, {}, &Interval::offset);
    for (Interval run : runs)
      if (merged.empty() || merged.back().end() < run.offset)
        merged.push_back(run);
      else if (merged.back().end() < run.end())
        merged.back().size = run.end() - merged.back().offset;
  }
  return covering;
}

DistOptError *distoptSessionShardToWrite(DistOptSession *session,
                                         const char *name, const char **json) {
  return guarded([&] {
    const Session &home = sessionOf(session).home();
    TensorShard shard = shardToWrite(home, home.tensor(given(name, "name")));
    Json ranges = Json::array();
    for (const std::vector<Interval> &runs : shard.dims) {
      Json &dim = ranges.emplace_back(Json::array());
      for (Interval run : runs)
        dim.push_back({run.offset, run.end()});
    }
    giveOut(session, toText(ranges), json);
  });
}

DistOptError *distoptSessionWriteShard(DistOptSession *session,
                                       const char *name, const void *data,
                                       size_t bytes) {
  return guarded([&] {
    Session &home = sessionOf(session).home();
    const TensorInfo &tensor = home.tensor(given(name, "name"));
    TensorShard shard = shardToWrite(home, tensor);
    if (int64_t needed = shard.numElements() * byteWidth(tensor.type);
        std::cmp_not_equal(needed, bytes))
      throw Error("this process's part of ", inQuotes(tensor.name), " has ",
                  needed, " bytes, not ", bytes);
    std::span values = std::as_bytes(std::span(textAt(data, bytes)));
    home.write(tensor, HostShards{tensor.type, {{shard, values}}});
  });
}

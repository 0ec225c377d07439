// Moves a buffer's values between the host and the ranks, one shard at a time.
//
// Take a weight that `mp` shards, on `dp` 2 x `mp` 2. To write it, ranks 0 and
// 1 each extract and upload their half, and broadcast it to ranks 2 and 3. To
// read it, ranks 0 and 1 download their halves into the global tensor.

#include "GlobalTensors.h"
#include "GroupTable.h"
#include "Initialization.h"
#include "distopt/Runtime/Client/Buffer.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Job/FlightRecorder.h"

namespace distopt {

static std::vector<std::byte> convert(std::span<const std::byte> values,
                                      DType from, DType to) {
  int64_t count = std::ssize(values) / byteWidth(from);
  std::vector<std::byte> converted(count * byteWidth(to));
  for (int64_t i = 0; i < count; ++i)
    storeElement(to, converted.data(), i, loadElement(from, values.data(), i));
  return converted;
}

std::optional<TensorShard> Buffer::shardRead(int64_t rank) const {
  if (spec().bytesOf(rank) == 0 ||
      (isKept(tensor().role) &&
       rank != Replicas(spec().mesh, tensor()).firstOf(rank)))
    return std::nullopt;
  return spec().shardOf(rank);
}

std::vector<TensorShard> Buffer::shardsRead() const {
  std::vector<TensorShard> all;
  Interval own = owner->ownRanks();
  for (int64_t rank = own.offset; rank < own.end(); ++rank)
    if (std::optional<TensorShard> shard = shardRead(rank))
      all.push_back(*shard);
  return all;
}

void Buffer::write(const std::vector<Buffer *> &targets,
                   const HostShards &values) {
  Client &client = targets.front()->client();
  std::string activity = "writing " + inQuotes(targets.front()->tensor().name);
  client.gather(activity, [&](int64_t rank) {
    for (Buffer *target : targets) {
      if (std::optional<TensorShard> shard = target->shardRead(rank)) {
        if (!values.covers(*shard))
          throw Error("rank ", rank, " needs more of ",
                      inQuotes(target->tensor().name),
                      " than the rows that it was given");
        requireInBounds(target->tensor(), values, *shard);
      }
      target->unshare(rank);
    }
    return "";
  });

  for (Buffer *target : targets) {
    // Every rank has its own source of the other tensors: inputs and settings
    // come anew with each step, and constants with the bundle.
    const GroupTable::Numbers *groups = nullptr;
    if (Replicas replicas(target->spec().mesh, target->tensor());
        isKept(target->tensor().role) && replicas.count() > 1)
      groups = &client.groups().ofBroadcast(replicas);
    target->noteWritten();
    client.run(activity, [&](int64_t rank) {
      Shard &own = target->shardAt(rank);
      own.lentChecksum.reset();
      if (target->shardRead(rank))
        target->upload(
            rank, values.type,
            [&](const TensorShard &shard, std::vector<std::byte> &staging) {
              return values.extract(shard, staging);
            });
      // Replicas have the same shard, so all of a group leave here or none
      // does.
      int64_t bytes = target->spec().bytesOf(rank);
      if (!groups || bytes == 0)
        return;
      client.communicatorOf(rank).broadcast(
          groups->at(rank - client.ownRanks().offset), own.memory.get(), bytes,
          /*stream=*/0);
      // A step's other streams do not wait for this one.
      client.deviceOf(rank).synchronize();
    });
  }
}

void Buffer::copyFrom(const Buffer &source) {
  requireCompatible(tensor(), source.tensor().type,
                    source.tensor().layout.shape());
  HostTensor value = source.read();
  write({this}, HostShards::global(value.type, value.shape, value.data));
}

void Buffer::generate(
    const std::vector<std::pair<Buffer *, const TensorInfo *>> &targets,
    uint64_t seed) {
  if (targets.empty())
    return;
  for (auto [target, original] : targets)
    target->noteWritten();
  Client &client = targets.front().first->client();
  client.run("drawing initial values", [&](int64_t rank) {
    for (auto [target, original] : targets) {
      client.recorderOf(rank).enter({});
      target->unshare(rank);
      target->shardAt(rank).lentChecksum.reset();
      target->upload(
          rank, original->type,
          [&](const TensorShard &shard, std::vector<std::byte> &staging) {
            staging.resize(shard.numElements() * byteWidth(original->type));
            generateShard(*original, seed, shard, staging.data());
            return std::span<const std::byte>(staging);
          });
    }
  });
}

void Buffer::upload(int64_t rank, DType sourceType, const Source &source) {
  int64_t bytes = spec().bytesOf(rank);
  if (bytes == 0)
    return;
  const Layout &layout = tensor().layout;
  Coordinates at = spec().mesh.coordinatesOf(rank);
  std::vector<std::byte> staging;
  std::span<const std::byte> values;
  // Of partial sums, the first has the value and the others have zeros.
  if (layout.reduction == Reduction::Sum &&
      at != spec().mesh.firstOf(at, layout.partial)) {
    staging.resize(bytes);
    values = staging;
  } else {
    values = source(spec().shardOf(rank), staging);
    if (sourceType != tensor().type)
      values = staging = convert(values, sourceType, tensor().type);
  }
  owner->deviceOf(rank).upload(shardAt(rank).memory.get(), values.data(),
                               bytes);
}

std::string Buffer::download(int64_t rank) const {
  owner->recorderOf(rank).enter({});
  reclaim(rank);
  std::string bytes(spec().bytesOf(rank), '\0');
  if (!bytes.empty())
    owner->deviceOf(rank).download(reinterpret_cast<std::byte *>(bytes.data()),
                                   shardAt(rank).memory.get(),
                                   std::ssize(bytes));
  return bytes;
}

void Buffer::downloadInto(int64_t rank, std::span<std::byte> global) const {
  TensorShard shard = spec().shardOf(rank);
  int64_t bytes = spec().bytesOf(rank);
  std::vector<StridedCopy> copies =
      shard.copies(shard, TensorShard::all(tensor().layout.shape()),
                   byteWidth(tensor().type));
  if (copies.front().bytes == bytes) {
    reclaim(rank);
    return owner->deviceOf(rank).download(global.data() +
                                              copies.front().toOffset,
                                          shardAt(rank).memory.get(), bytes);
  }
  std::string staging = download(rank);
  for (const StridedCopy &copy : copies)
    copy.run(global.data(),
             reinterpret_cast<const std::byte *>(staging.data()));
}

std::vector<std::string> Buffer::collect(bool withReplicas) const {
  requireValue();
  Replicas replicas(spec().mesh, tensor());
  return owner->gather("reading " + inQuotes(tensor().name), [&](int64_t rank) {
    bool isWanted = spec().bytesOf(rank) > 0 &&
                    (withReplicas || rank == replicas.firstOf(rank));
    return isWanted ? download(rank) : "";
  });
}

void Buffer::read(std::span<std::byte> data) const {
  requireSize(tensor(), data.size());
  requireValue();
  if (owner->numProcesses() > 1 || !tensor().layout.partial.empty())
    return joinShards(tensor(), spec().mesh, collect(/*withReplicas=*/false),
                      data);
  Replicas replicas(spec().mesh, tensor());
  owner->gather("reading " + inQuotes(tensor().name), [&](int64_t rank) {
    if (spec().bytesOf(rank) > 0 && rank == replicas.firstOf(rank))
      downloadInto(rank, data);
    return "";
  });
}

HostTensor Buffer::read() const {
  HostTensor host{tensor().type, tensor().layout.shape(),
                  std::vector<std::byte>(tensor().bytes())};
  read(host.data);
  return host;
}

bool Buffer::readAlone(std::span<std::byte> data) const {
  requireSize(tensor(), data.size());
  if (!hasValue())
    return false;
  if (owner->numProcesses() == 1) {
    read(data);
    return true;
  }
  int64_t rank = owner->ownRanks().offset;
  if (!tensor().layout.partial.empty() ||
      spec().bytesOf(rank) != tensor().bytes())
    return false;
  if (!data.empty())
    owner->runAlone("reading " + inQuotes(tensor().name), rank,
                    [&] { downloadInto(rank, data); });
  return true;
}

std::optional<std::pair<int64_t, int64_t>> Buffer::findUnequalReplicas() const {
  std::vector<std::string> all = collect(/*withReplicas=*/true);
  Replicas replicas(spec().mesh, tensor());
  for (int64_t rank = 0; rank < std::ssize(all); ++rank)
    if (!all[rank].empty() && all[rank] != all[replicas.firstOf(rank)])
      return std::pair(replicas.firstOf(rank), rank);
  return std::nullopt;
}

} // namespace distopt

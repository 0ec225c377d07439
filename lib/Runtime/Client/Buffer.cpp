// Who owns a buffer's memory: allocation, copy on write, and lending.

#include "distopt/Runtime/Client/Buffer.h"

#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

std::vector<Buffer> Buffer::allocate(const std::shared_ptr<Client> &client,
                                     const std::vector<Spec> &specs) {
  Interval own = client->ownRanks();
  std::vector<Buffer> buffers(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    buffers[i].owner = client;
    buffers[i].described = specs[i];
    buffers[i].shards.resize(own.size);
  }
  client->gather("allocating tensors", [&](int64_t rank) {
    for (Buffer &buffer : buffers) {
      // A rank outside a sub-mesh runs the same program on an empty shard.
      bool needsAddress =
          buffer.spec().isHeldBy(rank) || !buffer.spec().mesh.holds(rank);
      buffer.shards[rank - own.offset] = std::make_shared<Shard>(
          Shard{needsAddress ? buffer.allocateShard(rank) : nullptr});
    }
    return "";
  });
  return buffers;
}

Buffer::Shard &Buffer::shardAt(int64_t rank) const {
  return *shards.at(rank - owner->ownRanks().offset);
}

DeviceMemory Buffer::allocateShard(int64_t rank) const {
  Device &device = owner->deviceOf(rank);
  int64_t bytes = spec().bytesOf(rank);
  return tensor().offloaded ? device.allocateOnHost(bytes)
                            : device.allocate(bytes);
}

DeviceMemory Buffer::duplicate(int64_t rank, DeviceMemory into) const {
  Device &device = owner->deviceOf(rank);
  DeviceMemory copy = into ? std::move(into) : allocateShard(rank);
  device.copy(copy.get(), shardAt(rank).memory.get(),
              StridedCopy::contiguous(spec().bytesOf(rank)), /*stream=*/0);
  device.synchronize();
  return copy;
}

uint64_t Buffer::checksum(int64_t rank) const {
  Device &device = owner->deviceOf(rank);
  const std::byte *data = shardAt(rank).memory.get();
  int64_t bytes = spec().bytesOf(rank);
  std::vector<std::byte> staging;
  if (device.gpu() && !tensor().offloaded) {
    staging.resize(bytes);
    device.download(staging.data(), data, bytes);
    data = staging.data();
  }
  return checksumOf(asText({data, static_cast<size_t>(bytes)}));
}

void Buffer::reclaim(int64_t rank) const {
  Shard &shard = shardAt(rank);
  if (!shard.lentChecksum)
    return;
  // The copy comes first, so that no write can follow the comparison.
  if (shard.memory.use_count() > 1)
    shard.memory = duplicate(rank);
  if (checksum(rank) != *shard.lentChecksum)
    throw Error("rank ", rank, "'s shard of ", inQuotes(tensor().name),
                " was changed through a lent view, which is only for reading"
                "\nnote: write the tensor again, and copy a view before "
                "changing it");
  shard.lentChecksum.reset();
}

void Buffer::unshare(int64_t rank) {
  std::shared_ptr<Shard> &shard = shards.at(rank - owner->ownRanks().offset);
  bool isOwn = shard.use_count() == 1;
  if (!shard->memory || (isOwn && shard->memory.use_count() == 1))
    return;
  bool hasSpare = isOwn && shard->spare.use_count() == 1;
  shard = std::make_shared<Shard>(
      Shard{.memory = duplicate(rank, hasSpare ? shard->spare : nullptr),
            .lentChecksum = shard->lentChecksum,
            .spare = shard->isSnapshot ? shard->memory : nullptr});
}

const DeviceMemory &Buffer::acquire(int64_t rank, const TensorInfo &use) {
  // A step overwrites its results, so what a borrower did to them is harmless.
  if (use.role != Role::Result)
    reclaim(rank);
  if (use.written || use.role == Role::Result) {
    unshare(rank);
    shardAt(rank).lentChecksum.reset();
  }
  return shardAt(rank).memory;
}

DeviceMemory Buffer::lend(int64_t rank, bool isTrusted) const {
  requireValue();
  Interval own = owner->ownRanks();
  if (rank < own.offset || rank >= own.end() || !spec().isHeldBy(rank))
    throw Error("this process has no shard of ", inQuotes(tensor().name),
                " on rank ", rank);
  if (!tensor().layout.partial.empty())
    throw Error("the ranks hold partial values of ", inQuotes(tensor().name),
                ", which cannot be lent; read the global tensor");
  Shard &shard = shardAt(rank);
  owner->runAlone("lending " + inQuotes(tensor().name), rank, [&] {
    // Views of one unchanged shard share its memory.
    if (shard.lentChecksum && checksum(rank) != *shard.lentChecksum)
      reclaim(rank);
    if (!isTrusted && !shard.lentChecksum)
      shard.lentChecksum = checksum(rank);
  });
  return shard.memory;
}

DeviceMemory Buffer::snapshot(int64_t rank) const {
  DeviceMemory memory = lend(rank, /*isTrusted=*/true);
  shardAt(rank).isSnapshot = true;
  return memory;
}

void Buffer::assign(const Buffer &source) {
  source.requireValue();
  if (owner != source.owner || !spec().accepts(source.spec()))
    return copyFrom(source);
  shards = source.shards;
  noteWritten();
}

void Buffer::requireValue() const {
  if (!hasValue())
    throw Error("the buffer for ", inQuotes(tensor().name),
                " has no value yet");
}

} // namespace distopt

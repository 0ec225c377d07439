#include "Exchanger.h"

#include <map>

namespace distopt {

static bool isContiguous(const std::vector<StridedCopy> &copies) {
  return copies.size() == 1 && copies[0].rows == 1;
}

Exchanger::Exchanger(const Mesh &mesh, const instr::Exchange &exchange,
                     const Coordinates &at) {
  ExchangePlan plan(mesh, exchange.what, at);
  int64_t width = byteWidth(exchange.type), scratchUsed = 0;
  TensorShard source = plan.source.value_or(TensorShard()),
              target = plan.target.value_or(TensorShard());
  if (plan.kept)
    kept = plan.kept->copies(source, target, width);

  // Peers that want the same piece share one packed copy.
  std::map<TensorShard, Place> outgoing;
  for (const auto &[peer, piece] : plan.sends) {
    int64_t bytes = piece.numElements() * width;
    auto [entry, isNew] = outgoing.try_emplace(piece);
    std::vector<StridedCopy> copies = piece.copies(source, piece, width);
    if (isContiguous(copies)) {
      entry->second = {false, copies[0].fromOffset};
    } else if (isNew) {
      entry->second = {true, scratchUsed};
      for (const StridedCopy &copy : copies)
        packs.emplace_back(copy).toOffset += scratchUsed;
      scratchUsed += bytes;
    }
    messages.push_back({true, peer, nullptr, bytes});
    places.push_back(entry->second);
  }

  for (const auto &[peer, piece] : plan.receives) {
    int64_t bytes = piece.numElements() * width;
    messages.push_back({false, peer, nullptr, bytes});
    std::vector<StridedCopy> copies = piece.copies(piece, target, width);
    if (isContiguous(copies)) {
      places.push_back({false, copies[0].toOffset});
      continue;
    }
    places.push_back({true, scratchUsed});
    for (const StridedCopy &copy : copies)
      unpacks.emplace_back(copy).fromOffset += scratchUsed;
    scratchUsed += bytes;
  }
}

void Exchanger::run(Device &device, Communicator &communicator, Buffers buffers,
                    Stream stream) {
  for (const StridedCopy &copy : packs)
    device.copy(buffers.scratch, buffers.from, copy, stream);
  for (size_t i = 0; i < messages.size(); ++i) {
    std::byte *shard = messages[i].isSend ? buffers.from : buffers.to;
    messages[i].data =
        (places[i].inScratch ? buffers.scratch : shard) + places[i].offset;
  }
  if (!messages.empty())
    communicator.transfer(messages, stream);
  for (const StridedCopy &copy : kept)
    device.copy(buffers.to, buffers.from, copy, stream);
  for (const StridedCopy &copy : unpacks)
    device.copy(buffers.to, buffers.scratch, copy, stream);
}

} // namespace distopt

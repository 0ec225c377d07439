#include "TensorLoader.h"

#include "Initialization.h"
#include "WholeTensors.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

static std::vector<std::byte> convert(std::span<const std::byte> values,
                                      DType from, DType to) {
  int64_t count = std::ssize(values) / byteWidth(from);
  std::vector<std::byte> converted(count * byteWidth(to));
  for (int64_t i = 0; i < count; ++i)
    storeElement(to, converted.data(), i, loadElement(from, values.data(), i));
  return converted;
}

TensorLoader::TensorLoader(const Manifest &manifest, int64_t rank,
                           const RankResources &resources,
                           const Executor &executor)
    : manifest(manifest), rank(rank), device(*resources.device),
      communicator(*resources.communicator), executor(executor) {
  for (size_t i = 0; i < manifest.groups.size(); ++i)
    groups.try_emplace(Replicas(manifest.mesh, manifest.groups[i]),
                       executor.groupNumbers()[i]);
}

TensorShard TensorLoader::blockOf(const TensorInfo &tensor) const {
  const Mesh &mesh = manifest.meshOf(tensor);
  return TensorShard::of(tensor.layout, mesh, mesh.coordinatesOf(rank));
}

std::optional<TensorShard>
TensorLoader::blockRead(const TensorInfo &tensor) const {
  if (manifest.bytesOf(tensor, rank) == 0 ||
      (isKept(tensor.role) && rank != Replicas(manifest, tensor).firstOf(rank)))
    return std::nullopt;
  return blockOf(tensor);
}

void TensorLoader::requireValid(const TensorInfo &tensor,
                                const TensorPieces &values) const {
  std::optional<TensorShard> block = blockRead(tensor);
  if (!block)
    return;
  if (!values.covers(*block))
    throw Error("rank ", rank, " needs more of ", inQuotes(tensor.name),
                " than the rows that it was given");
  requireInBounds(tensor, values, *block);
}

void TensorLoader::supply(const TensorInfo &tensor,
                          const TensorPieces &values) {
  if (blockRead(tensor))
    upload(tensor, values.type,
           [&](const TensorShard &block, std::vector<std::byte> &staging) {
             return values.cut(block, staging);
           });
  // Every rank has its own source of the others: inputs and settings come anew
  // with each step, and constants with the bundle.
  if (!isKept(tensor.role))
    return;
  Replicas replicas(manifest, tensor);
  if (replicas.count() == 1)
    return;

  int group = groupOf(replicas);
  // Replicas have the same block, so a whole group leaves here or none of it.
  int64_t bytes = manifest.bytesOf(tensor, rank);
  if (bytes == 0)
    return;
  communicator.broadcast(group, executor.blockOf(tensor), bytes, /*stream=*/0);
  // A step's other streams do not wait for this one.
  device.synchronize();
}

void TensorLoader::generate(const TensorInfo &tensor,
                            const TensorInfo &original) {
  upload(tensor, original.type,
         [&](const TensorShard &block, std::vector<std::byte> &staging) {
           staging.resize(block.numElements() * byteWidth(original.type));
           generateBlock(original, manifest.seed, block, staging.data());
           return std::span<const std::byte>(staging);
         });
}

void TensorLoader::upload(const TensorInfo &tensor, DType sourceType,
                          const Source &source) {
  int64_t bytes = manifest.bytesOf(tensor, rank);
  if (bytes == 0)
    return;
  const Mesh &mesh = manifest.meshOf(tensor);
  const Layout &layout = tensor.layout;
  Coordinates at = mesh.coordinatesOf(rank);
  std::vector<std::byte> staging;
  std::span<const std::byte> values;
  // Of the pieces of a sum, the first has the value and the others zeros.
  if (layout.reduction == Reduction::Sum &&
      at != mesh.firstOf(at, layout.partial)) {
    staging.resize(bytes);
    values = staging;
  } else {
    values = source(blockOf(tensor), staging);
    if (sourceType != tensor.type)
      values = staging = convert(values, sourceType, tensor.type);
  }
  device.upload(executor.blockOf(tensor), values.data(), bytes);
}

void TensorLoader::downloadInto(const TensorInfo &tensor,
                                std::span<std::byte> whole) const {
  TensorShard block = blockOf(tensor);
  int64_t bytes = manifest.bytesOf(tensor, rank);
  std::vector<StridedCopy> copies = block.copies(
      block, TensorShard::all(tensor.layout.shape()), byteWidth(tensor.type));
  if (copies.front().bytes == bytes)
    return device.download(whole.data() + copies.front().toOffset,
                           executor.blockOf(tensor), bytes);
  std::vector<std::byte> staging(bytes);
  device.download(staging.data(), executor.blockOf(tensor), bytes);
  for (const StridedCopy &copy : copies)
    copy.run(whole.data(), staging.data());
}

int TensorLoader::groupOf(const Replicas &replicas) {
  auto [entry, isNew] = groups.try_emplace(replicas);
  if (isNew)
    entry->second = communicator.addGroup(replicas.groupOf(rank));
  return entry->second;
}

} // namespace distopt

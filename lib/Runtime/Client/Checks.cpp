#include "Checks.h"

#include "GlobalTensors.h"
#include "Replicas.h"
#include "distopt/Support/Error.h"

namespace distopt {

static Error failureOf(const TensorInfo &check, int64_t value) {
  constexpr std::string_view kPlaceholder = "{}";
  std::string message = check.check.value_or("");
  if (size_t place = message.find(kPlaceholder); place != std::string::npos)
    message.replace(place, kPlaceholder.size(), concat(value));
  return Error(message, "\nnote: the step has changed nothing");
}

void requireChecksPassed(Executable &executable, std::string_view activity) {
  const Manifest &manifest = executable.manifest();
  std::vector<const TensorInfo *> checks;
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.check)
      checks.push_back(&tensor);
  if (checks.empty())
    return;

  // All checks travel in one round, since a model may have one in each layer.
  auto sends = [&](int64_t rank, const TensorInfo &check) {
    return manifest.bytesOf(check, rank) > 0 &&
           rank == Replicas(manifest, check).firstOf(rank);
  };
  std::vector<std::string> sent =
      executable.client()->gather(activity, [&](int64_t rank) {
        std::string values;
        for (const TensorInfo *check : checks)
          if (sends(rank, *check))
            values += executable.internalBuffer(*check).download(rank);
        return values;
      });
  for (const TensorInfo *check : checks) {
    int64_t value = 0;
    std::vector<std::string> shards(sent.size());
    for (int64_t rank = 0; rank < std::ssize(sent); ++rank)
      if (sends(rank, *check)) {
        shards[rank] = sent[rank].substr(0, sizeof value);
        sent[rank].erase(0, sizeof value);
      }
    joinShards(*check, manifest.meshOf(*check), std::move(shards),
               std::as_writable_bytes(std::span(&value, 1)));
    if (value != 0)
      throw failureOf(*check, value);
  }
}

} // namespace distopt

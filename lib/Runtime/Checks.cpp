#include "Checks.h"

#include "Replicas.h"
#include "WholeTensors.h"
#include "distopt/Program/TensorNames.h"

namespace distopt {

void writeWaiver(Session &session) {
  if (const TensorInfo *waiver = session.manifest().findTensor(kWaiverName))
    session.write(*waiver, std::as_bytes(std::span(&session.waivesChecks, 1)));
}

static Error failureOf(const TensorInfo &check, int64_t value) {
  constexpr std::string_view kPlaceholder = "{}";
  std::string message = check.check.value_or("");
  if (size_t place = message.find(kPlaceholder); place != std::string::npos)
    message.replace(place, kPlaceholder.size(), concat(value));
  return Error(message, "\nnote: the step has changed nothing");
}

void requireChecksPassed(Session &session, std::string_view activity) {
  const Manifest &manifest = session.manifest();
  std::vector<const TensorInfo *> checks;
  for (const TensorInfo &tensor : manifest.tensors)
    if (tensor.check)
      checks.push_back(&tensor);
  if (checks.empty() || session.waivesChecks)
    return;

  // All checks travel in one round, since a model may have one in each layer.
  auto sends = [&](int64_t rank, const TensorInfo &check) {
    return manifest.bytesOf(check, rank) > 0 &&
           rank == Replicas(manifest, check).firstOf(rank);
  };
  std::vector<std::string> sent = session.gather(activity, [&](int64_t rank) {
    std::string values;
    for (const TensorInfo *check : checks)
      if (sends(rank, *check))
        values += session.download(*check, rank);
    return values;
  });
  for (const TensorInfo *check : checks) {
    int64_t value = 0;
    std::vector<std::string> pieces(sent.size());
    for (int64_t rank = 0; rank < std::ssize(sent); ++rank)
      if (sends(rank, *check)) {
        pieces[rank] = sent[rank].substr(0, sizeof value);
        sent[rank].erase(0, sizeof value);
      }
    joinBlocks(*check, manifest.meshOf(*check), std::move(pieces),
               std::as_writable_bytes(std::span(&value, 1)));
    if (value != 0)
      throw failureOf(*check, value);
  }
}

} // namespace distopt

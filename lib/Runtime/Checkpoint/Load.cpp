#include "../WholeTensors.h"
#include "Shards.h"
#include "distopt/Runtime/Checkpoint.h"
#include "distopt/Runtime/TensorNames.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {
namespace {

constexpr std::string_view kWeightsAlone =
    "\nnote: to start anew from its weights, load them alone";

/// Whether such state exists depends on the plan's precision or on the model's
/// mode, and not on the optimizer. Where one side lacks it, nothing is amiss.
bool isIncidental(std::string_view name) {
  return name == kLossScaleName || name == kSteadyStepsName ||
         name == kSkippedStepsName || name == kStepName || name == kSeedName ||
         name == stateName(parameterOfState(name), kMasterKey);
}

/// The program's tensors that are to be loaded, each original before its
/// copies.
std::vector<const TensorInfo *>
match(const Session &session, const CheckpointIndex &index, bool weightsOnly) {
  std::vector<const TensorInfo *> found;
  auto unused = index.tensors;
  for (const TensorInfo &tensor : session.manifest().tensors) {
    if (!isKept(tensor.role) || session.isRoundedCopy(tensor) ||
        (weightsOnly && tensor.role == Role::State))
      continue;
    auto saved = unused.extract(tensor.name);
    if (!saved && isIncidental(tensor.name))
      continue;
    if (!saved)
      throw Error("it has no tensor ", inQuotes(tensor.name),
                  tensor.role == Role::State ? kWeightsAlone : "");
    DType type = saved.mapped().type;
    if (saved.mapped().shape != tensor.layout.shape() ||
        (type != tensor.type && !(isFloat(type) && isFloat(tensor.type))))
      throw Error("its ", inQuotes(tensor.name), " is ", toString(type),
                  toString(saved.mapped().shape), ", but the program needs ",
                  toString(tensor.type), toString(tensor.layout.shape()));
    found.push_back(&tensor);
  }
  bool needsAllState = !weightsOnly && session.manifest().trains();
  for (const auto &[name, saved] : unused)
    if (saved.role != Role::State || (needsAllState && !isIncidental(name)))
      throw Error("it has ", inQuotes(name), ", which the program lacks",
                  saved.role == Role::State ? kWeightsAlone : "");
  std::ranges::stable_partition(
      found, [](const TensorInfo *tensor) { return !tensor->copyOf; });
  return found;
}

} // namespace

void loadCheckpoint(Session &session, const Path &folder, bool weightsOnly) {
  Shards shards(folder);
  std::vector<std::pair<const TensorInfo *, TensorPieces>> values;
  int64_t step = 0;
  std::vector<std::string> versions =
      session.gather("loading a checkpoint", [&](int64_t rank) -> std::string {
        if (rank != session.ownRanks().offset)
          return "";
        CheckpointIndex index = CheckpointIndex::read(folder);
        step = index.step;
        auto blaming = [&](const auto &work) {
          try {
            return work();
          } catch (const Error &error) {
            throw errorIn(folder, error.what());
          }
        };
        for (const TensorInfo *tensor :
             blaming([&] { return match(session, index, weightsOnly); })) {
          values.emplace_back(tensor,
                              shards.piecesOf(tensor->name,
                                              index.tensors.at(tensor->name),
                                              session.blocksRead(*tensor)));
          blaming([&] { requireRepresentable(*tensor, values.back().second); });
        }
        return concat(checksumOf(index.toJson()));
      });
  for (int64_t rank = 0; rank < std::ssize(versions); ++rank)
    if (!versions[rank].empty() && versions[rank] != versions[0])
      throw errorIn(folder, "ranks 0 and ", rank, " see different checkpoints");

  for (const auto &[tensor, pieces] : values)
    session.write(*tensor, pieces);
  if (!weightsOnly)
    session.stepsDone = step;
}

} // namespace distopt

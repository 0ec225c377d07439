// Loads a checkpoint under any plan. Each process first opens and verifies the
// saved shards that overlap its ranks' shards, and only when all have succeeded
// does any write. If 12 rows were saved in two shards and are loaded in three,
// the rank with rows 4 to 7 reads a part of both files.

#include "FrozenMoments.h"
#include "Matching.h"
#include "OptimizerRecord.h"
#include "ShardFiles.h"
#include "distopt/Runtime/Checkpoint/Checkpoint.h"
#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "lib/Runtime/Client/GlobalTensors.h"
#include "lib/Runtime/Session/FileErrors.h"

#include <algorithm>

namespace distopt {
namespace {

/// One process's part of a load. Making it reads and checks all that the
/// process needs, and only `apply` changes the session.
class PendingLoad {
public:
  PendingLoad(Session &session, const Path &folder,
              const CheckpointIndex &index, LoadOptions options)
      : session(session), index(index), weightsOnly(options.weightsOnly),
        shards(folder) {
    withErrorsIn(folder,
                 [&] { matching = Matching::of(session, index, weightsOnly); });
    for (const auto &[tensor, name] : matching.loaded)
      shards.open(index.tensors.at(name), session.shardsRead(*tensor));
    if (!weightsOnly)
      optimizerValues = recallOptimizer(session, index, shards);
    if (!weightsOnly && !options.dropsFrozenMoments)
      frozen = std::make_shared<FrozenMoments>(session, index, shards);
    for (const auto &[tensor, name] : matching.loaded) {
      values.push_back(shards.valuesOf(name, index.tensors.at(name),
                                       session.shardsRead(*tensor)));
      withErrorsIn(folder,
                   [&] { requireRepresentable(*tensor, values.back()); });
    }
    if (index.rows)
      rows = *index.rows;
    else
      withErrorsIn(folder,
                   [&] { addTimes(rows, index.step, session.rowsPerStep); });
  }

  void apply() {
    for (size_t i = 0; i < values.size(); ++i)
      session.write(*matching.loaded[i].first, values[i]);
    session.reset(matching.fresh);
    for (const auto &[tensor, value] : optimizerValues)
      session.write(*tensor, value.data);
    session.frozenMoments = frozen;

    Lineage &lineage = session.lineage;
    lineage.exportJson = index.exported ? toText(index.exported->toJson()) : "";
    if (weightsOnly)
      return;
    session.stepsDone = index.step;
    session.rowsDone = rows;
    if (!lineage.attempt.empty())
      lineage.ownAttempts.insert(std::exchange(lineage.attempt, {}));
    lineage.ancestors = index.ancestors;
    lineage.ancestors[index.attempt] = index.step;
  }

private:
  Session &session;
  CheckpointIndex index;
  bool weightsOnly;
  ShardFiles shards;
  Matching matching;
  /// The values of each of the loaded tensors.
  std::vector<HostShards> values;
  std::vector<std::pair<const TensorInfo *, HostTensor>> optimizerValues;
  std::shared_ptr<const FrozenMoments> frozen;
  int64_t rows = 0;
};

} // namespace

void loadCheckpoint(Session &session, const Path &folder, LoadOptions options) {
  std::optional<PendingLoad> load;
  auto prepareLoad = [&](int64_t rank) {
    std::string version;
    if (rank == session.client().ownRanks().offset)
      withCurrentIndex(folder, [&](const CheckpointIndex &index) {
        load.emplace(session, folder, index, options);
        version = concat(checksumOf(index.toJson()));
      });
    return version;
  };
  // Another job's save may fall between two processes' reads of the index.
  constexpr int kMostRounds = 5;
  for (int round = 1;; ++round) {
    std::vector<std::string> versions =
        session.client().gather("loading a checkpoint", prepareLoad);
    auto other = std::ranges::find_if(versions, [&](const std::string &each) {
      return !each.empty() && each != versions[0];
    });
    if (other == versions.end())
      return load->apply();
    if (round == kMostRounds)
      throw errorIn(folder, "ranks 0 and ", other - versions.begin(),
                    " see different checkpoints");
  }
}

} // namespace distopt

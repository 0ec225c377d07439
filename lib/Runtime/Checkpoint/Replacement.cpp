#include "Replacement.h"

#include "FrozenMoments.h"
#include "SavedNames.h"
#include "ShardFiles.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <cstring>
#include <unistd.h>

namespace distopt {
namespace {

constexpr std::string_view kOrOverwrite =
    "choose another folder, or overwrite it on purpose (--overwrite, or "
    "overwrite=True in Python)";

bool isOwnSave(const Lineage &lineage, const CheckpointIndex &earlier) {
  return (!lineage.attempt.empty() && earlier.attempt == lineage.attempt) ||
         lineage.ownAttempts.contains(earlier.attempt);
}

void requireAncestor(const Lineage &lineage, const CheckpointIndex &earlier,
                     const Path &folder) {
  auto ancestor = lineage.ancestors.find(earlier.attempt);
  if (ancestor != lineage.ancestors.end() && earlier.step <= ancestor->second)
    return;
  bool isRelated =
      ancestor != lineage.ancestors.end() ||
      std::ranges::any_of(earlier.ancestors, [&](const auto &each) {
        return lineage.ancestors.contains(each.first);
      });
  throw errorIn(
      folder,
      isRelated
          ? concat("it holds step ", earlier.step,
                   " of this run, but this job has not resumed from "
                   "there, so a save would lose that work")
          : concat("it holds another run's checkpoint, of step ", earlier.step),
      "\nnote: resume from it, ", kOrOverwrite);
}

/// Returns what a save would lose of a checkpoint that the session descends
/// from, or
/// "".
std::string findLoss(const SavedRun &run, const CheckpointIndex &earlier,
                     bool withAttachment) {
  auto isOptimizers = [](const auto &entry) {
    return entry.first.starts_with(kStatePrefix);
  };
  if (!run.manifest.trains() &&
      std::ranges::any_of(earlier.tensors, isOptimizers))
    return "it has an optimizer's state, which a program without an "
           "optimizer would lose";
  if (isOwnSave(run.lineage, earlier))
    return "";
  // Format 1 does not tell what it was trained on, so it counts as data.
  if (run.hasGeneratedBatch && !earlier.hasGeneratedBatch)
    return "it was trained on your data, but without --data or --inputs this "
           "job trains on a random batch";
  // A host that has state of its own, as Python has its optimizer, decides for
  // itself which weights have moments.
  if (withAttachment)
    return "";
  if (earlier.attachment)
    return "it has an attachment, such as Python's extra and its optimizer's "
           "groups, which this job's save would lose";
  if (auto frozen = findFrozenMoments(run.manifest, earlier);
      !run.frozenMoments && !frozen.empty())
    return concat("it has moments of ", inQuotes(frozen.begin()->second->name),
                  ", which a program that does not train it would lose");
  return "";
}

} // namespace

SavedRun::SavedRun(const Session &session)
    : manifest{.mesh = session.manifest().mesh,
               .tensors = session.manifest().tensors},
      lineage(session.lineage), hasGeneratedBatch(session.waivesChecks),
      frozenMoments(session.frozenMoments) {}

bool hasCheckpoint(const Path &folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / CheckpointIndex::kFile, ignored);
}

void requireCheckpointable(const Path &folder) {
  if (folder.empty())
    throw Error("a checkpoint needs the name of a folder");
  std::error_code ignored;
  Path existing = std::filesystem::absolute(folder);
  while (!std::filesystem::exists(existing, ignored) &&
         existing.has_relative_path())
    existing = existing.parent_path();
  if (!std::filesystem::is_directory(existing, ignored))
    throw errorIn(folder, "cannot write: ", existing.string(),
                  " is not a folder");
  if (access(existing.c_str(), W_OK) != 0)
    throw errorIn(folder, "cannot write: ", std::strerror(errno));
  try {
    if (hasCheckpoint(folder))
      CheckpointIndex::read(folder);
  } catch (const Error &error) {
    throw Error(
        error.what(),
        "\nnote: it is not replaced; remove it or choose another folder");
  }
}

void requireReplaceable(const SavedRun &run, const Path &folder,
                        bool withAttachment) {
  if (!hasCheckpoint(folder))
    return;
  CheckpointIndex earlier = CheckpointIndex::read(folder);
  if (!isOwnSave(run.lineage, earlier))
    requireAncestor(run.lineage, earlier, folder);
  if (std::string loss = findLoss(run, earlier, withAttachment); !loss.empty())
    throw errorIn(folder, loss, "\nnote: ", kOrOverwrite);
}

void requireReplaceable(const Session &session, const Path &folder,
                        bool withAttachment) {
  requireReplaceable(SavedRun(session), folder, withAttachment);
}

void requireNoDivergence(const SavedRun &run, const Path &folder,
                         const NonFiniteTensors &nonFinite) {
  if (nonFinite.empty() || !hasCheckpoint(folder))
    return;
  CheckpointIndex earlier = CheckpointIndex::read(folder);
  SavedNames names(earlier);
  ShardFiles shards(folder);
  for (const auto &[name, now] : nonFinite) {
    Finiteness before = Finiteness::Finite;
    if (std::optional<std::string> saved = names.find(name)) {
      HostShards values = shards.valuesOf(*saved, earlier.tensors.at(*saved));
      for (const HostShards::Shard &shard : values.shards)
        before =
            std::max(before, finitenessOf(values.type, asText(shard.data)));
    } else if (run.manifest.findTensor(name)->role == Role::Frozen) {
      // A new buffer replaces nothing.
      continue;
    }
    if (now > before)
      throw errorIn(folder, inQuotes(name), " holds ", toString(now),
                    ", so the checkpoint of step ", earlier.step,
                    ", where it does not, is kept\nnote: the run has "
                    "diverged; load that checkpoint, ",
                    kOrOverwrite);
  }
}

} // namespace distopt

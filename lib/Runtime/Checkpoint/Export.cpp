#include "SavedNames.h"
#include "ShardFiles.h"
#include "distopt/Runtime/Checkpoint/Checkpoint.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <set>

namespace distopt {
namespace {

constexpr const char *kModelFile = "model.safetensors";

ExportDescription allWeightsOf(const CheckpointIndex &index,
                               const Path &folder) {
  ExportDescription all{kModelFile};
  for (const auto &[name, tensor] : index.tensors) {
    if (tensor.role == Role::State)
      continue;
    auto [first, isNew] = all.tensors.emplace(withoutWrappers(name), name);
    if (!isNew)
      throw errorIn(folder, inQuotes(first->second), " and ", inQuotes(name),
                    " would both be exported as ", inQuotes(first->first));
  }
  return all;
}

/// Returns why the export cannot give what the model's loader reads, or "".
std::string findRefusal(const CheckpointIndex &index,
                        const ExportDescription &description) {
  if (index.exported)
    return index.exported->refusal;
  auto isPefts = [](const auto &entry) {
    return entry.first.starts_with("base_model.model.");
  };
  return std::ranges::any_of(description.tensors, isPefts)
             ? "the checkpoint is of a peft model, so from_pretrained would "
               "find none of its weights in this file"
             : "";
}

/// Where `transformers` finds none of the names that it expects, it only warns,
/// and draws random weights.
void requireLoadableName(const Path &file, const CheckpointIndex &index,
                         const ExportDescription &description) {
  std::string refusal = findRefusal(index, description);
  if (index.exported && refusal.empty() && file.filename() != description.file)
    throw errorIn(file, "this model's weights load only from a file named ",
                  description.file,
                  "\nnote: export to that name, or give just the folder");
  bool isLoadersName =
      file.filename() == kModelFile ||
      (index.exported && file.filename() == index.exported->file);
  if (!refusal.empty() && isLoadersName)
    throw errorIn(file, refusal,
                  "\nnote: load the checkpoint into a trainer and call "
                  "save_pretrained on the model, or export to another name "
                  "for load_state_dict");
}

void requireNoLoss(const Path &file, const Path &folder,
                   const CheckpointIndex &index, const FileSet &beside) {
  std::set<std::string> own = index.files();
  own.insert(CheckpointIndex::kFile);
  for (const std::string &name : own)
    if (isSamePlace(file, folder / name))
      throw errorIn(file,
                    "the export would replace the file of the checkpoint");

  for (const auto &[name, contents] : beside) {
    Path path = file.parent_path() / name;
    if (std::error_code ignored;
        std::filesystem::exists(path, ignored) && readFile(path) != contents)
      throw errorIn(path, "the export would replace it with other contents\n"
                          "note: remove it, or export to another folder");
  }
}

void writeWeights(const Path &file, const Path &folder,
                  const CheckpointIndex &index,
                  const ExportDescription &description) {
  ShardFiles shards(folder);
  TensorViews weights;
  for (const auto &[name, source] : description.tensors) {
    const CheckpointIndex::Tensor &tensor = index.tensors.at(source);
    weights[name] = {tensor.type, tensor.shape};
    shards.open(tensor, {TensorShard::all(tensor.shape)});
  }
  SafetensorsHeader header(weights);
  AtomicFile output(file);
  output.append(header.bytes);
  std::vector<std::byte> staging;
  for (const std::string &name : header.order) {
    const std::string &source = description.tensors.at(name);
    output.append(asText(
        shards.valuesOf(source, index.tensors.at(source))
            .extract(TensorShard::all(weights.at(name).shape), staging)));
  }
  output.commitDurably();
}

} // namespace

void exportCheckpoint(const Path &folder, const Path &target) {
  if (target.empty())
    throw Error("an export needs the name of a file or a folder");
  withCurrentIndex(folder, [&](const CheckpointIndex &index) {
    bool isDescribed = index.exported && index.exported->refusal.empty();
    ExportDescription description =
        isDescribed ? *index.exported : allWeightsOf(index, folder);
    std::error_code error;
    bool isFolder =
        !target.has_filename() || std::filesystem::is_directory(target, error);
    Path file = isFolder ? target / description.file : target;
    requireLoadableName(file, index, description);
    requireNoLoss(file, folder, index, description.beside);

    if (isFolder && !std::filesystem::create_directories(target, error) &&
        error)
      throw errorIn(target, "cannot write: ", error.message());
    writeWeights(file, folder, index, description);
    for (const auto &[name, contents] : description.beside)
      writeFile(file.parent_path() / name, contents);
  });
}

} // namespace distopt

#include "Index.h"

#include "distopt/Support/Checksum.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"
#include "distopt/Support/Spelling.h"
#include "distopt/Support/Text.h"
#include "distopt/TensorIO/TensorSet.h"

#include <charconv>
#include <set>

namespace distopt {
namespace {

constexpr std::string_view kFormat = "distopt checkpoint";

int64_t readCount(const Json &number) {
  if (!number.is_number_unsigned() || number.get<int64_t>() < 0)
    throw Error(toText(number), " is not a count");
  return number;
}

std::vector<Interval> readRuns(const Json &list, int64_t size) {
  std::vector<Interval> runs;
  for (const Json &pair : list) {
    int64_t begin = readCount(pair.at(0)), end = readCount(pair.at(1));
    if (begin < (runs.empty() ? 0 : runs.back().end()) || end <= begin ||
        end > size)
      throw Error("the ranges ", toText(list), " do not ascend within ", size);
    runs.push_back({begin, end - begin});
  }
  return runs;
}

/// A checksum that cannot be read matches no data.
uint64_t readChecksum(const std::string &digits) {
  uint64_t checksum = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), checksum, 16);
  return checksum;
}

std::string readFileName(const std::string &name, std::string_view extension) {
  if (!isPlainFileName(name) || !name.ends_with(extension))
    throw Error(inQuotes(name), " is not a file of the folder");
  return name;
}

CheckpointIndex::Shard readShard(const Json &entry, const Shape &shape) {
  CheckpointIndex::Shard shard{readFileName(entry.at("file"), ".safetensors")};
  const Json &ranges = entry.at("ranges");
  if (ranges.size() != shape.size())
    throw Error("a shard has the wrong number of dims");
  for (size_t dim = 0; dim < shape.size(); ++dim)
    shard.indices.dims.push_back(readRuns(ranges.at(dim), shape[dim]));
  shard.checksum = readChecksum(entry.at("checksum"));
  return shard;
}

/// The shards form a grid: on each dim, two have the same indices or none in
/// common. So distinct shards cannot overlap, and their sizes tell if any is
/// missing.
void requireTiling(const CheckpointIndex::Tensor &tensor) {
  std::set<TensorShard> distinct;
  int64_t elements = 0;
  for (const CheckpointIndex::Shard &shard : tensor.shards)
    if (distinct.insert(shard.indices).second)
      addTimes(elements, shard.indices.numElements());
  bool tiles = distinct.size() == tensor.shards.size() &&
               elements == product(tensor.shape);
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    std::set<std::vector<Interval>> slices;
    std::multiset<Interval> runs;
    for (const TensorShard &shard : distinct)
      if (slices.insert(shard.dims[dim]).second)
        runs.insert(shard.dims[dim].begin(), shard.dims[dim].end());
    for (int64_t end = 0; const Interval &run : runs)
      tiles &= std::exchange(end, run.end()) == run.offset;
  }
  if (!tiles)
    throw Error("its shards overlap, or leave a gap");
}

CheckpointIndex::Tensor readTensor(const Json &entry) {
  std::optional<Role> role = parseRole(entry.at("role").get<std::string>());
  std::optional<DType> type = parseDType(entry.at("dtype").get<std::string>());
  if (!role || !type)
    throw Error("its role or dtype is unknown");
  CheckpointIndex::Tensor tensor{*role, *type};
  for (const Json &size : entry.at("shape"))
    tensor.shape.push_back(readCount(size));
  if (!isWithinLimits(tensor.shape))
    throw Error("it is past the limit on a tensor's dims or size");
  for (const Json &shard : entry.at("blocks"))
    tensor.shards.push_back(readShard(shard, tensor.shape));
  requireTiling(tensor);
  if (entry.contains("updates"))
    tensor.updates = readCount(entry["updates"]);
  if (entry.contains("group"))
    tensor.group = readCount(entry["group"]);
  return tensor;
}

/// Reads what format 2 has added beside the tensors, which are read already.
void readRun(const Json &json, CheckpointIndex &index) {
  if (!json.at("rows").is_null())
    index.rows = readCount(json["rows"]);
  if (index.rows > INT64_MAX / 2)
    throw Error("its rows are invalid");
  json.at("tag").get_to(index.tag);
  json.at("attempt").get_to(index.attempt);
  for (const auto &item : json.at("ancestors").items())
    index.ancestors[item.key()] = readCount(item.value());
  for (const auto &item : json.at("settings").items())
    index.settings[item.key()] = {item.value().at("value"),
                                  item.value().at("initial")};
  index.hasGeneratedBatch = json.value("generated_batch", false);
  if (json.contains("attachment"))
    index.attachment = {readFileName(json["attachment"].at("file"), ".bin"),
                        readChecksum(json["attachment"].at("checksum"))};
  if (!json.contains("export"))
    return;
  index.exported = ExportDescription::fromJson(json["export"]);
  for (const auto &[name, source] : index.exported->tensors)
    if (!index.tensors.contains(source))
      throw Error("its export names ", inQuotes(source), ", which it lacks");
}

/// Returns all of the index but its tensors.
Json headOf(const CheckpointIndex &index) {
  Json head{{"format", kFormat},
            {"format_version", CheckpointIndex::kFormatVersion},
            {"step", index.step},
            {"rows", index.rows ? Json(*index.rows) : Json()},
            {"tag", index.tag},
            {"attempt", index.attempt},
            {"ancestors", index.ancestors},
            {"settings", Json::object()}};
  if (index.hasGeneratedBatch)
    head["generated_batch"] = true;
  for (const auto &[name, setting] : index.settings)
    head["settings"][name] = {{"value", setting.value},
                              {"initial", setting.initial}};
  if (index.attachment)
    head["attachment"] = {
        {"file", index.attachment->file},
        {"checksum", concat(std::hex, index.attachment->checksum)}};
  if (index.exported)
    head["export"] = index.exported->toJson();
  return head;
}

} // namespace

std::set<std::string> CheckpointIndex::files() const {
  std::set<std::string> names;
  for (const auto &[name, tensor] : tensors)
    for (const Shard &shard : tensor.shards)
      names.insert(shard.file);
  if (attachment)
    names.insert(attachment->file);
  return names;
}

std::string CheckpointIndex::toJson() const {
  // Each tensor gets a line.
  std::string lines;
  for (const auto &[name, tensor] : tensors) {
    Json shards = Json::array();
    for (const Shard &shard : tensor.shards) {
      Json ranges = Json::array();
      for (const std::vector<Interval> &runs : shard.indices.dims) {
        Json &dim = ranges.emplace_back(Json::array());
        for (Interval run : runs)
          dim.push_back({run.offset, run.end()});
      }
      shards.push_back({{"file", shard.file},
                        {"ranges", ranges},
                        {"checksum", concat(std::hex, shard.checksum)}});
    }
    Json entry{{"role", toString(tensor.role)},
               {"dtype", toString(tensor.type)},
               {"shape", tensor.shape}};
    if (tensor.updates)
      entry["updates"] = *tensor.updates;
    if (tensor.group)
      entry["group"] = *tensor.group;
    entry["blocks"] = std::move(shards);
    lines +=
        concat(lines.empty() ? "\n" : ",\n", toText(name), ":", toText(entry));
  }
  std::string head = toText(headOf(*this));
  head.back() = ',';
  return concat(head, R"("tensors":{)", lines, "\n}}\n");
}

CheckpointIndex CheckpointIndex::read(const Path &folder) {
  Path path = folder / kFile;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored))
    throw errorIn(
        folder,
        std::filesystem::is_directory(folder, ignored)
            ? "it has no index.json, so no checkpoint was completed there"
            : "there is no such checkpoint folder",
        TensorSet::isIn(folder)
            ? "\nnote: dist-run takes Hugging Face's weights by --inputs"
            : "");
  return fromJson(readText(path, limits::kTextBytes), path);
}

CheckpointIndex CheckpointIndex::fromJson(std::string_view text,
                                          const std::string &path) {
  Json json = parseJson(text, path);
  if (!json.is_object() || json["format"] != kFormat)
    throw errorIn(path, "it is not the index of a distopt checkpoint");
  Json version = json["format_version"];
  if (version != 1 && version != kFormatVersion)
    throw errorIn(path, "its format_version is ", toText(version),
                  ", but this version of distopt reads only 1 and ",
                  kFormatVersion);

  CheckpointIndex index;
  std::string part;
  try {
    index.step = readCount(json.at("step"));
    if (index.step > limits::kTensorElements || !json.at("tensors").is_object())
      throw Error("its step or its tensors are invalid");
    for (const auto &item : json.at("tensors").items()) {
      part = " at tensor " + inQuotes(item.key());
      index.tensors[item.key()] = readTensor(item.value());
    }
    part.clear();
    if (version == 1)
      index.tag = index.attempt = concat(std::hex, checksumOf(text));
    else
      readRun(json, index);
  } catch (const std::exception &error) {
    throw errorIn(path, "it is damaged", part, ": ", error.what());
  }
  return index;
}

void withCurrentIndex(const Path &folder,
                      const std::function<void(const CheckpointIndex &)> &use) {
  constexpr int kMostTries = 100;
  CheckpointIndex index = CheckpointIndex::read(folder);
  for (int tries = 0; tries < kMostTries; ++tries) {
    try {
      return use(index);
    } catch (const Error &) {
      std::string tag = index.tag;
      index = CheckpointIndex::read(folder);
      if (index.tag == tag)
        throw;
    }
  }
  throw errorIn(
      folder,
      "another job replaces its checkpoint faster than it can be opened");
}

} // namespace distopt

#include "Index.h"

#include "distopt/Runtime/TensorSet.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"
#include "distopt/Support/Spelling.h"
#include "distopt/Support/Text.h"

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

CheckpointIndex::Block readBlock(const Json &entry, const Shape &shape) {
  CheckpointIndex::Block block{entry.at("file")};
  if (Path(block.file).has_parent_path() ||
      !block.file.ends_with(".safetensors"))
    throw Error(inQuotes(block.file), " is not a file of the folder");
  const Json &ranges = entry.at("ranges");
  if (ranges.size() != shape.size())
    throw Error("a block has the wrong number of dims");
  for (size_t dim = 0; dim < shape.size(); ++dim)
    block.indices.dims.push_back(readRuns(ranges.at(dim), shape[dim]));
  // One that cannot be read matches no data.
  std::string digits = entry.at("checksum");
  std::from_chars(digits.data(), digits.data() + digits.size(), block.checksum,
                  16);
  return block;
}

/// The blocks form a grid: on each dim, two have the same indices or none in
/// common. So distinct ones cannot overlap, and their sizes tell if any is
/// missing.
void requireTiling(const CheckpointIndex::Tensor &tensor) {
  std::set<TensorBlock> distinct;
  int64_t elements = 0;
  for (const CheckpointIndex::Block &block : tensor.blocks)
    if (distinct.insert(block.indices).second)
      addTimes(elements, block.indices.numElements());
  bool tiles = distinct.size() == tensor.blocks.size() &&
               elements == product(tensor.shape);
  for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
    std::set<std::vector<Interval>> slices;
    std::multiset<Interval> runs;
    for (const TensorBlock &block : distinct)
      if (slices.insert(block.dims[dim]).second)
        runs.insert(block.dims[dim].begin(), block.dims[dim].end());
    for (int64_t end = 0; const Interval &run : runs)
      tiles &= std::exchange(end, run.end()) == run.offset;
  }
  if (!tiles)
    throw Error("its blocks overlap, or leave a gap");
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
  for (const Json &block : entry.at("blocks"))
    tensor.blocks.push_back(readBlock(block, tensor.shape));
  requireTiling(tensor);
  return tensor;
}

} // namespace

std::string CheckpointIndex::toJson() const {
  // A line for each tensor.
  std::string lines;
  for (const auto &[name, tensor] : tensors) {
    Json blocks = Json::array();
    for (const Block &block : tensor.blocks) {
      Json ranges = Json::array();
      for (const std::vector<Interval> &runs : block.indices.dims) {
        Json &dim = ranges.emplace_back(Json::array());
        for (Interval run : runs)
          dim.push_back({run.offset, run.end()});
      }
      blocks.push_back({{"file", block.file},
                        {"ranges", ranges},
                        {"checksum", concat(std::hex, block.checksum)}});
    }
    lines += concat(lines.empty() ? "\n" : ",\n", toText(name), ":",
                    toText({{"role", toString(tensor.role)},
                            {"dtype", toString(tensor.type)},
                            {"shape", tensor.shape},
                            {"blocks", blocks}}));
  }
  return concat(R"({"format":)", toText(kFormat), R"(,"format_version":)",
                kFormatVersion, R"(,"step":)", step, R"(,"tensors":{)", lines,
                "\n}}\n");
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
  if (json["format_version"] != kFormatVersion)
    throw errorIn(path, "its format_version is ",
                  toText(json["format_version"]),
                  ", but this version of distopt reads only ", kFormatVersion);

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
  } catch (const std::exception &error) {
    throw errorIn(path, "it is damaged", part, ": ", error.what());
  }
  return index;
}

} // namespace distopt

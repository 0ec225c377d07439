#include "WholeTensors.h"

#include "Reduce.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <iomanip>

namespace distopt {

void requireSize(const TensorInfo &tensor, size_t bytes) {
  if (std::cmp_not_equal(bytes, tensor.bytes()))
    throw Error("tensor ", inQuotes(tensor.name), " has ", tensor.bytes(),
                " bytes, not ", bytes);
}

void requireInBounds(const TensorInfo &tensor,
                     std::span<const std::byte> whole) {
  if (!tensor.bound && tensor.type != DType::Bool)
    return;
  int64_t bound = tensor.bound.value_or(2);
  for (int64_t i = 0; i < std::ssize(whole) / byteWidth(tensor.type); ++i) {
    double value = loadElement(tensor.type, whole.data(), i);
    if ((value < 0 || value >= static_cast<double>(bound)) &&
        value != tensor.ignored)
      throw Error("element ", i, " of ", inQuotes(tensor.name), " is ",
                  std::fixed, std::setprecision(0), value,
                  ", which is out of range: it must be from 0 to ", bound - 1,
                  tensor.ignored ? concat(", or ", *tensor.ignored) : "");
  }
}

std::span<const std::byte> cutBlock(const TensorInfo &tensor,
                                    std::span<const std::byte> whole,
                                    const TensorBlock &block,
                                    std::vector<std::byte> &staging) {
  int64_t width = byteWidth(tensor.type);
  std::vector<StridedCopy> copies =
      block.copies(TensorBlock::whole(tensor.layout.shape()), block, width);
  if (copies.size() == 1 && copies[0].rows == 1)
    return whole.subspan(copies[0].fromOffset, copies[0].bytes);
  staging.resize(block.numElements() * width);
  for (const StridedCopy &copy : copies)
    copy.run(staging.data(), whole.data());
  return staging;
}

void joinBlocks(const TensorInfo &tensor, const Mesh &mesh,
                std::map<int64_t, std::vector<std::byte>> blocks,
                std::span<std::byte> whole) {
  const Layout &layout = tensor.layout;
  TensorBlock all = TensorBlock::whole(layout.shape());
  for (auto &[rank, bytes] : blocks) {
    Coordinates at = mesh.coordinatesOf(rank);
    if (at != mesh.firstOf(at, layout.partial))
      continue;
    TensorBlock block = TensorBlock::of(layout, mesh, at);
    std::vector<const std::byte *> pieces;
    for (const Coordinates &member : mesh.group(at, layout.partial))
      pieces.push_back(blocks.at(mesh.rankAt(member)).data());
    if (pieces.size() > 1)
      reduceArrays(tensor.type, layout.reduction, pieces,
                   {0, block.numElements()}, bytes.data());
    for (const StridedCopy &copy :
         block.copies(block, all, byteWidth(tensor.type)))
      copy.run(whole.data(), bytes.data());
  }
}

} // namespace distopt

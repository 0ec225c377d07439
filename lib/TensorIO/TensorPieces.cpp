#include "distopt/TensorIO/TensorPieces.h"

namespace distopt {

TensorPieces TensorPieces::whole(DType type, const Shape &shape,
                                 std::span<const std::byte> data) {
  return {type, {{TensorShard::all(shape), data}}};
}

void TensorPieces::addRows(const Shape &shape, Interval rows,
                           std::span<const std::byte> data) {
  pieces.push_back({TensorShard::all(shape), data});
  pieces.back().block.dims.at(0) = {rows};
}

bool TensorPieces::covers(const TensorShard &block) const {
  int64_t found = 0;
  for (const Piece &piece : pieces)
    found += block.intersect(piece.block).numElements();
  return found == block.numElements();
}

void TensorPieces::copyOut(const TensorShard &block, std::byte *to) const {
  for (const Piece &piece : pieces)
    for (const StridedCopy &copy :
         block.intersect(piece.block)
             .copies(piece.block, block, byteWidth(type)))
      copy.run(to, piece.data.data());
}

std::span<const std::byte>
TensorPieces::cut(const TensorShard &block,
                  std::vector<std::byte> &staging) const {
  for (const Piece &piece : pieces) {
    if (block.intersect(piece.block).numElements() != block.numElements())
      continue;
    std::vector<StridedCopy> copies =
        block.copies(piece.block, block, byteWidth(type));
    if (copies.size() == 1 && copies[0].rows == 1)
      return piece.data.subspan(copies[0].fromOffset, copies[0].bytes);
  }
  staging.resize(block.numElements() * byteWidth(type));
  copyOut(block, staging.data());
  return staging;
}

} // namespace distopt

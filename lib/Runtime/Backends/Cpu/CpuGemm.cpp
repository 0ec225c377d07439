#include "CpuGemm.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {

constexpr int64_t kTileGrain = 16;

/// A tile of 16-bit floats has f32 copies in each core's scratch, so its sides
/// are bounded. They stay long enough that the copying costs little.
static int64_t longestNarrowSide(int64_t k) {
  constexpr int64_t kElementsOfACopy = 1 << 22;
  return std::clamp<int64_t>(kElementsOfACopy / k, 256, 1024);
}

std::unique_ptr<GemmTile> makeDenseFloatTile(const GemmShape &shape,
                                             TileUse use) {
  if (std::unique_ptr<GemmTile> tile =
          prefersAvx2Tiles() ? makeAvx2Tile(shape) : nullptr)
    return tile;
  if (use.isOnce || (!prefersAvx2Tiles() && gainsByPacking(shape)))
    return makePackingTile(shape);
  return makeOneDnnTile(shape, use.cores);
}

std::unique_ptr<GemmTile> makeFloatTile(const GemmShape &shape, TileUse use) {
  return skippingZeros(shape, makeDenseFloatTile(shape, use));
}

static std::unique_ptr<GemmTile> makeTile(const GemmShape &shape, TileUse use) {
  if (shape.inputType == DType::F64)
    return makeDoubleTile(shape);
  if (shape.inputType == DType::F32)
    return makeFloatTile(shape, use);
  return makeNarrowTile(shape, use);
}

CpuGemm::CpuGemm(const GemmShape &shape, TileUse use)
    : shape(shape), rows{shape.m, shape.m}, columns{shape.n, shape.n} {
  if (!shape.hasValidTypes())
    throw Error("the CPU has no GEMM from ", toString(shape.inputType), " to ",
                toString(shape.resultType));
  constexpr int64_t kLeastSharedFlops = 1 << 21;
  int64_t shares = shape.flops() < kLeastSharedFlops
                       ? 1
                       : ceilDiv(use.cores, product(shape.batch));
  for (Split *split : {&rows, &columns}) {
    int64_t pieces = (split == &rows) == (shape.m >= shape.n) ? shares : 1;
    if (byteWidth(shape.inputType) == 2)
      pieces =
          roundUp(ceilDiv(split->extent, longestNarrowSide(shape.k)), pieces);
    split->piece = std::min(
        split->extent, roundUp(ceilDiv(split->extent, pieces), kTileGrain));
  }

  for (bool fewRows : {false, true})
    for (bool fewColumns : {false, true}) {
      GemmShape tile = shape;
      tile.batch.clear();
      tile.m = fewRows ? shape.m % rows.piece : rows.piece;
      tile.n = fewColumns ? shape.n % columns.piece : columns.piece;
      if (tile.m > 0 && tile.n > 0)
        tiles[fewRows][fewColumns] = makeTile(tile, use);
    }
}

size_t CpuGemm::scratchBytes() const {
  size_t most = 0;
  for (const auto &row : tiles)
    for (const std::unique_ptr<GemmTile> &tile : row)
      most = std::max(most, tile ? tile->scratchBytes() : 0);
  return most;
}

bool CpuGemm::run(int core, int64_t item, GemmOperands operands,
                  std::byte *scratch) {
  auto take = [&](int64_t size) {
    return std::exchange(item, item / size) % size;
  };
  int64_t columnTile = take(columns.count()), rowTile = take(rows.count());
  int64_t row = rowTile * rows.piece, column = columnTile * columns.piece;
  int64_t a = row * shape.a.rowStride, b = column * shape.b.columnStride,
          c = row * shape.c.rowStride + column;
  for (size_t dim = shape.batch.size(); dim-- > 0;) {
    int64_t index = take(shape.batch[dim]);
    a += index * shape.a.batchStrides[dim];
    b += index * shape.b.batchStrides[dim];
    c += index * shape.c.batchStrides[dim];
  }
  operands.a += a * byteWidth(shape.inputType);
  operands.b += b * byteWidth(shape.inputType);
  operands.c += c * byteWidth(shape.resultType);
  if (shape.hasBias)
    operands.bias += column * byteWidth(shape.resultType);
  return tiles[rows.isShort(rowTile)][columns.isShort(columnTile)]->run(
      core, operands, scratch);
}

} // namespace distopt

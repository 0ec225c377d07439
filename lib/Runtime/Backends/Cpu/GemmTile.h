#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CPU_GEMMTILE_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CPU_GEMMTILE_H

#include "distopt/Runtime/Device/Device.h"

#include <memory>

namespace distopt {

/// A GEMM with no batch dims, which runs on one core. Different cores may run
/// the same tile at the same time.
class GemmTile {
public:
  virtual ~GemmTile() = default;

  virtual size_t scratchBytes() const = 0;
  /// Returns whether the multiplication succeeded.
  virtual bool run(int core, const GemmOperands &operands,
                   std::byte *scratch) = 0;
};

/// How a tile will be used.
struct TileUse {
  int cores = 1;
  /// Whether the tile runs only once, so that oneDNN's matmul would take longer
  /// to set up than it saves. Such a tile has no epilogue.
  bool isOnce = false;
};

/// Returns the length of equal blocks that are no longer than about `most`.
constexpr int64_t blockLength(int64_t size, int64_t most, int64_t grain) {
  return roundUp(ceilDiv(size, ceilDiv(size, most)), grain);
}

/// Keeps oneDNN from starting threads for the calls of this one.
void confineOneDnnToThisThread();

/// Returns the fastest tile for f32 operands on this CPU.
std::unique_ptr<GemmTile> makeFloatTile(const GemmShape &shape, TileUse use);
/// Returns the fastest of those that multiply zeros like any other number.
std::unique_ptr<GemmTile> makeDenseFloatTile(const GemmShape &shape,
                                             TileUse use);
/// Returns a tile that leaves out the rows and the terms that are zero, and
/// runs `dense` if there are few.
std::unique_ptr<GemmTile> skippingZeros(const GemmShape &shape,
                                        std::unique_ptr<GemmTile> dense);
/// Returns a tile of oneDNN's matmul with an f32 result, or null if the
/// operands are of a 16-bit type that oneDNN does not multiply with this CPU's
/// own instructions.
std::unique_ptr<GemmTile> makeOneDnnTile(const GemmShape &shape, int cores);
/// Returns a tile with no epilogue that calls oneDNN's `sgemm`.
std::unique_ptr<GemmTile> makePackingTile(const GemmShape &shape);
/// Whether that is faster than oneDNN's matmul. With AVX-512, the matmul reads
/// a row-major `b` where it lies, which for large matrices costs about a tenth.
bool gainsByPacking(const GemmShape &shape);
/// Returns a tile that runs our own f32 kernel, or null if the CPU lacks AVX2,
/// or if the GEMM is small or has an epilogue.
std::unique_ptr<GemmTile> makeAvx2Tile(const GemmShape &shape);
/// Whether that kernel is faster than oneDNN's on this CPU.
bool prefersAvx2Tiles();
/// Returns a tile for 16-bit operands, which oneDNN 2.6 refuses on CPUs without
/// AVX-512.
std::unique_ptr<GemmTile> makeNarrowTile(const GemmShape &shape, TileUse use);
/// Returns a tile for f64, which oneDNN lacks.
std::unique_ptr<GemmTile> makeDoubleTile(const GemmShape &shape);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CPU_GEMMTILE_H

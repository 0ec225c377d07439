// Splits a long reduction with few outputs into a tree of two levels, without
// atomics. One sequential loop is split, and its outer half becomes a parallel
// loop over *parts*, whose results go to a temporary. A last section reduces
// the temporary.
//
// For example, the sum of 1,048,581 floats would keep one block of a GPU busy.
// It becomes three sections:
//
//   t[64] = sum(x[1048576 : 1048581])                 // the remainder
//   t[p]  = sum(x[16384 * p : 16384 * (p + 1)])       // for p < 64
//   y     = sum(t[0 : 65])

#include "SplitReduction.h"

using namespace mlir;

namespace distopt::exec {
namespace {

/// Returns the number of parts into which to split each output's reduction, so
/// that a GPU has enough blocks to run.
int64_t partsWanted(const KernelSection &section) {
  constexpr int64_t kEnoughBlocks = 128, kWantedBlocks = 1024;
  constexpr int64_t kLeastElementsOfABlock = 1 << 14, kColumnsOfABlock = 128;
  int64_t outputs = section.iterations(/*sequential=*/false).typical();
  int64_t blocks = section.loops.back().sequential
                       ? outputs
                       : ceilDiv(outputs, kColumnsOfABlock);
  if (blocks == 0 || blocks >= kEnoughBlocks)
    return 1;
  return std::min(kWantedBlocks,
                  section.iterations().typical() / kLeastElementsOfABlock) /
         blocks;
}

/// The outermost sequential loop that has two iterations for each part, or else
/// the longest.
size_t loopToSplit(const KernelSection &section, int64_t parts) {
  return std::ranges::max_element(
             section.loops, {},
             [&](KernelSection::Loop loop) {
               return loop.sequential ? std::min(loop.size.typical(), 2 * parts)
                                      : 0;
             }) -
         section.loops.begin();
}

/// Redirects `section`, whose `loop` goes over the parts, to a temporary with
/// room for `parts` parts. Returns the section that reduces the temporary to
/// the original result.
KernelSection deferResult(KernelSection &section, size_t loop, Size parts,
                          Lowering &lowering) {
  KernelSection::Access &result = section.writes.front();
  KernelSection last{.origin = section.origin, .reduction = section.reduction};
  KernelSection::Linear resultPosition{result.position.constant, {}};
  Sizes shape;
  for (auto [number, each] : llvm::enumerate(section.loops)) {
    if (each.sequential)
      continue;
    shape.push_back(number == loop ? parts : each.size);
    last.loops.push_back({shape.back(), /*sequential=*/number == loop});
    resultPosition.scales.push_back(result.position.scales[number]);
  }
  Buffer partial =
      lowering.allocate(dist::withShape(result.buffer.type, shape));
  Sizes strides = rowMajorStrides(shape);
  Value part = last.body->addArgument(partial.type.getElementType(),
                                      section.origin->getLoc());
  last.reads.push_back({partial, {0, strides}, part});
  last.writes.push_back({result.buffer, resultPosition, part});

  result.buffer = partial;
  result.position.constant = 0;
  auto stride = strides.begin();
  for (auto [each, scale] : llvm::zip(section.loops, result.position.scales))
    scale = each.sequential ? 0 : *stride++;
  return last;
}

} // namespace

std::vector<KernelSection> splitReduction(KernelSection section,
                                          Lowering &lowering) {
  // With fewer parts, another launch costs more than it gains.
  constexpr int64_t kLeastParts = 4;
  int64_t wanted = section.reduction ? partsWanted(section) : 1;
  size_t loop = loopToSplit(section, wanted);
  std::vector<KernelSection> sections;
  if (wanted < kLeastParts ||
      section.loops[loop].size.typical() < 2 * kLeastParts) {
    sections.push_back(std::move(section));
    return sections;
  }

  // A power of two keeps the parts aligned, and divides most sizes.
  Size size = section.loops[loop].size;
  int64_t length =
      std::bit_floor<uint64_t>(std::max<int64_t>(size.typical() / wanted, 2));
  // The remainder is a section of its own, whose loop must have at least two
  // iterations.
  Size fullParts = size / length - (size % length == 1 ? 1 : 0);
  std::optional<KernelSection> rest;
  if (fullParts * length != size) {
    rest = section.clone();
    rest->flops = 0;
    rest->skip(loop, fullParts * length);
  }
  section.splitLoop(loop, length);
  section.loops[loop] = {fullParts, /*sequential=*/false};
  KernelSection last =
      deferResult(section, loop, fullParts + (rest ? 1 : 0), lowering);

  if (rest) {
    KernelSection::Access &write = rest->writes.front();
    write.buffer = section.writes.front().buffer;
    Sizes scales = section.writes.front().position.scales;
    write.position.constant = fullParts * scales[loop];
    scales.erase(scales.begin() + loop);
    write.position.scales = scales;
    sections.push_back(std::move(*rest));
  }
  sections.push_back(std::move(section));
  sections.push_back(std::move(last));
  return sections;
}

} // namespace distopt::exec

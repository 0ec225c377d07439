#ifndef DISTOPT_PASSES_TARGETS_CUDA_KERNELWRITER_H
#define DISTOPT_PASSES_TARGETS_CUDA_KERNELWRITER_H

#include "distopt/Support/Error.h"
#include "passes/Targets/Kernels/LoopNest.h"

namespace distopt {

/// Writes the parts of a CUDA kernel that do not depend on how its threads
/// share the work.
///
/// A thread works on a *pack* at a time: `width()` iterations of the innermost
/// loop, which one vector load or store moves. In the generated text, `p0` is a
/// view, `s0` a scalar, `n0` a size that is a formula, `i0` the counter of a
/// loop, and `e` the number of an element in its pack.
class KernelWriter {
public:
  using Operand = LoopNest::Operand;
  using Section = LoopNest::Section;

  /// Packs have one element until `usePacks` is called.
  explicit KernelWriter(const LoopNest &nest);

  /// Makes packs as wide as the views allow, given their alignments in bytes.
  void usePacks(llvm::ArrayRef<int64_t> alignments);
  int64_t width() const { return packWidth; }
  /// Returns the iterations of `loops`, with the innermost loop counted in
  /// packs.
  Size packsIn(llvm::ArrayRef<size_t> loops) const;
  /// Whether one access moves the operand's whole pack.
  bool isPacked(const Operand &operand) const;

  /// Returns a size as an index. A formula becomes an argument of the kernel.
  std::string indexOf(Size size);
  const Sizes &formulas() const { return arguments; }

  template <typename... Parts>
  void line(const Parts &...parts) {
    text += concat(std::string(2 * depth, ' '), parts..., "\n");
  }
  template <typename... Parts>
  void open(const Parts &...parts) {
    line(parts..., " {");
    ++depth;
  }
  void close();
  /// Opens a loop that is unrolled, so that arrays it indexes stay in
  /// registers.
  void openUnrolled(const char *counter, int64_t count);
  /// Opens the loop in which one of `lanes` threads takes its share of the
  /// sequential loops.
  void openSequentialLoop(int64_t lanes);

  /// Defines a constant that is wide enough for any position.
  void defineIndex(const std::string &name, const std::string &expression);
  /// `blockIdx.x` times `perBlock`, with no overflow.
  std::string firstOfBlock(int64_t perBlock) const;
  /// Defines the counters of `loops` from `flat`, which numbers their packs in
  /// row-major order.
  void defineCounters(const std::string &flat, llvm::ArrayRef<size_t> loops);

  /// A name that the text does not have yet.
  std::string freshName(const char *prefix);
  std::string packType(const Operand &operand) const;
  /// The operand's element in memory, at the counters.
  std::string inMemory(const Operand &operand);
  /// A lambda that combines two values as the section does.
  static std::string combinerOf(const Section &section);

  /// Makes later code use the expression `place` for the view's element, or the
  /// view's memory if `place` is empty. Returns the previous place.
  std::string redirect(mlir::Value view, std::string place);
  std::string placeOf(const Operand &operand);
  /// Keeps the view's packs in the registers `pack` from section to section, so
  /// that only the first section to use them loads them.
  void hold(mlir::Value view, std::string pack);
  bool holds(mlir::Value view) const { return held.contains(view); }

  /// Runs a section on the element at the counters.
  void writeElement(const Section &section);
  /// Runs a section on the pack at the counters, with its loads and stores.
  void writePack(const Section &section);
  /// The element of a pack that `writePack` is at.
  std::string elementOf(const std::string &pack) const;
  /// Stores a pack to the operand's memory, in one access if it is contiguous.
  void storePack(const Operand &operand, const std::string &pack);

  /// Returns the text of the kernel, for blocks of `threads` threads.
  std::string finish(const std::string &symbol, int64_t threads) const;

  const LoopNest &nest;

private:
  std::string nameOf(Size formula);
  void forEachElement(llvm::function_ref<void()> write);
  void define(mlir::Value value, const std::string &expression);

  const char *indexType;
  Sizes arguments;
  int64_t packWidth = 1;
  std::string text;
  int depth = 1;
  int nextName = 0;
  /// The expression of each loop's counter.
  std::vector<std::string> counters;
  llvm::DenseMap<mlir::Value, std::string> names, places, held;
  /// The held views that some section has loaded or computed.
  llvm::DenseSet<mlir::Value> filled;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_CUDA_KERNELWRITER_H

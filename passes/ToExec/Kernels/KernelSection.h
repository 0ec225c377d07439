#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_KERNELSECTION_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_KERNELSECTION_H

#include "distopt/Passes/ToExec/Kernels/KernelBuilder.h"

namespace distopt::exec {

/// One loop nest of a kernel: a draft whose loops are in order. A section
/// becomes one `linalg.generic`, in a kernel of its own or fused with other
/// sections over the same rows.
struct KernelSection {
  struct Loop {
    Size size = 1;
    bool sequential = false;
  };

  /// A linear function of the loops.
  struct Linear {
    Size constant = 0;
    Sizes scales;

    bool operator==(const Linear &) const = default;
  };

  struct Access {
    Buffer buffer;
    Linear position;
    /// The placeholder of the element that is read, or the value that is
    /// written.
    mlir::Value value;
  };

  Size iterations() const { return iterations(false) * iterations(true); }
  Size iterations(bool sequential) const;

  /// Splits `loop` into an inner loop of `minor` iterations and an outer loop.
  /// Iterations that are left over are dropped.
  void splitLoop(size_t loop, Size minor);
  /// Leaves out the loop's first `count` iterations.
  void skip(size_t loop, Size count);
  KernelSection clone() const;

  /// The op whose lowering built the section.
  mlir::Operation *origin = nullptr;
  Size flops = 0;
  /// The loops, outermost first. Each has several iterations.
  std::vector<Loop> loops;

  // The rest is as in a `KernelDraft`.
  std::unique_ptr<mlir::Block> body = std::make_unique<mlir::Block>();
  std::vector<Access> reads, writes;
  std::vector<KernelDraft::IndexedBuffer> indexedBuffers;
  std::vector<std::pair<Linear, mlir::Value>> positions;
  std::vector<std::pair<mlir::Value, mlir::Value>> scalars;
  std::optional<Reduction> reduction;
};

/// The sections of one kernel, in the order in which they run.
using KernelSections = std::vector<KernelSection>;

/// Returns the section's reads, followed by its writes.
inline auto accessesOf(const KernelSection &section) {
  return llvm::concat<const KernelSection::Access>(section.reads,
                                                   section.writes);
}

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_KERNELSECTION_H

#ifndef DISTOPT_PROGRAM_BUNDLE_H
#define DISTOPT_PROGRAM_BUNDLE_H

#include "distopt/Program/Manifest.h"
#include "distopt/Support/Files.h"

#include <memory>

namespace distopt {

/// The calling convention of every CPU kernel. It runs items [begin, end).
using CpuKernel = void(std::byte *const *buffers, const int64_t *scalars,
                       int64_t begin, int64_t end);

/// A compiled program: the manifest, and the files that lie beside it.
struct Bundle {
  static constexpr const char *kManifestFile = "manifest.json";
  /// This optional file reveals damage to the others.
  static constexpr const char *kChecksumsFile = "checksums.json";
  /// The single-device program, against which `dist-run --check` compares. It
  /// is empty if compilation was resumed from a phase.
  static constexpr const char *kSourceFile = "source.mlir";
  static constexpr const char *kConstantsFile = "constants.safetensors";
  static constexpr const char *kCpuKernelsFile = "kernels.so";
  static constexpr const char *kCudaSourceFile = "kernels.cu";

  Manifest manifest;
  FileSet files;

  /// The CPU kernels in the manifest's order, if they were compiled into this
  /// process. Otherwise this is empty, and `files` has the kernels.
  std::vector<CpuKernel *> cpuKernels;
  /// Keeps the code of `cpuKernels` alive.
  std::shared_ptr<void> cpuCode;

  /// The name of a CUDA kernel's machine code: `kernels.SYMBOL.ARCH.cubin`. In
  /// a bundle of format 1, all kernels share `kernels.ARCH.cubin`.
  std::string cubinFile(const KernelInfo &kernel) const;
  /// Returns the contents of a file that the bundle must have.
  const std::string &file(const std::string &name) const;
  /// Returns a hash that is equal for bundles that do the same.
  uint64_t fingerprint() const;

  static Bundle load(const Path &folder);
  void save(const Path &folder) const;
};

} // namespace distopt

#endif // DISTOPT_PROGRAM_BUNDLE_H

#ifndef DISTOPT_LIB_RUNTIME_CPU_CPUGEMM_H
#define DISTOPT_LIB_RUNTIME_CPU_CPUGEMM_H

#include "distopt/Runtime/Device.h"

#include <memory>

namespace distopt {

/// One shape of GEMM, cut into items that oneDNN runs on one core each. The
/// rank shares its cores out itself, so oneDNN's own threads stay idle and do
/// not compete with other ranks.
class CpuGemm {
public:
  CpuGemm(const GemmShape &shape, int cores);
  CpuGemm(CpuGemm &&) noexcept;
  ~CpuGemm();

  /// Every thread calls this before it makes or runs a GEMM.
  static void confineToThisThread();

  struct Buffers {
    const std::byte *a, *b;
    std::byte *c, *scratch;
  };

  int64_t items() const { return product(shape.batch) * panels; }
  /// What each core needs.
  size_t scratchBytes() const;
  /// Returns whether it succeeded.
  bool run(int core, int64_t item, Buffers buffers);

private:
  class Panel;

  GemmShape shape;
  /// Each matrix of C is cut into so many panels of rows, or of columns.
  int64_t panels = 1;
  int64_t panelSize = 1;
  bool cutsRows = true;
  /// The last panel may be smaller than the others.
  std::unique_ptr<Panel> full, last;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CPU_CPUGEMM_H

#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CPU_CPUGROUPEDGEMM_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CPU_CPUGROUPEDGEMM_H

#include "CpuGemm.h"
#include "distopt/Program/GroupedGemm.h"

namespace distopt {

/// A grouped GEMM, whose groups are split into tiles anew for each call. A
/// group gets tiles in proportion to its rows, so all cores have work however
/// lopsided the groups are.
class CpuGroupedGemm final : public PreparedRoutine {
public:
  CpuGroupedGemm(const Routine &routine, int cores)
      : grouped(routine), cores(cores) {}

  /// Reads the groups' ends, and clears the part of the result that no GEMM
  /// writes. Returns the size of the scratch that each core needs.
  size_t begin(std::span<std::byte *const> buffers);
  int64_t items() const { return groups.empty() ? 0 : groups.back().endItem; }
  /// Computes tile number `item`, and returns whether that succeeded.
  bool run(int core, int64_t item, std::byte *scratch);

private:
  struct Group {
    CpuGemm gemm;
    GemmOperands operands;
    int64_t rows, endItem = 0;
  };

  GroupedGemm grouped;
  int cores;
  std::vector<Group> groups;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CPU_CPUGROUPEDGEMM_H

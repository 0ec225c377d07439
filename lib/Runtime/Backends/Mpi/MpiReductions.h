#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_MPI_MPIREDUCTIONS_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_MPI_MPIREDUCTIONS_H

#include "distopt/Support/DType.h"

#include <mpi.h>

namespace distopt {

struct MpiReduction {
  MPI_Datatype type;
  MPI_Op op;
};

/// Returns MPI's own sum for f32 and f64, and otherwise an operator that
/// combines as the threaded ranks do: MPI has no 16-bit floats, may saturate
/// small integers, and lets the order of the operands decide whether a maximum
/// keeps a NaN.
MpiReduction mpiReductionOf(DType type, Reduction reduction);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_MPI_MPIREDUCTIONS_H

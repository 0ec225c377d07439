#include "MpiReductions.h"

#include "Check.h"
#include "lib/Runtime/Device/HostReduction.h"

#include <algorithm>

namespace distopt {
namespace {

constexpr size_t kNumTypes = static_cast<size_t>(DType::U64) + 1;

/// An operator learns nothing but the datatype, so each `DType` has its own.
const std::array<MPI_Datatype, kNumTypes> &datatypes() {
  static const auto all = [] {
    std::array<MPI_Datatype, kNumTypes> made{};
    for (size_t i = 0; i < kNumTypes; ++i) {
      int width = static_cast<int>(byteWidth(static_cast<DType>(i)));
      checkMpi(MPI_Type_contiguous(width, MPI_BYTE, &made[i]), "define a type");
      checkMpi(MPI_Type_commit(&made[i]), "define a type");
    }
    return made;
  }();
  return all;
}

template <Reduction Kind>
// NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's.
void combine(void *other, void *running, int *count, MPI_Datatype *datatype) {
  auto type = static_cast<DType>(std::ranges::find(datatypes(), *datatype) -
                                 datatypes().begin());
  std::array<const std::byte *, 2> sources{static_cast<std::byte *>(other),
                                           static_cast<std::byte *>(running)};
  reduceArrays(type, Kind, sources, {0, *count},
               static_cast<std::byte *>(running));
}

template <Reduction Kind>
MPI_Op operatorOf() {
  static MPI_Op op = [] {
    MPI_Op made = MPI_OP_NULL;
    checkMpi(MPI_Op_create(combine<Kind>, /*commute=*/1, &made),
             "define an operator");
    return made;
  }();
  return op;
}

} // namespace

MpiReduction mpiReductionOf(DType type, Reduction reduction) {
  if (reduction == Reduction::Sum && type == DType::F32)
    return {MPI_FLOAT, MPI_SUM};
  if (reduction == Reduction::Sum && type == DType::F64)
    return {MPI_DOUBLE, MPI_SUM};
  MPI_Datatype datatype = datatypes()[static_cast<size_t>(type)];
  if (reduction == Reduction::Sum)
    return {datatype, operatorOf<Reduction::Sum>()};
  return {datatype, reduction == Reduction::Max ? operatorOf<Reduction::Max>()
                                                : operatorOf<Reduction::Min>()};
}

} // namespace distopt

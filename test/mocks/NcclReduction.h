#ifndef DISTOPT_TEST_MOCKS_NCCLREDUCTION_H
#define DISTOPT_TEST_MOCKS_NCCLREDUCTION_H

#include <cstddef>
#include <nccl.h>
#include <span>

namespace distopt::mocks {

/// Returns the size of one element. It throws for a type that the mock lacks.
size_t elementBytes(ncclDataType_t type);

/// Combines `from` into `into` as NCCL does: each step rounds to the elements'
/// type, and a maximum or minimum discards NaN.
void reduceInto(std::span<std::byte> into, const std::byte *from,
                ncclDataType_t type, ncclRedOp_t reduction);

} // namespace distopt::mocks

#endif // DISTOPT_TEST_MOCKS_NCCLREDUCTION_H

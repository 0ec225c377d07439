#ifndef DISTOPT_PROGRAM_DESCRIBE_H
#define DISTOPT_PROGRAM_DESCRIBE_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// Describes an instruction in a few words, for messages and traces, such as
/// `all_reduce over dp of F32[64]`.
std::string describe(const Manifest &manifest, const Instruction &instruction);

/// Returns text such as `dp, mp`.
std::string describe(const Mesh &mesh, const Axes &axes);

/// Returns text such as `rank 3, dp 1, mp 1`.
std::string describeRank(const Mesh &mesh, int64_t rank);

} // namespace distopt

#endif // DISTOPT_PROGRAM_DESCRIBE_H

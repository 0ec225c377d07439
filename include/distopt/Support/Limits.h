#ifndef DISTOPT_SUPPORT_LIMITS_H
#define DISTOPT_SUPPORT_LIMITS_H

#include <cstdint>

/// The limits on what users' files may hold. `docs/limits.md` lists them.
namespace distopt::limits {

constexpr int64_t kMeshAxes = 32;
constexpr int64_t kMicroBatches = 1 << 16;
constexpr int64_t kTensorDims = 24;
constexpr int64_t kTensorElements = int64_t{1} << 48;
/// The bytes of all of a program's values together, so that no sum of sizes
/// overflows.
constexpr int64_t kProgramBytes = int64_t{1} << 62;
/// The size of a dim along which an exchange has a stride, since the exchange
/// lists each index.
constexpr int64_t kStridedIndices = 1 << 24;
/// The elements of a literal that is written as one value but stored in full.
constexpr int64_t kRepeatedElements = 1 << 24;
/// The verifier keeps a clock for each pair of streams.
constexpr int64_t kStreams = 1 << 10;
constexpr int64_t kEvents = 1 << 20;

/// Levels of brackets, in JSON and in IR.
constexpr int kNesting = 128;
/// The verifier plays each loop twice, for each run of the one around it.
constexpr int kNestedLoops = 16;
/// The size of a plan's or a cluster's file.
constexpr int64_t kSettingsBytes = 1 << 26;
/// The size of a program, a manifest or a checkpoint's index.
constexpr int64_t kTextBytes = (int64_t{1} << 31) - 1;
/// The limit that safetensors' own reader has.
constexpr int64_t kTensorHeaderBytes = 100'000'000;

} // namespace distopt::limits

#endif // DISTOPT_SUPPORT_LIMITS_H

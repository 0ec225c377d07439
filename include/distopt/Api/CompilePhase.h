#ifndef DISTOPT_API_COMPILEPHASE_H
#define DISTOPT_API_COMPILEPHASE_H

#include <cstdint>
#include <string>
#include <string_view>

namespace distopt {

/// The points at which a compilation can stop and resume, each named for what
/// the program is by then.
enum class CompilePhase : uint8_t {
  /// As the user wrote it. No pass has run.
  Source,
  /// In `nn`, `dist` and structured `linalg` ops.
  Imported,
  /// The plan has become a mesh and annotations.
  Planned,
  /// A whole training step in primitives, still for one device.
  Step,
  /// Every value has a sharding, and every op an implementation.
  Sharded,
  /// Collectives make each operand what its op needs.
  Resharded,
  /// Tasks, in the order of a pipeline schedule.
  Scheduled,
  /// A program on local shapes for each class of ranks.
  Partitioned,
  /// `exec` ops and kernels, with planned buffers.
  Exec,
};

std::string_view toString(CompilePhase phase);

/// Any phase after the source. Throws an `Error` that lists them.
CompilePhase parseCompilePhase(const std::string &name);

/// Throws an `Error` unless a compilation can go from the one phase to the
/// other, and make use of the plan and the shapes that it is given.
void requirePhaseOrder(CompilePhase from, CompilePhase to, bool hasPlan,
                       bool hasShapes = false);

} // namespace distopt

#endif // DISTOPT_API_COMPILEPHASE_H

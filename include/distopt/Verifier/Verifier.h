#ifndef DISTOPT_VERIFIER_VERIFIER_H
#define DISTOPT_VERIFIER_VERIFIER_H

#include "distopt/Program/Bundle.h"

namespace distopt {

/// Plays one step of all ranks, and throws an `Error` that names the ranks and
/// the ops unless all of this holds:
///
/// - Nothing deadlocks, though no send buffers and each rank communicates
///   strictly in the order in which it issues its calls, as NCCL may.
/// - All ends of a collective or a transfer agree on what it is.
/// - Events order every two streams that touch one buffer, if either writes it.
/// - Each stream forks from stream 0 and joins it again, and waits only for
///   events of the same step, as a captured graph needs.
/// - A task finds its own micro-batch's values in the slots that it reads, and
///   adds to each accumulator exactly once for each micro-batch.
///
/// Ranks that share a program are played as one, so the time that this takes
/// hardly grows with the mesh.
void verifyPrograms(const Manifest &manifest);

/// Binds a bundle's named sizes so that its tensors have these shapes, and
/// verifies the result. So the guarantees hold for every size that is run.
Bundle bindToShapes(const Bundle &bundle,
                    const std::map<std::string, Shape> &shapes);

} // namespace distopt

#endif // DISTOPT_VERIFIER_VERIFIER_H

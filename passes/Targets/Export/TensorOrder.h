#ifndef DISTOPT_PASSES_TARGETS_EXPORT_TENSORORDER_H
#define DISTOPT_PASSES_TARGETS_EXPORT_TENSORORDER_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// Puts the tensors with these names first, in this order. A pipeline's tensors
/// are exported stage by stage, but `optimizer.missed_steps` goes by the order
/// of the weights, which therefore must be the same under every plan.
void orderTensors(Manifest &manifest, const std::vector<std::string> &first);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_EXPORT_TENSORORDER_H

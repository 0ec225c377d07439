#ifndef DISTOPT_PASSES_STRATEGIES_FEATUREDIM_H
#define DISTOPT_PASSES_STRATEGIES_FEATUREDIM_H

#include "passes/Analysis/Provenance.h"

namespace distopt {

/// A dim of a weight, and the operand by which a layer's op takes that weight.
struct FeatureDim {
  size_t dim = 0;
  mlir::OpOperand *operand = nullptr;
};

/// With `ofInput`, finds the dim of a weight that holds a layer's input
/// features, which the layer sums over or looks up. Otherwise finds the dim of
/// the output features, which the weight shares only with the result. In
/// `matmul "mk,nk->mn" x, w`, these are dims 1 and 0 of `w`. The search looks
/// through ops on the weight, such as a cast, a scaling or the choice of an
/// expert.
std::optional<FeatureDim> findFeatureDim(mlir::OpOperand &use, bool ofInput,
                                         const Provenance &provenance);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_FEATUREDIM_H

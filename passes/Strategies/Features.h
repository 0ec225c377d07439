#ifndef DISTOPT_PASSES_STRATEGIES_FEATURES_H
#define DISTOPT_PASSES_STRATEGIES_FEATURES_H

#include "passes/Analysis/Provenance.h"

namespace distopt {

/// A dim of a weight, and the operand by which a layer's op takes that weight.
struct Features {
  size_t dim = 0;
  mlir::OpOperand *operand = nullptr;
};

/// The dim of a weight that holds a layer's input features, which its op sums
/// over or looks up, or else the output features, which only the result shares.
/// What is done to the weight on the way, such as a cast, a scaling or the
/// choice of an expert, is looked through.
std::optional<Features> findFeatures(mlir::OpOperand &use, bool ofInput,
                                     const Provenance &provenance);

} // namespace distopt

#endif // DISTOPT_PASSES_STRATEGIES_FEATURES_H

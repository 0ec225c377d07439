#ifndef DISTOPT_SEARCH_MODELPROFILE_H
#define DISTOPT_SEARCH_MODELPROFILE_H

#include "distopt/Cost/CostModel.h"

namespace distopt {

/// What a search knows of a model before it compiles any plan. Sizes are those
/// of the forward pass over the whole batch, and "cut" means by `mp`.
struct ModelProfile {
  struct Matmul {
    MatmulSize size;
    Cut cut = Cut::Replicate;
    /// With a weight, the rows of the batch are in `m`; without, in `batch`.
    bool hasWeight = false;
    bool isTrained = false;
    /// With an earlier one, so that one reduction serves both gradients.
    bool sharesInput = false;

    bool operator==(const Matmul &) const = default;
  };

  struct Weight {
    double elements = 0;
    bool isCut = false, isExpert = false, isTrained = false;

    bool operator==(const Weight &) const = default;
  };

  struct Work {
    std::vector<Matmul> matmuls;
    std::vector<Weight> weights;
    /// Elements into and out of the layers with weights.
    double wholeElements = 0, cutElements = 0;
    /// Elements of the attentions' results.
    double attended = 0;
    /// Elements that later parts use.
    double passedOn = 0;

    bool operator==(const Work &) const = default;
  };

  /// The ops up to the end of a layer. The last part has what follows the last
  /// layer, and no module.
  struct Part {
    std::string module;
    /// Indexes `works`, which like layers share.
    size_t work = 0;
  };

  std::vector<Work> works;
  std::vector<Part> parts;
  int64_t ops = 0;
  /// Dims 0 and 1 of the inputs.
  int64_t rows = 1, positions = 1;
  /// The greatest common divisor of the attentions' heads, and that of the
  /// experts' counts; 0 without any.
  int64_t heads = 0, experts = 0;
  /// The fewest features that a style cuts; 0 if none does.
  int64_t features = 0;
  /// Between the program's own split points, and those that the plan fixes.
  int64_t chunks = 1;
};

} // namespace distopt

#endif // DISTOPT_SEARCH_MODELPROFILE_H

// Tells the inputs that have the batch's rows from those that all rows share.
//
// Inputs whose dims 0 the program aligns are one candidate for the batch. A
// candidate drops out if the program treats its dim as rows are never treated.
// Those that are left need not meet, as the towers of a contrastive model do
// not, so the batch is the size that most of their inputs have.

#include "Batch.h"
#include "DimFlow.h"
#include "Steps.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// Inputs whose dims 0 are of one class, or else are all of size 1.
struct BatchCandidate {
  /// Nothing for the size 1, which leaves no trace in a program.
  std::optional<DimFlow::Class> dims;
  SmallVector<BlockArgument> inputs;
};

class BatchFinder {
public:
  BatchFinder(func::FuncOp function, ArrayRef<BlockArgument> inputs)
      : flow(function) {
    for (BlockArgument input : inputs) {
      std::optional<DimFlow::Class> dims;
      if (shapeOf(input)[0] != 1)
        dims = flow.classOf(input, 0);
      auto found = std::ranges::find(candidates, dims, &BatchCandidate::dims);
      if (found == candidates.end())
        candidates.push_back({dims, {input}});
      else
        found->inputs.push_back(input);
    }
  }

  SmallVector<BlockArgument> run() {
    dropIf([&](const BatchCandidate &own) { return isFeatureOrTable(own); });
    dropIfAnyOther(&BatchFinder::isReducedForEach);
    dropIfAnyOther(&BatchFinder::isInnerDimOf);
    // An input of one row is broadcast to the others, unless it is the only
    // kind that the model computes on.
    if (llvm::any_of(candidates, [&](const BatchCandidate &own) {
          return !own.dims && isComputedOn(own);
        }))
      dropIf([&](const BatchCandidate &own) { return !isComputedOn(own); });
    dropIf([](const BatchCandidate &own) { return !own.dims; });
    return ofCommonestSize();
  }

private:
  /// Evidence against all candidates tells nothing, so it drops none.
  void dropIf(function_ref<bool(const BatchCandidate &)> isShared) {
    std::vector<BatchCandidate> rest;
    llvm::copy_if(candidates, std::back_inserter(rest), std::not_fn(isShared));
    if (!rest.empty())
      candidates = std::move(rest);
  }

  void dropIfAnyOther(bool (BatchFinder::*yieldsTo)(const BatchCandidate &,
                                                    const BatchCandidate &)
                          const) {
    dropIf([&](const BatchCandidate &own) {
      return own.dims &&
             llvm::any_of(candidates, [&](const BatchCandidate &other) {
               return &other != &own && (this->*yieldsTo)(own, other);
             });
    });
  }

  /// As a scale for each feature is, or the weights that labels look up.
  bool isFeatureOrTable(const BatchCandidate &own) const {
    if (!own.dims)
      return false;
    const DimFlow::Uses &uses = flow.usesOf(*own.dims);
    return uses.isOfParameter || (uses.isIndexed && !uses.isComputedOn);
  }

  /// As prototypes are, to which each row is compared.
  bool isReducedForEach(const BatchCandidate &own,
                        const BatchCandidate &other) const {
    return other.dims && own.inputs.size() <= other.inputs.size() &&
           !flow.usesOf(*own.dims).hasOwnTower &&
           flow.isReducedWithin(*own.dims, *other.dims) &&
           !flow.isReducedWithin(*other.dims, *own.dims);
  }

  /// As positions are dim 1 of the tokens.
  bool isInnerDimOf(const BatchCandidate &own,
                    const BatchCandidate &other) const {
    // A recurrent layer's state of [1, B, H] looks just like one row of B
    // positions. Only the number and the order of the inputs tell them apart.
    auto standing = [](const BatchCandidate &candidate) {
      return std::pair(candidate.inputs.size(),
                       -int64_t{candidate.inputs.front().getArgNumber()});
    };
    return (other.dims || standing(other) > standing(own)) &&
           anyDimOf(other,
                    [&](DimFlow::Class dims) { return dims == own.dims; });
  }

  bool isComputedOn(const BatchCandidate &own) const {
    return anyDimOf(own, [&](DimFlow::Class dims) {
      return flow.usesOf(dims).isComputedOn;
    });
  }

  bool anyDimOf(const BatchCandidate &candidate,
                function_ref<bool(DimFlow::Class)> holds) const {
    return llvm::any_of(candidate.inputs, [&](BlockArgument input) {
      return llvm::any_of(llvm::seq(shapeOf(input).size()), [&](size_t dim) {
        return holds(flow.classOf(input, dim));
      });
    });
  }

  SmallVector<BlockArgument> ofCommonestSize() const {
    SmallVector<BlockArgument> inputs;
    for (const BatchCandidate &candidate : candidates)
      inputs.append(candidate.inputs);
    auto rowsOf = [](Value input) { return shapeOf(input)[0]; };
    int64_t rows = rowsOf(std::ranges::max(inputs, {}, [&](Value input) {
      return std::ranges::count(inputs, rowsOf(input), rowsOf);
    }));
    llvm::erase_if(inputs, [&](Value input) { return rowsOf(input) != rows; });
    return inputs;
  }

  DimFlow flow;
  std::vector<BatchCandidate> candidates;
};

} // namespace

void markSharedInputs(func::FuncOp function) {
  SmallVector<BlockArgument> inputs = batchInputs(function);
  if (inputs.size() < 2)
    return;
  SmallVector<BlockArgument> batch = BatchFinder(function, inputs).run();
  for (BlockArgument input : inputs)
    if (!llvm::is_contained(batch, input))
      function.setArgAttr(input.getArgNumber(), kShared,
                          UnitAttr::get(function.getContext()));
}

} // namespace distopt

// Sorts a program's inputs into the batch, the side inputs, which have rows of
// their own, and the inputs that all rows share.
//
// Inputs whose dims 0 the program aligns are one candidate for the batch. A
// candidate drops out if the program uses its dim in a way that rows never are.
// Of the others, the batch is the one that the model mainly works on.
//
// In `mse(net(x) * scales, y) + net.first(anchors).norm()`, dim 0 of `scales`
// is a parameter's dim, so `scales` is shared. `x` and `y` are one candidate,
// which passes through more weights than `anchors` does. So they are the batch,
// and `anchors` is a side input.

#include "Batch.h"
#include "DimFlow.h"
#include "Strategies.h"
#include "passes/Analysis/Provenance.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// Inputs whose dims 0 are in one dim set, or else are all of size 1.
struct BatchCandidate {
  /// The set is absent for dims of size 1, which leave no trace in a program.
  std::optional<DimFlow::DimSet> dims;
  SmallVector<BlockArgument> inputs;
};

/// The part of a model that works on one input.
struct Reach {
  Reach(BlockArgument input, const Provenance &provenance) {
    values.insert(input);
    DenseSet<Value> weights;
    auto addWeights = [&](Operation &op) {
      for (Value operand : op.getOperands())
        if (provenance.isWeight(operand))
          weights.insert(operand);
    };
    for (Operation &op : input.getOwner()->without_terminator()) {
      if (llvm::any_of(op.getOperands(),
                       [&](Value read) { return values.contains(read); })) {
        values.insert_range(op.getResults());
        addWeights(op);
      }
      if (weights.empty())
        ++start;
    }
    for (Operation &op : llvm::reverse(*input.getOwner()))
      if (llvm::any_of(op.getResults(),
                       [&](Value made) { return weights.contains(made); }))
        addWeights(op);
    parameters = llvm::count_if(weights, llvm::IsaPred<BlockArgument>);
  }

  /// The values that depend on the input.
  DenseSet<Value> values;
  /// How many weights take part in those values. Frozen ones count too, so
  /// that freezing a layer does not make another input the batch.
  int64_t parameters = 0;
  /// How many ops come before the first op that applies a weight to those
  /// values.
  int64_t start = 0;
};

class BatchFinder {
public:
  BatchFinder(func::FuncOp function, ArrayRef<BlockArgument> inputs)
      : flow(function), provenance(function) {
    for (BlockArgument input : inputs) {
      std::optional<DimFlow::DimSet> dims;
      if (shapeOf(input)[0] != 1)
        dims = flow.dimSetOf(input, 0);
      auto found = std::ranges::find(candidates, dims, &BatchCandidate::dims);
      if (found == candidates.end())
        candidates.push_back({dims, {input}});
      else
        found->inputs.push_back(input);
    }
  }

  /// Returns the inputs of the batch.
  SmallVector<BlockArgument> findBatch() {
    dropIf([&](const BatchCandidate &own) { return isFeatureOrTable(own); });
    dropIfAnyOther(&BatchFinder::isReducedForEach);
    dropIfAnyOther(&BatchFinder::isInnerDimOf);
    // An input of one row is broadcast to the others, unless it is the only
    // kind that the model computes on.
    if (llvm::any_of(candidates, [&](const BatchCandidate &own) {
          return !own.dims && isComputedOn(own);
        }))
      dropIf([&](const BatchCandidate &own) { return !isComputedOn(own); });

    auto [main, leader] = findLeader();
    // Labels that come flattened have the batch's dim set, but not its rows.
    return llvm::filter_to_vector(main->inputs, [&](Value input) {
      return shapeOf(input)[0] == shapeOf(leader)[0];
    });
  }

  /// Returns the inputs of the other candidates that `findBatch` has left.
  std::vector<SideInput> findSideInputs(BlockArgument ofBatch) const {
    std::vector<SideInput> found;
    for (const BatchCandidate &own : candidates) {
      if (!own.dims || llvm::is_contained(own.inputs, ofBatch))
        continue;
      bool isOnlySummed = flow.isOnlySummed(*own.dims, provenance),
           isOnlyCompared = flow.isOnlyCompared(*own.dims, provenance);
      for (BlockArgument input : own.inputs)
        found.push_back({input, isOnlySummed, isOnlyCompared});
    }
    return found;
  }

private:
  /// Drops the candidates for which `isShared` holds. If it holds for all of
  /// them, it tells nothing, and none is dropped.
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

  /// Returns whether dim 0 counts features or a table's entries, as in a scale
  /// for each feature or in the weights that labels look up.
  bool isFeatureOrTable(const BatchCandidate &own) const {
    if (!own.dims)
      return false;
    const DimFlow::Usage &uses = flow.usageOf(*own.dims);
    return uses.isOfParameter || (uses.isIndexed && !uses.isComputedOn);
  }

  /// Returns whether `own` is reduced for each row of `other`, as are
  /// prototypes to which each row is compared.
  bool isReducedForEach(const BatchCandidate &own,
                        const BatchCandidate &other) const {
    return own.inputs.size() <= other.inputs.size() &&
           !flow.usageOf(*own.dims).hasOwnTower && isReducedWithin(own, other);
  }

  bool isReducedWithin(const BatchCandidate &own,
                       const BatchCandidate &other) const {
    return own.dims && other.dims &&
           flow.isReducedWithin(*own.dims, *other.dims) &&
           !flow.isReducedWithin(*other.dims, *own.dims);
  }

  /// Returns whether dim 0 of `own` is an inner dim of `other`, as positions
  /// are dim 1 of the tokens.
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
                    [&](DimFlow::DimSet dims) { return dims == own.dims; });
  }

  bool isComputedOn(const BatchCandidate &own) const {
    return anyDimOf(own, [&](DimFlow::DimSet dims) {
      return flow.usageOf(dims).isComputedOn;
    });
  }

  bool anyDimOf(const BatchCandidate &candidate,
                function_ref<bool(DimFlow::DimSet)> holds) const {
    return llvm::any_of(candidate.inputs, [&](BlockArgument input) {
      return llvm::any_of(llvm::seq(shapeOf(input).size()), [&](size_t dim) {
        return holds(flow.dimSetOf(input, dim));
      });
    });
  }

  /// Whether an input of one row serves all rows of another, as positions of
  /// [1, S] do. A row that only meets prototypes, which pass through no
  /// parameter, is a short batch instead.
  bool isBroadcast(const Reach &row) const {
    return llvm::any_of(candidates, [&](const BatchCandidate &other) {
      auto meets = [&](Value value) { return flow.has(value, *other.dims); };
      return other.dims && llvm::any_of(row.values, meets) &&
             (row.parameters == 0 ||
              Reach(other.inputs.front(), provenance).parameters > 0);
    });
  }

  /// Returns whether a layer works on what an input gives to the rows of
  /// `other`, as a language model does on the features that replace its image
  /// tokens.
  bool isAbsorbedBy(const BatchCandidate &own, const Reach &reach,
                    const BatchCandidate &other) const {
    auto isWeight = [&](Value value) { return provenance.isWeight(value); };
    return other.dims && llvm::any_of(reach.values, [&](Value value) {
             Operation *op = value.getDefiningOp();
             return op && flow.has(value, *other.dims) &&
                    !flow.has(value, *own.dims) && isContraction(op) &&
                    llvm::any_of(op->getOperands(), isWeight);
           });
  }

  /// Returns the input that the model mainly works on, and its candidate.
  std::pair<const BatchCandidate *, BlockArgument> findLeader() const {
    std::vector<std::pair<const BatchCandidate *, BlockArgument>> inputs;
    for (const BatchCandidate &own : candidates)
      for (BlockArgument input : own.inputs)
        inputs.emplace_back(&own, input);
    return std::ranges::max(inputs, {}, [&](const auto &entry) {
      auto [own, input] = entry;
      Reach reach(input, provenance);
      auto isWithin = [&](const BatchCandidate &other) {
        return isReducedWithin(*own, other) || isAbsorbedBy(*own, reach, other);
      };
      bool hasRows = own->dims.has_value();
      bool isInner =
          hasRows ? llvm::any_of(candidates, isWithin) : isBroadcast(reach);
      return std::tuple(!isInner, reach.parameters, -reach.start,
                        hasRows && flow.usageOf(*own->dims).isComputedOn,
                        hasRows, own->inputs.size());
    });
  }

  DimFlow flow;
  Provenance provenance;
  std::vector<BatchCandidate> candidates;
};

} // namespace

std::vector<SideInput> markSharedInputs(func::FuncOp function) {
  SmallVector<BlockArgument> inputs = batchInputs(function);
  if (inputs.size() < 2)
    return {};
  BatchFinder finder(function, inputs);
  SmallVector<BlockArgument> batch = finder.findBatch();
  for (BlockArgument input : inputs)
    if (!llvm::is_contained(batch, input))
      function.setArgAttr(input.getArgNumber(), kShared,
                          UnitAttr::get(function.getContext()));
  return finder.findSideInputs(batch.front());
}

} // namespace distopt

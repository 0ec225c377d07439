#ifndef DISTOPT_SHARDING_RULE_H
#define DISTOPT_SHARDING_RULE_H

#include "distopt/Sharding/Exchange.h"

namespace distopt {

/// How an op's work is sharded: a layout for each factor of its rule.
using Assignment = std::vector<DimLayout>;

/// An op's sharding rule, which is all that the sharding passes know of the op:
/// an einsum over sized factors. A matmul is `[m, k], [k, n] -> [m, n]`, and a
/// reshape groups the same factors in two ways.
struct Rule {
  enum class Kind : uint8_t {
    /// Sharding the factor shards the results. Of several results, one that
    /// lacks the factor is partial.
    Parallel,
    /// Sharding the factor makes the results partial.
    Reduced,
    /// The factor cannot be sharded.
    Unsharded,
    /// The factor is a dim of the result that is shifted or strided in the
    /// operands. If it is sharded, each rank fetches the elements that its
    /// shard needs.
    Mapped,
    /// A mapped factor that counts the positions or the offsets of windows.
    /// Each rank's shard of it is contiguous.
    Window,
    /// Only an operand has the factor, and the op takes whatever sharding the
    /// operand comes with.
    Taken,
    /// The op itself says which axes shard the factor.
    Given,
  };

  /// Says in which operands the op commutes with `reduction`. Only those
  /// operands may arrive partial.
  enum class Linearity : uint8_t {
    None,
    /// The op is linear in all operands at once, as addition is.
    Together,
    /// The op is linear in any one operand, as multiplication is.
    Separately,
    FirstOnly,
    /// The op only moves elements, so it is linear in its first operand under
    /// any reduction.
    Moves,
  };

  struct SizedFactor {
    Size size = 1;
    Kind kind = Kind::Parallel;
    /// A mapped factor shifts by multiples of this size, so a sharding within
    /// one such *granule* needs nothing from other ranks.
    Size granule = 1;
    /// The axes of a given factor.
    Axes axes;

    bool isMapped() const {
      return kind == Kind::Mapped || kind == Kind::Window;
    }
    auto operator<=>(const SizedFactor &) const = default;
  };

  /// For each dim of a tensor, the factors whose product it is, major first.
  using TensorMap = std::vector<std::vector<int>>;

  std::vector<SizedFactor> factors;
  std::vector<TensorMap> operands, results;
  /// If there are mapped factors, this says where each operand lies in the
  /// result. A mapped factor has the size of the result's dim.
  std::vector<IndexMap> maps;
  /// The axes over which the op itself requires a partial operand, and the axes
  /// over which it makes its result partial.
  Axes partialIn, partialOut;
  Reduction reduction = Reduction::Sum;
  Linearity linearity = Linearity::None;
  /// Whether the op's work matters more than any traffic, as a matmul's does.
  bool heavy = false;

  /// Two factors that one axis may shard at once. The op then sends each token
  /// to the rank that holds its expert, and that axis leaves nothing partial.
  struct Routing {
    int tokens = 0, experts = 0;

    auto operator<=>(const Routing &) const = default;
  };
  std::optional<Routing> routing;

  /// Each dim is one factor, shared by the operands and one result.
  static Rule elementwise(const Sizes &shape, size_t numOperands,
                          Linearity linearity);
  static Rule reshape(const Sizes &from, const Sizes &to);
  /// Every dim of every tensor must be unsharded.
  static Rule replicated(const std::vector<Sizes> &operands,
                         const std::vector<Sizes> &results);

  /// A tensor with one label for each dim.
  struct Labelled {
    std::vector<int> labels;
    Sizes shape;
  };
  /// The label of a dim that must be unsharded.
  static constexpr int kUnsharded = -1;
  /// Dims with equal labels are one factor, reduced if the result lacks it.
  static Rule einsum(const std::vector<Labelled> &operands,
                     const Labelled &result, Linearity linearity);

  /// An op whose result is made of its operands' elements.
  static Rule mapped(std::vector<IndexMap> maps, const Sizes &result,
                     Linearity linearity);

  int addFactor(Size size, Kind kind, Axes given = {});
  /// Keeps all other factors from being sharded by `axes`.
  void reserve(const Axes &axes);

  /// Returns the assignment that shards only the given factors.
  Assignment unsharded() const;
  /// Returns the assignment with as much of the results' shardings as the
  /// factors can take.
  Assignment assignmentOf(const std::vector<Layout> &layouts) const;
  /// Returns the axes that other factors than `factor` keep from it.
  Axes axesKeptFrom(int factor, const Assignment &assignment) const;
  /// Returns the axes along which the op sends tokens to their experts.
  Axes routedAxes(const Assignment &assignment) const;
  /// Return the sizes of the factors along which the op does work, and their
  /// product in the example.
  Sizes workFactors() const;
  double work() const;
  /// Returns the layout that `assignment` gives a tensor, without partial axes.
  static Layout layoutOf(const TensorMap &tensor, const Assignment &assignment);
  Layout resultLayout(size_t result, const Assignment &assignment) const;
  /// On a mapped dim, the layout has the sharding from which the least must be
  /// fetched.
  Layout operandLayout(size_t operand, const Assignment &assignment) const;

  /// Returns `assignment` without the shardings under which a rank would have
  /// to fetch.
  Assignment withoutFetching(Assignment assignment) const;
  /// Whether a dim with that layout passes a mapped factor with no fetch.
  bool isWithinGranule(int factor, const DimLayout &layout) const;
  /// Whether the op fetches from other ranks if its tensors have these layouts.
  bool fetches(const std::vector<Layout> &operandLayouts,
               const std::vector<Layout> &resultLayouts) const;
  /// Whether fetching is possible. It moves no partial values, and nothing
  /// between micro-batches.
  bool canFetch(const Mesh &mesh, const std::vector<Layout> &operandLayouts,
                const Layout &result) const;

  /// Splits the layout of a dim into one layout for each of its `dimFactors`.
  std::vector<DimLayout> splitDim(const std::vector<int> &dimFactors,
                                  const DimLayout &layout) const;
  /// Shards a factor further by the axes of `candidate` that are still free, if
  /// the result agrees with the factor's present sharding.
  void tryShard(Assignment &assignment, int factor,
                const DimLayout &candidate) const;
  /// Does the same for every factor of `kind` in a tensor, with candidates
  /// taken from the tensor's `layout`.
  void tryShard(Assignment &assignment, const TensorMap &tensor,
                const Layout &layout, Kind kind) const;

  auto operator<=>(const Rule &) const = default;
};

Axes axesOf(const Assignment &assignment);

} // namespace distopt

#endif // DISTOPT_SHARDING_RULE_H

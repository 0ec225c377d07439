#ifndef DISTOPT_SHARDING_RULE_H
#define DISTOPT_SHARDING_RULE_H

#include "distopt/Sharding/Exchange.h"

namespace distopt {

/// How an op's work is cut: a layout for each factor of its rule.
using Assignment = std::vector<DimLayout>;

/// All that the sharding passes know of an op: an einsum over sized factors.
/// A matmul is `[m, k], [k, n] -> [m, n]`, and a reshape groups the same
/// factors in two ways.
struct Rule {
  enum class Kind : uint8_t {
    /// Cutting it cuts the results.
    Parallel,
    /// Cutting it makes the results partial.
    Reduced,
    /// It cannot be cut.
    Unsharded,
    /// A dim of the result that is shifted or strided in the operands. Where it
    /// is cut, each rank fetches the elements that its block needs.
    Mapped,
    /// The same, for the positions and the offsets of windows. A rank's share
    /// of those is one stretch.
    Window,
    /// Only an operand has it, and it may be cut however that is.
    Taken,
    /// The op itself says how it is cut.
    Given,
  };

  /// In which operands the op commutes with `reduction`. Only those may arrive
  /// partial.
  enum class Linearity : uint8_t {
    None,
    /// In all at once, as addition does.
    Together,
    /// In any one, as multiplication does.
    Separately,
    FirstOnly,
    /// In the first, and with any reduction: the op only moves elements.
    Moves,
  };

  struct SizedFactor {
    int64_t size = 1;
    Kind kind = Kind::Parallel;
    /// A mapped factor moves in whole multiples of this, so cuts within one
    /// such *granule* need nothing of other ranks.
    int64_t granule = 1;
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
  /// If there are mapped factors, which have the result's sizes: where each
  /// operand lies in the result.
  std::vector<IndexMap> maps;
  /// The axes over which the op itself takes its operand as pieces, and those
  /// over which it gives pieces.
  Axes partialIn, partialOut;
  Reduction reduction = Reduction::Sum;
  Linearity linearity = Linearity::None;
  /// Whether the op's work matters more than any traffic, as a matmul's does.
  bool heavy = false;

  /// Each dim is one factor, shared by the operands and one result.
  static Rule elementwise(const Shape &shape, size_t numOperands,
                          Linearity linearity);
  static Rule reshape(const Shape &from, const Shape &to);
  /// Every dim of every tensor is needed whole.
  static Rule replicated(const std::vector<Shape> &operands,
                         const std::vector<Shape> &results);

  /// A tensor with one label for each dim.
  struct Labelled {
    std::vector<int> labels;
    Shape shape;
  };
  /// The label of a dim that is needed whole.
  static constexpr int kUnsharded = -1;
  /// Dims with equal labels are one factor, reduced if the result lacks it.
  static Rule einsum(const std::vector<Labelled> &operands,
                     const Labelled &result, Linearity linearity);

  /// An op whose result is made of its operands' elements.
  static Rule mapped(std::vector<IndexMap> maps, const Shape &result,
                     Linearity linearity);

  int addFactor(int64_t size, Kind kind, Axes given = {});
  /// Keeps all other factors from being cut by `axes`.
  void reserve(const Axes &axes);

  /// The assignment that cuts only the given factors.
  Assignment unsharded() const;
  /// As much of the results' cuts as the factors can have.
  Assignment assignmentOf(const std::vector<Layout> &layouts) const;
  /// The layout that `assignment` gives a tensor, leaving aside partial axes.
  static Layout layoutOf(const TensorMap &tensor, const Assignment &assignment);
  Layout resultLayout(size_t result, const Assignment &assignment) const;
  /// On a mapped dim, this is the cut from which the least is to fetch.
  Layout operandLayout(size_t operand, const Assignment &assignment) const;

  /// `assignment`, less the cuts for which a rank would have to fetch.
  Assignment withoutFetching(Assignment assignment) const;
  /// Whether the op fetches if its tensors are laid out so.
  bool fetches(const std::vector<Layout> &operandLayouts,
               const std::vector<Layout> &resultLayouts) const;
  /// Fetching moves no pieces, and nothing between micro-batches.
  bool canFetch(const Mesh &mesh, const std::vector<Layout> &operandLayouts,
                const Layout &result) const;

  /// What the layout of a dim, made of `dimFactors`, says of each of them.
  std::vector<DimLayout> splitDim(const std::vector<int> &dimFactors,
                                  const DimLayout &layout) const;
  /// Adds to a factor the cuts of `offer` whose axes are still free, if they
  /// agree with those that it has.
  void tryShard(Assignment &assignment, int factor,
                const DimLayout &offer) const;
  /// The same for every factor of `kind` in a tensor that is laid out so.
  void tryShard(Assignment &assignment, const TensorMap &tensor,
                const Layout &layout, Kind kind) const;

  auto operator<=>(const Rule &) const = default;
};

Axes axesOf(const Assignment &assignment);

} // namespace distopt

#endif // DISTOPT_SHARDING_RULE_H

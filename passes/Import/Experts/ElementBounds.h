#ifndef DISTOPT_PASSES_IMPORT_EXPERTS_ELEMENTBOUNDS_H
#define DISTOPT_PASSES_IMPORT_EXPERTS_ELEMENTBOUNDS_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// What is known of a number: it is `slope * v` plus something from `least` to
/// `most`, where `v` is the variable of the question that is being asked.
struct Bounds {
  double least = -HUGE_VAL, most = HUGE_VAL;
  double slope = 0;

  static Bounds of(double number) { return {number, number}; }
  bool operator==(const Bounds &) const = default;
  auto operator<=>(const Bounds &) const = default;
};

/// Returns the most that a size can be. For a formula, that is a bound under
/// which indices fit in 32 bits, and it becomes a condition of the program.
double upperBoundOf(Size size);

/// Evaluates the arithmetic of indices on intervals. Front ends write one index
/// in many ways, with casts, clamps and corrections for negative values, which
/// this sees through without knowing them. With `i` from 0 to 9:
///
///     select(i < 0, i + 10, i)       is i
///     (2 * i + 1) / 2                is i
class ElementBounds {
public:
  /// The variable goes from `first` to `last`.
  explicit ElementBounds(double first = 0, double last = 0)
      : first(first), last(last) {}

  /// Takes it as given that the element of `tensor` at the position that is
  /// asked about has these bounds.
  void assume(mlir::Value tensor, Bounds element) { assumed[tensor] = element; }
  /// Returns the bounds of the element at a position in row-major order.
  Bounds at(mlir::Value tensor, Bounds position);
  /// Returns the bounds of all elements.
  Bounds ofAll(mlir::Value tensor);

private:
  Bounds evaluate(mlir::Value tensor, Bounds position, bool isAsked);
  Bounds evaluate(mlir::Operation *op, Bounds position, bool isAsked);
  Bounds ofPointwise(mlir::Operation *op,
                     llvm::ArrayRef<Bounds> operands) const;
  Bounds ofTable(mlir::DenseIntElementsAttr table, Bounds position) const;
  Bounds flattened(Bounds number) const;
  Bounds sum(Bounds left, Bounds right) const;
  Bounds product(Bounds left, Bounds right) const;
  Bounds quotient(Bounds left, Bounds right, bool isWhole) const;
  Bounds remainder(Bounds left, Bounds right) const;
  Bounds either(Bounds left, Bounds right) const;
  Bounds compare(nn::Comparison comparison, Bounds left, Bounds right) const;
  Bounds inType(Bounds number, mlir::Type element) const;
  Bounds indexAlong(Bounds position, const Sizes &shape, int64_t dim) const;

  double first, last;
  llvm::DenseMap<mlir::Value, Bounds> assumed;
  std::map<std::tuple<const void *, Bounds, bool>, Bounds> known;
};

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_EXPERTS_ELEMENTBOUNDS_H

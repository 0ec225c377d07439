#ifndef DISTOPT_PASSES_TOEXEC_ATTENTION_BOUNDS_H
#define DISTOPT_PASSES_TOEXEC_ATTENTION_BOUNDS_H

#include "distopt/NN/NN.h"

#include <cmath>
#include <map>

namespace distopt {

/// The least and the most that some elements can be. A boolean is 0 or 1.
struct Bounds {
  double least = -HUGE_VAL, most = HUGE_VAL;

  bool is(double value) const { return least == value && most == value; }
};

/// A range of indices in each dim of a tensor.
using Box = std::vector<Interval>;

/// Interval arithmetic on tensors, which knows the values of iotas and
/// literals. It reasons as if no value were NaN: zero times anything is zero,
/// and -∞ plus anything is -∞.
class BoundsAnalysis {
public:
  Bounds of(mlir::Value tensor, const Box &box);

  /// Takes the bounds of some tensors as given, in place of earlier
  /// assumptions. The analysis does not look past these tensors.
  void assume(llvm::DenseMap<mlir::Value, Bounds> given);

private:
  Bounds ofResult(mlir::Operation *op, const Box &box);
  Bounds ofLiteral(mlir::DenseElementsAttr literal, const Box &box);

  llvm::DenseMap<mlir::Value, Bounds> assumed;
  std::map<std::pair<const void *, Box>, Bounds> known, literals;
  int depth = 0;
};

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_ATTENTION_BOUNDS_H

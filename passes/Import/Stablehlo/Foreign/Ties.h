#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_TIES_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_TIES_H

#include "passes/Analysis/SizeSolver.h"

namespace distopt::stablehlo {

/// Each dynamic dim of an argument starts as a symbol of its own. This notes
/// where the program needs two sizes to be equal, and the import then starts
/// over with fewer symbols.
class Ties {
public:
  /// Returns false if no replacement of a symbol makes the sizes equal.
  bool equate(Size one, Size other) {
    one = applied(one);
    other = applied(other);
    if (one == other)
      return true;
    std::optional<Replacement> found = replacementThatEquates(one, other);
    if (found)
      replacements.push_back(*found);
    return found.has_value();
  }

  /// Fails, with no diagnostic, if the import has to start over. Sizes that can
  /// never be equal are left to the verifiers.
  mlir::ParseResult require(const Sizes &some, const Sizes &others) {
    for (auto [one, other] : llvm::zip(some, others))
      equate(one, other);
    return mlir::success(empty());
  }

  bool empty() const { return replacements.empty(); }

  Size applied(Size size) const {
    for (const Replacement &each : replacements)
      size = size.replaced(each.symbol, each.by);
    return size;
  }

private:
  std::vector<Replacement> replacements;
};

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_TIES_H

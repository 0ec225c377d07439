#ifndef DISTOPT_PROGRAM_SIZETABLE_H
#define DISTOPT_PROGRAM_SIZETABLE_H

#include "distopt/Support/Size.h"

namespace distopt {

/// The named sizes of a manifest. Such a manifest does not run until they are
/// bound; see `Binding.h`.
///
/// Layouts hold their formulas themselves. In the instructions and the kernels'
/// descriptions, a number from `kFirstFormula` on, which is past the limit of
/// any size, stands for one of `formulas`.
class SizeTable {
public:
  static constexpr int64_t kFirstFormula = int64_t{1} << 62;

  bool empty() const { return example.empty(); }
  /// Returns the number that stands for a size, which is the size itself unless
  /// it is a formula.
  int64_t numberOf(Size size);
  Shape numbersOf(const Sizes &sizes);
  /// The inverse of `numberOf`.
  Size sizeOf(int64_t number) const;
  /// Adds conditions that the table does not have yet.
  void assume(const Sizes &more);

  /// A value for each symbol, for which the program is tuned.
  SymbolValues example;
  /// The program is right only if none of these is negative on any rank.
  Sizes conditions;
  Sizes formulas;
  /// Takes the place of the manifest's `modelFlops`, unless it is 0.
  Size modelFlops;

private:
  std::map<const SizeFormula *, int64_t> numbers;
};

} // namespace distopt

#endif // DISTOPT_PROGRAM_SIZETABLE_H

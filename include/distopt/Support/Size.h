#ifndef DISTOPT_SUPPORT_SIZE_H
#define DISTOPT_SUPPORT_SIZE_H

#include "distopt/Support/Error.h"
#include "distopt/Support/Shape.h"

#include <algorithm>
#include <compare>
#include <concepts>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

namespace distopt {

struct SizeFormula;

/// A number for each symbol.
using SymbolValues = std::map<std::string, int64_t>;
class Size;
/// Changes each size of something, as binding it to numbers does.
using Resize = std::function<Size(Size)>;

/// A size, a stride or an offset: either a number, or a formula of named
/// *symbols*, such as `batch * (length - 1)`. Each symbol is at least 1.
///
/// Code that is written for numbers stays right on formulas:
///
/// - Arithmetic is exact, and keeps formulas in a normal form. On numbers it
///   gives the largest `int64_t` where it would overflow.
/// - `==` says that two sizes are equal for all values of the symbols. So a
///   formula is never 0 or 1, and takes the general path.
/// - `<` and its kin answer for the example of the `SizeScope`. Unless the
///   answer holds for all values, it becomes a condition of the program.
/// - Using a formula as a number throws `NeedsStaticSize`.
///
/// A choice that is only about speed or memory should use `typical`, which
/// adds no condition.
class Size {
public:
  constexpr Size(int64_t number = 0) : number(number) {}
  explicit Size(const SizeFormula *formula) : terms(formula) {}
  static Size symbol(const std::string &name);
  /// Returns the symbol for a rank's coordinate on a mesh axis. It may be 0.
  static Size coordinate(int axis);
  static std::string nameOfCoordinate(int axis);
  /// Reads what `toString` writes, or throws an `Error`.
  static Size parse(std::string_view text);

  bool isStatic() const { return !terms; }
  /// Returns null for a number.
  const SizeFormula *formula() const { return terms; }
  int64_t value() const { return terms ? refuse() : number; }
  template <std::same_as<int64_t> Number>
  operator Number() const {
    return value();
  }
  /// Returns the size in the example, on the first rank and micro-batch.
  int64_t typical() const;
  /// Returns the size if all symbols are very large. That orders the strides of
  /// a tensor, each of which divides the next, whatever the example is.
  double magnitude() const;

  /// `values` must have each of the symbols.
  int64_t evaluate(const SymbolValues &values) const;
  /// Does the same for a size that may be past the range of `int64_t`.
  double approximate(const SymbolValues &values) const;
  std::set<std::string> symbols() const;
  /// Returns the sizes of shards that occur in the formula. It depends on
  /// coordinates only through those.
  std::vector<Size> shards() const;
  /// Puts `replacement` in place of `part`, which is a symbol or one call of a
  /// function.
  Size replaced(Size part, Size replacement) const;
  /// Replaces those of the symbols that `values` has.
  Size with(const SymbolValues &values) const;
  /// Returns the largest number that divides the size for all values.
  int64_t knownDivisor() const;

  std::string toString() const;
  size_t hash() const;

  friend Size operator+(Size left, Size right);
  friend Size operator*(Size left, Size right);
  /// Rounds numbers toward zero, and formulas down.
  friend Size operator/(Size left, Size right);
  friend Size operator-(Size size) { return size * Size(-1); }
  friend Size operator-(Size left, Size right) { return left + -right; }
  friend Size operator%(Size left, Size right) {
    return left - left / right * right;
  }
  friend bool operator==(Size left, Size right) {
    return left.number == right.number && left.terms == right.terms;
  }
  friend bool operator<(Size left, Size right);
  friend bool operator>(Size left, Size right) { return right < left; }
  friend bool operator<=(Size left, Size right) { return !(right < left); }
  friend bool operator>=(Size left, Size right) { return !(left < right); }
  /// Orders the keys of containers. Formulas come last, by their text.
  friend std::strong_ordering operator<=>(Size left, Size right);

  // Without these overloads, the built-in operators would fit as well.
#define DISTOPT_WITH_INTEGERS(op)                                              \
  friend auto operator op(Size left, std::integral auto right) {               \
    return left op Size(static_cast<int64_t>(right));                          \
  }                                                                            \
  friend auto operator op(std::integral auto left, Size right) {               \
    return Size(static_cast<int64_t>(left)) op right;                          \
  }
  DISTOPT_WITH_INTEGERS(+)
  DISTOPT_WITH_INTEGERS(-)
  DISTOPT_WITH_INTEGERS(*)
  DISTOPT_WITH_INTEGERS(/)
  DISTOPT_WITH_INTEGERS(%)
  DISTOPT_WITH_INTEGERS(<)
  DISTOPT_WITH_INTEGERS(>)
  DISTOPT_WITH_INTEGERS(<=)
  DISTOPT_WITH_INTEGERS(>=)
#undef DISTOPT_WITH_INTEGERS
  friend bool operator==(Size left, std::integral auto right) {
    return left == Size(static_cast<int64_t>(right));
  }

  Size &operator+=(Size other) { return *this = *this + other; }
  Size &operator-=(Size other) { return *this = *this - other; }
  Size &operator*=(Size other) { return *this = *this * other; }
  Size &operator/=(Size other) { return *this = *this / other; }

  friend std::ostream &operator<<(std::ostream &stream, Size size) {
    return stream << size.toString();
  }
  friend size_t hash_value(Size size) { return size.hash(); }

private:
  [[noreturn]] int64_t refuse() const;

  int64_t number = 0;
  const SizeFormula *terms = nullptr;
};

/// A shape, or a list of strides or offsets, that may have formulas.
class Sizes : public std::vector<Size> {
public:
  using vector::vector;
  template <std::ranges::range List>
    requires std::same_as<std::ranges::range_value_t<List>, int64_t> ||
             std::same_as<std::ranges::range_value_t<List>, Size>
  Sizes(const List &list) : vector(list.begin(), list.end()) {}

  bool isStatic() const;
  /// Throws `NeedsStaticSize` unless all of the sizes are numbers.
  Shape values() const;
  operator Shape() const { return values(); }
  Shape typical() const;
  Sizes resized(const Resize &resize) const;

  friend bool operator==(const Sizes &left, const Sizes &right) {
    return std::ranges::equal(left, right);
  }
};

/// A failure that other values of some symbols, or numbers in their place,
/// might not have.
class SizeError : public Error {
public:
  template <typename... Parts>
  explicit SizeError(std::set<std::string> symbols, const Parts &...parts)
      : Error(parts...), symbols(std::move(symbols)) {}

  std::set<std::string> symbols;
};

/// Says that a step of compilation works only if a size is a number.
class NeedsStaticSize : public SizeError {
public:
  explicit NeedsStaticSize(Size size);
};

Size minOf(Size left, Size right);
Size maxOf(Size left, Size right);
inline Size clamped(Size size, Size least, Size most) {
  return maxOf(minOf(size, most), least);
}
Size absOf(Size size);
/// Returns a common divisor, which for numbers is the greatest.
Size gcdOf(Size left, Size right);
inline bool divides(Size divisor, Size size) {
  return divisor == size || (divisor != 0 && size % divisor == 0);
}
template <typename Divisor>
Size ceilDiv(std::same_as<Size> auto size, Divisor divisor) {
  if (size.isStatic() && Size(divisor).isStatic())
    return ceilDiv(size.value(), Size(divisor).value());
  return (size + divisor - 1) / divisor;
}
Size roundUp(std::same_as<Size> auto size, int64_t multiple) {
  return ceilDiv(size, multiple) * multiple;
}
Size product(std::span<const Size> sizes);
Sizes rowMajorStrides(std::span<const Size> shape);
std::string toString(std::span<const Size> shape);

/// Return the size of part `index` out of `parts`. All shards but the last ones
/// have the rounded-up size, so 5 over 4 is 2, 2, 1, 0. Shares differ by at
/// most 1, so 9 over 4 is 3, 2, 2, 2.
Size shardOf(Size size, int64_t parts, Size index);
Size shareOf(Size size, int64_t parts, Size index);
/// Returns the most that `size` is for any of an axis's `count` coordinates.
Size largestOver(Size size, int axis, int64_t count);

/// Whether the comparison is proved for all values of the symbols.
bool isKnownAtMost(Size left, Size right);
inline bool isKnownLess(Size left, Size right) {
  return left.isStatic() && right.isStatic() ? left < right
                                             : isKnownAtMost(left + 1, right);
}

/// Whether `size` is proved to be 0 whenever `other` is.
bool vanishesWith(Size size, Size other);

/// Throws `NeedsStaticSize` if the size is a formula.
inline void requireStatic(Size size) { size.value(); }
/// Makes the comparison a condition of the program, unless it is proved.
void assumeAtMost(Size left, Size right);
/// Returns a number that bounds the size, with room to grow, and makes that
/// bound a condition of the program.
int64_t capacityFor(Size size);

/// Gives the symbols their example values on this thread, for as long as the
/// scope lives, and collects the conditions that code relies on meanwhile.
class SizeScope {
public:
  /// The example of a symbol that is given none.
  static constexpr int64_t kUsualExample = 1024;

  explicit SizeScope(SymbolValues examples);
  SizeScope(const SizeScope &) = delete;
  SizeScope &operator=(const SizeScope &) = delete;
  ~SizeScope();

  /// Returns the sizes that must not be negative.
  const Sizes &conditions() const { return assumed; }

private:
  friend class Size;
  friend void assumeAtMost(Size, Size);

  SymbolValues examples;
  std::map<const SizeFormula *, int64_t> typicals;
  Sizes assumed;
  SizeScope *outer;
};

/// Returns the values of the symbols for which each of `sizes` is its number in
/// `numbers`, or nothing if there are none or they cannot be worked out.
std::optional<SymbolValues> solveForSymbols(std::span<const Size> sizes,
                                            std::span<const int64_t> numbers);

} // namespace distopt

/// Sets and maps order their keys by `<=>`, which adds no condition.
template <>
struct std::less<distopt::Size> {
  bool operator()(distopt::Size left, distopt::Size right) const {
    return std::is_lt(left <=> right);
  }
};

#endif // DISTOPT_SUPPORT_SIZE_H

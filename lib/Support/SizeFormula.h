#ifndef DISTOPT_LIB_SUPPORT_SIZEFORMULA_H
#define DISTOPT_LIB_SUPPORT_SIZEFORMULA_H

#include "distopt/Support/Size.h"

#include <array>

namespace distopt {

/// A symbol, or a call of a function that is not a polynomial. Equal atoms are
/// one object, which lives as long as the process.
struct SizeAtom {
  enum Kind : uint8_t { FloorDiv, Min, Max, Shard, Share, Largest, Symbol };
  static constexpr std::array<std::string_view, Symbol> kNames{
      "floordiv", "min", "max", "shard", "share", "largest"};

  static size_t arityOf(Kind kind) { return kind < Shard ? 2 : 3; }
  bool isCoordinate() const { return text.starts_with('@'); }

  Kind kind = Symbol;
  Sizes operands;
  std::string text;
};

/// A product of atoms, in the order of their texts.
using SizeTerm = std::vector<const SizeAtom *>;

/// Puts terms of a higher degree first. The order does not depend on addresses,
/// so all processes of a job compile the same program.
struct TermOrder {
  bool operator()(const SizeTerm &left, const SizeTerm &right) const;
};

/// The factor of each term. No factor is 0.
using SizeTerms = std::map<SizeTerm, int64_t, TermOrder>;

/// A polynomial of atoms that is not a number. Equal formulas are one object,
/// which lives as long as the process.
struct SizeFormula {
  SizeTerms terms;
  std::string text;
};

SizeTerms termsOf(Size size);
Size sumOfTerms(SizeTerms terms);
Size valueOfAtom(const SizeAtom *atom);
/// Returns the call as an atom, with no attempt to simplify it.
Size makeAtom(SizeAtom::Kind kind, Sizes operands);
/// Returns the call in its simplest form.
Size callFunction(SizeAtom::Kind kind, const Sizes &operands);
/// Returns the atoms of the terms, without those inside other atoms.
std::vector<const SizeAtom *> atomsOf(Size size);
/// Returns the quotient if it is a polynomial.
std::optional<Size> divideExactly(Size dividend, Size divisor);

} // namespace distopt

#endif // DISTOPT_LIB_SUPPORT_SIZEFORMULA_H

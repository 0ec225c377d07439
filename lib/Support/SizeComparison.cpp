// Compares sizes. A comparison is proved by showing that a difference is not
// negative, in one of two ways:
//
// - Each atom is written as its least value plus an unknown that is not
//   negative, and then no factor is negative. With batch = 1 + b and
//   length = 1 + l, `batch * length - batch` is `b * l + l`.
// - A call is replaced by a bound on it. `n - 4 * floordiv(n, 4)` is at least
//   `n - n`, since `4 * floordiv(n, 4)` is at most `n`.
//
// What cannot be proved is decided by the example, and becomes a condition.

#include "SizeFormula.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

namespace distopt {

static bool isNonNegative(Size size, int depth);

/// Returns 0 or 1 if the atom is proved to be at least that.
static std::optional<int64_t> leastOf(const SizeAtom &atom, int depth) {
  if (atom.kind >= SizeAtom::Shard && atom.kind != SizeAtom::Largest)
    return atom.kind == SizeAtom::Symbol && !atom.isCoordinate() ? 1 : 0;
  for (int64_t least : {1, 0}) {
    Size first = atom.operands[0], second = atom.operands[1];
    auto reaches = [&](Size size, Size bound) {
      return isNonNegative(size - bound, depth);
    };
    bool holds = reaches(first, least);
    if (atom.kind == SizeAtom::FloorDiv)
      holds = reaches(second, least) && reaches(first, second * least);
    else if (atom.kind == SizeAtom::Min)
      holds = holds && reaches(second, least);
    else if (atom.kind == SizeAtom::Max)
      holds = holds || reaches(second, least);
    if (holds)
      return least;
  }
  return std::nullopt;
}

static bool hasNoNegativeFactor(Size size, int depth) {
  Size shifted;
  for (const auto &[term, factor] : termsOf(size)) {
    Size part = factor;
    for (const SizeAtom *atom : term) {
      std::optional<int64_t> least = leastOf(*atom, depth);
      if (!least)
        return false;
      part *= valueOfAtom(atom) + *least;
    }
    shifted += part;
  }
  return std::ranges::all_of(termsOf(shifted),
                             [](const auto &term) { return term.second > 0; });
}

/// Whether `slope * atom + rest` is proved not to be negative by a bound on the
/// atom: an upper bound if `isFalling`, and else a lower one.
static bool holdsAtBound(const SizeAtom &atom, Size slope, Size rest,
                         bool isFalling, int depth) {
  Size first = atom.operands[0], second = atom.operands[1];
  auto holdsAt = [&](Size bound, Size divisor = 1) {
    Size rise = slope * bound, start = rest * divisor;
    return rise != INT64_MAX && start != INT64_MAX &&
           isNonNegative(rise + start, depth);
  };
  switch (atom.kind) {
  case SizeAtom::FloorDiv:
    return isNonNegative(second - 1, depth) &&
           holdsAt(isFalling ? first : first - second + 1, second);
  case SizeAtom::Min:
  case SizeAtom::Max:
    return isFalling == (atom.kind == SizeAtom::Min)
               ? holdsAt(first) || holdsAt(second)
               : holdsAt(first) && holdsAt(second);
  case SizeAtom::Largest:
    return !isFalling && holdsAt(first);
  default:
    return isFalling && holdsAt(first);
  }
}

static bool proveNonNegative(Size size, int depth) {
  constexpr size_t kMostCalls = 6;
  if (hasNoNegativeFactor(size, depth))
    return true;
  size_t tried = 0;
  for (const SizeAtom *atom : atomsOf(size)) {
    if (depth == 0 || atom->kind == SizeAtom::Symbol || ++tried > kMostCalls)
      continue;
    SizeTerms without = termsOf(size);
    std::erase_if(without, [&](const auto &term) {
      return std::ranges::count(term.first, atom) > 0;
    });
    Size rest = sumOfTerms(without), slope = (size - rest) / valueOfAtom(atom);
    for (bool isFalling : {true, false})
      if (isNonNegative(isFalling ? -slope : slope, depth - 1) &&
          holdsAtBound(*atom, slope, rest, isFalling, depth - 1))
        return true;
  }
  return false;
}

/// The most bounds that one proof takes.
constexpr int kProofDepth = 4;

static bool isNonNegative(Size size, int depth) {
  if (size.isStatic())
    return size.value() >= 0;
  thread_local std::array<std::unordered_map<const SizeFormula *, bool>,
                          kProofDepth + 1>
      proved;
  if (auto known = proved[depth].find(size.formula());
      known != proved[depth].end())
    return known->second;
  try {
    bool holds = proveNonNegative(size, depth);
    return proved[depth][size.formula()] = holds;
  } catch (const Error &) {
    // A proof whose own numbers overflow proves nothing.
    return proved[depth][size.formula()] = false;
  }
}

bool isKnownAtMost(Size left, Size right) {
  if (left.isStatic() && right.isStatic())
    return left.value() <= right.value();
  return isNonNegative(right - left, kProofDepth);
}

double Size::magnitude() const {
  // This is a prime, so that a remainder does not vanish.
  constexpr int64_t kVeryLarge = (1 << 22) - 3;
  if (!terms)
    return static_cast<double>(number);
  thread_local std::unordered_map<const SizeFormula *, double> magnitudes;
  auto [entry, isNew] = magnitudes.try_emplace(terms);
  if (isNew) {
    SymbolValues values;
    for (const std::string &name : symbols())
      values[name] = name.starts_with('@') ? 0 : kVeryLarge;
    entry->second = approximate(values);
  }
  return entry->second;
}

bool vanishesWith(Size size, Size other) {
  if (other.isStatic())
    return other != 0 || size == 0;
  Size unit = other / other.knownDivisor();
  if (isKnownLess(0, other) || divides(unit, size) ||
      divides(minOf(unit, 1), size))
    return true;
  // A single term is 0 only if one of its atoms is.
  return other.formula()->terms.size() == 1 &&
         std::ranges::all_of(atomsOf(other), [&](const SizeAtom *atom) {
           Size part = valueOfAtom(atom);
           return isKnownLess(0, part) || size.replaced(part, 0) == 0;
         });
}

//===----------------------------------------------------------------------===//
// Examples and conditions
//===----------------------------------------------------------------------===//

static thread_local SizeScope *currentScope = nullptr;

SizeScope::SizeScope(SymbolValues examples)
    : examples(std::move(examples)), outer(std::exchange(currentScope, this)) {}

SizeScope::~SizeScope() { currentScope = outer; }

int64_t Size::typical() const {
  if (!terms)
    return number;
  if (!currentScope) {
    SizeScope scope({});
    return typical();
  }
  if (auto known = currentScope->typicals.find(terms);
      known != currentScope->typicals.end())
    return known->second;
  for (const std::string &name : symbols())
    currentScope->examples.try_emplace(
        name, name.starts_with('@') ? 0 : SizeScope::kUsualExample);
  return currentScope->typicals[terms] = evaluate(currentScope->examples);
}

void assumeAtMost(Size left, Size right) {
  if (isKnownAtMost(left, right))
    return;
  if (!currentScope)
    throw NeedsStaticSize(right - left);
  if (std::ranges::count(currentScope->assumed, right - left) == 0)
    currentScope->assumed.push_back(right - left);
}

bool operator<(Size left, Size right) {
  if (left.isStatic() && right.isStatic())
    return left.number < right.number;
  if (isKnownLess(left, right) || isKnownAtMost(right, left))
    return isKnownLess(left, right);
  bool isLess = left.typical() < right.typical();
  if (isLess)
    assumeAtMost(left + 1, right);
  else
    assumeAtMost(right, left);
  return isLess;
}

int64_t capacityFor(Size size) {
  constexpr int64_t kRoom = 16, kLeastCapacity = 1 << 12;
  if (size.isStatic())
    return size;
  auto capacity = static_cast<int64_t>(std::bit_ceil<uint64_t>(
      clamped(kRoom * Size(size.typical()), kLeastCapacity, INT64_MAX / 2)
          .value()));
  assumeAtMost(size, capacity);
  return capacity;
}

} // namespace distopt

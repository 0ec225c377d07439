// The normal form of sizes, and the arithmetic that keeps it. A formula is a
// polynomial of atoms with integer factors. It is interned under its text, so
// two sizes are equal just if their pointers are. For example:
//
//   batch * (length - 1)         is  batch * length - batch
//   (batch * length) / length    is  batch
//   (8 * length + 5) / 4         is  2 * length + 1
//   (2 * length + 6) / 4         is  floordiv(length + 1, 2) + 1

#include "SizeFormula.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <unordered_map>

namespace distopt {

static bool isEarlierAtom(const SizeAtom *left, const SizeAtom *right) {
  return left != right && left->text < right->text;
}

bool TermOrder::operator()(const SizeTerm &left, const SizeTerm &right) const {
  if (left.size() != right.size())
    return left.size() > right.size();
  return std::ranges::lexicographical_compare(left, right, isEarlierAtom);
}

template <typename Node>
static const Node *intern(const Node &node) {
  static std::mutex mutex;
  static auto &nodes = *new std::unordered_map<std::string, Node>;
  std::scoped_lock lock(mutex);
  return &nodes.try_emplace(node.text, node).first->second;
}

static std::string textOf(const SizeTerms &terms) {
  std::string text;
  for (const auto &[term, factor] : terms) {
    if (text.empty())
      text = factor < 0 ? "-" : "";
    else
      text += factor < 0 ? " - " : " + ";
    bool isFirst = std::abs(factor) == 1 && !term.empty();
    if (!isFirst)
      text += std::to_string(std::abs(factor));
    for (const SizeAtom *atom : term)
      text += (std::exchange(isFirst, false) ? "" : " * ") + atom->text;
  }
  return text;
}

SizeTerms termsOf(Size size) {
  if (size.formula())
    return size.formula()->terms;
  return size == 0 ? SizeTerms() : SizeTerms{{{}, size.value()}};
}

Size sumOfTerms(SizeTerms terms) {
  constexpr size_t kLongestText = 1 << 20;
  std::erase_if(terms, [](const auto &term) { return term.second == 0; });
  if (terms.empty() || terms.begin()->first.empty())
    return terms.empty() ? 0 : terms.begin()->second;
  for (const auto &[term, factor] : terms)
    if (factor == INT64_MAX || factor == INT64_MIN)
      throw Error("a size is past the limit of 2^63");
  std::string text = textOf(terms);
  if (text.size() > kLongestText)
    throw Error("a size's formula is past the limit of 2^20 characters");
  return Size(intern(SizeFormula{std::move(terms), std::move(text)}));
}

Size valueOfAtom(const SizeAtom *atom) { return sumOfTerms({{{atom}, 1}}); }

Size makeAtom(SizeAtom::Kind kind, Sizes operands) {
  std::string list = toString(operands);
  return valueOfAtom(
      intern(SizeAtom{kind, std::move(operands),
                      concat(SizeAtom::kNames[kind], "(",
                             list.substr(1, list.size() - 2), ")")}));
}

Size Size::symbol(const std::string &name) {
  return valueOfAtom(intern(SizeAtom{.text = name}));
}

std::vector<const SizeAtom *> atomsOf(Size size) {
  std::vector<const SizeAtom *> atoms;
  if (size.formula())
    for (const auto &[term, factor] : size.formula()->terms)
      for (const SizeAtom *atom : term)
        if (std::ranges::count(atoms, atom) == 0)
          atoms.push_back(atom);
  return atoms;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static int64_t timesOrMost(int64_t left, int64_t right) {
  int64_t both = 0;
  return __builtin_mul_overflow(left, right, &both) ? INT64_MAX : both;
}

static Size addFormulas(Size left, Size right) {
  SizeTerms sum = termsOf(left);
  for (const auto &[term, factor] : termsOf(right))
    sum[term] = addSizes(sum[term], factor);
  return sumOfTerms(std::move(sum));
}

static Size multiplyFormulas(Size left, Size right) {
  constexpr size_t kMostTerms = 1 << 14;
  SizeTerms all, ofLeft = termsOf(left), ofRight = termsOf(right);
  if (ofLeft.size() * ofRight.size() > kMostTerms)
    throw Error("a size's formula is past the limit of 2^14 terms");
  for (const auto &[one, factor] : ofLeft) {
    for (const auto &[other, otherFactor] : ofRight) {
      SizeTerm both;
      std::ranges::merge(one, other, std::back_inserter(both), isEarlierAtom);
      all[both] = addSizes(all[both], timesOrMost(factor, otherFactor));
    }
  }
  return sumOfTerms(std::move(all));
}

std::optional<Size> divideExactly(Size dividend, Size divisor) {
  if (divisor == 0)
    return std::nullopt;
  // This is long division, each step of which cancels the leading term.
  auto [lead, leadFactor] = *termsOf(divisor).begin();
  Size quotient;
  while (dividend != 0) {
    auto [term, factor] = *termsOf(dividend).begin();
    if (factor % leadFactor != 0 ||
        !std::ranges::includes(term, lead, isEarlierAtom))
      return std::nullopt;
    SizeTerm rest;
    std::ranges::set_difference(term, lead, std::back_inserter(rest),
                                isEarlierAtom);
    Size part = sumOfTerms({{rest, factor / leadFactor}});
    quotient += part;
    dividend -= part * divisor;
  }
  return quotient;
}

static Size divideFormulas(Size dividend, Size divisor) {
  if (std::optional<Size> quotient = divideExactly(dividend, divisor))
    return *quotient;
  if (divisor == 0)
    return 0;
  if (!divisor.isStatic())
    return isKnownAtMost(0, dividend) && isKnownLess(dividend, divisor)
               ? Size()
               : makeAtom(SizeAtom::FloorDiv, {dividend, divisor});
  int64_t number = divisor;
  if (number < 0)
    return -dividend / -number;
  SizeTerms whole, rest;
  for (const auto &[term, factor] : termsOf(dividend)) {
    int64_t left = (factor % number + number) % number;
    rest[term] = term.empty() || left == 0 ? left : factor;
    whole[term] = (factor - rest[term]) / number;
  }
  Size remainder = sumOfTerms(rest);
  if (remainder.isStatic())
    return sumOfTerms(whole);
  int64_t common = std::gcd(number, (remainder - rest[{}]).knownDivisor());
  for (auto &[term, factor] : rest)
    factor /= common;
  return sumOfTerms(whole) +
         makeAtom(SizeAtom::FloorDiv, {sumOfTerms(rest), number / common});
}

/// A program's layers repeat the same few calculations.
template <Size (*Calculate)(Size, Size)>
static Size remembered(Size left, Size right) {
  using Key = std::pair<Size, Size>;
  auto hash = [](const Key &key) {
    return key.first.hash() * 31 + key.second.hash();
  };
  thread_local std::unordered_map<Key, Size, decltype(hash)> results;
  if (auto known = results.find({left, right}); known != results.end())
    return known->second;
  Size result = Calculate(left, right);
  return results[{left, right}] = result;
}

Size operator+(Size left, Size right) {
  if (left.isStatic() && right.isStatic())
    return addSizes(left.number, right.number);
  return remembered<addFormulas>(left, right);
}

Size operator*(Size left, Size right) {
  if (left.isStatic() && right.isStatic())
    return timesOrMost(left.number, right.number);
  return remembered<multiplyFormulas>(left, right);
}

Size operator/(Size left, Size right) {
  if (!left.isStatic() || !right.isStatic())
    return remembered<divideFormulas>(left, right);
  if (right.number == 0 || right.number == -1)
    return left * right;
  return left.number / right.number;
}

int64_t Size::knownDivisor() const {
  if (!terms)
    return std::abs(number);
  int64_t divisor = 0;
  for (const auto &[term, factor] : terms->terms)
    divisor = std::gcd(divisor, factor);
  return divisor;
}

/// Returns the largest single term that divides the size.
static Size commonTermOf(Size size) {
  SizeTerms terms = termsOf(size);
  SizeTerm common = terms.begin()->first;
  for (const auto &[term, factor] : terms) {
    SizeTerm both;
    std::ranges::set_intersection(common, term, std::back_inserter(both),
                                  isEarlierAtom);
    common = both;
  }
  return sumOfTerms({{common, size.knownDivisor()}});
}

static Size gcdOfFormulas(Size left, Size right) {
  if (left == 0 || right == 0)
    return absOf(left + right);
  Size one = commonTermOf(left), other = commonTermOf(right);
  SizeTerm both;
  std::ranges::set_intersection(termsOf(one).begin()->first,
                                termsOf(other).begin()->first,
                                std::back_inserter(both), isEarlierAtom);
  Size common =
      sumOfTerms({{both, std::gcd(one.knownDivisor(), other.knownDivisor())}});
  // What is left has no known factors, so it is shared in full or not at all.
  for (auto [own, theirs] : {std::pair(left / one, right / other),
                             std::pair(right / other, left / one)})
    if (!own.isStatic() && divideExactly(theirs, own))
      return common * (termsOf(own).begin()->second < 0 ? -own : own);
  return common;
}

Size gcdOf(Size left, Size right) {
  if (left.isStatic() && right.isStatic())
    return std::gcd(left.value(), right.value());
  return remembered<gcdOfFormulas>(left, right);
}

} // namespace distopt

// The functions of sizes, and the evaluation of formulas.

#include "SizeFormula.h"

#include <algorithm>
#include <numeric>

namespace distopt {

std::string Size::nameOfCoordinate(int axis) { return concat("@", axis); }
Size Size::coordinate(int axis) { return symbol(nameOfCoordinate(axis)); }

std::string Size::toString() const {
  if (terms)
    return terms->text;
  return number == kDynamic ? "?" : std::to_string(number);
}

size_t Size::hash() const {
  return terms ? std::hash<const void *>()(terms) : static_cast<size_t>(number);
}

std::strong_ordering operator<=>(Size left, Size right) {
  if (left.terms == right.terms)
    return left.number <=> right.number;
  if (!left.terms || !right.terms)
    return right.isStatic() <=> left.isStatic();
  return left.terms->text <=> right.terms->text;
}

NeedsStaticSize::NeedsStaticSize(Size size)
    : SizeError(size.symbols(), "this needs the size ", size,
                " as a number; give the program static shapes first") {}

int64_t Size::refuse() const { throw NeedsStaticSize(*this); }

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

static Size extremeOf(SizeAtom::Kind kind, Size left, Size right) {
  if (isKnownAtMost(left, right))
    return kind == SizeAtom::Min ? left : right;
  if (isKnownAtMost(right, left))
    return kind == SizeAtom::Min ? right : left;
  if (std::is_gt(left <=> right))
    std::swap(left, right);
  int64_t common = std::gcd(left.knownDivisor(), right.knownDivisor());
  return common * makeAtom(kind, {left / common, right / common});
}

Size minOf(Size left, Size right) {
  return extremeOf(SizeAtom::Min, left, right);
}

Size maxOf(Size left, Size right) {
  return extremeOf(SizeAtom::Max, left, right);
}

Size absOf(Size size) { return maxOf(size, -size); }

Size shardOf(Size size, int64_t parts, Size index) {
  if (divides(parts, size))
    return size / parts;
  if (index == 0)
    return ceilDiv(size, parts);
  if (!size.isStatic() || !index.isStatic())
    return makeAtom(SizeAtom::Shard, {size, parts, index});
  Size full = ceilDiv(size, parts);
  return clamped(size - index * full, 0, full);
}

Size shareOf(Size size, int64_t parts, Size index) {
  if (divides(parts, size))
    return size / parts;
  if (index == 0)
    return ceilDiv(size, parts);
  if (!size.isStatic() || !index.isStatic())
    return makeAtom(SizeAtom::Share, {size, parts, index});
  return size / parts + (index < size % parts ? 1 : 0);
}

static Size largestOf(Size size, Size coordinate, int64_t count) {
  std::set<std::string> symbols = size.symbols();
  if (!symbols.contains(coordinate.toString()))
    return size;
  if (symbols.size() > 1)
    return size.knownDivisor() *
           makeAtom(SizeAtom::Largest,
                    {size / size.knownDivisor(), count, coordinate});
  int64_t largest = INT64_MIN;
  for (int64_t index = 0; index < count; ++index)
    largest = std::max(largest, size.evaluate({{*symbols.begin(), index}}));
  return largest;
}

Size largestOver(Size size, int axis, int64_t count) {
  return largestOf(size, Size::coordinate(axis), count);
}

Size callFunction(SizeAtom::Kind kind, const Sizes &operands) {
  Size first = operands[0], second = operands[1];
  switch (kind) {
  case SizeAtom::FloorDiv: {
    bool roundsUp = first.isStatic() && second.isStatic() && second != 0 &&
                    first % second != 0 && (first < 0) != (second < 0);
    return first / second - (roundsUp ? 1 : 0);
  }
  case SizeAtom::Shard:
    return shardOf(first, second, operands[2]);
  case SizeAtom::Share:
    return shareOf(first, second, operands[2]);
  case SizeAtom::Largest:
    return largestOf(first, operands[2], second);
  default:
    return extremeOf(kind, first, second);
  }
}

//===----------------------------------------------------------------------===//
// Evaluation
//===----------------------------------------------------------------------===//

static int64_t evaluateAtom(const SizeAtom &atom, const SymbolValues &values) {
  if (atom.kind == SizeAtom::Symbol) {
    auto found = values.find(atom.text);
    if (found == values.end())
      throw Error("nothing gives the size ", atom.text, " a value");
    return found->second;
  }
  if (atom.kind == SizeAtom::Largest) {
    SymbolValues moved = values;
    int64_t largest = INT64_MIN, &index = moved[atom.operands[2].toString()];
    for (index = 0; index < atom.operands[1]; ++index)
      largest = std::max(largest, atom.operands[0].evaluate(moved));
    return largest;
  }
  Sizes numbers;
  for (Size operand : atom.operands)
    numbers.emplace_back(operand.evaluate(values));
  return callFunction(atom.kind, numbers);
}

template <typename Number>
static Number sumUp(const SizeTerms &terms, auto valueOf) {
  Number sum = 0;
  for (const auto &[term, factor] : terms) {
    auto part = static_cast<Number>(factor);
    for (const SizeAtom *atom : term)
      part *= static_cast<Number>(valueOf(*atom));
    sum += part;
  }
  return sum;
}

int64_t Size::evaluate(const SymbolValues &values) const {
  if (!terms)
    return number;
  return sumUp<Size>(terms->terms, [&](const SizeAtom &atom) {
    return evaluateAtom(atom, values);
  });
}

double Size::approximate(const SymbolValues &values) const {
  return sumUp<double>(termsOf(*this), [&](const SizeAtom &atom) {
    return evaluateAtom(atom, values);
  });
}

Size Size::replaced(Size part, Size replacement) const {
  if (!terms)
    return *this;
  return sumUp<Size>(terms->terms, [&](const SizeAtom &atom) {
    Size own = valueOfAtom(&atom);
    if (own == part || atom.kind == SizeAtom::Symbol)
      return own == part ? replacement : own;
    // The coordinate over which a maximum is taken is that maximum's own.
    if (atom.kind == SizeAtom::Largest && atom.operands[2] == part)
      return own;
    Sizes operands = atom.operands;
    for (Size &operand : operands)
      operand = operand.replaced(part, replacement);
    return callFunction(atom.kind, operands);
  });
}

Size Size::with(const SymbolValues &values) const {
  Size result = *this;
  for (const std::string &name : symbols())
    if (auto found = values.find(name); found != values.end())
      result = result.replaced(symbol(name), found->second);
  return result;
}

std::set<std::string> Size::symbols() const {
  std::set<std::string> names;
  for (const SizeAtom *atom : atomsOf(*this)) {
    std::set<std::string> inner;
    for (Size operand : atom->operands)
      inner.merge(operand.symbols());
    if (atom->kind == SizeAtom::Symbol)
      inner.insert(atom->text);
    else if (atom->kind == SizeAtom::Largest)
      inner.erase(atom->operands[2].toString());
    names.merge(inner);
  }
  return names;
}

std::vector<Size> Size::shards() const {
  std::vector<Size> found;
  for (const SizeAtom *atom : atomsOf(*this)) {
    if (atom->kind >= SizeAtom::Shard &&
        (atom->kind != SizeAtom::Symbol || atom->isCoordinate()))
      found.push_back(valueOfAtom(atom));
    else
      for (Size operand : atom->operands)
        std::ranges::copy(operand.shards(), std::back_inserter(found));
  }
  return found;
}

std::optional<SymbolValues> solveForSymbols(std::span<const Size> sizes,
                                            std::span<const int64_t> numbers) {
  SymbolValues values;
  for (size_t before = 0; before != values.size() + 1;) {
    before = values.size() + 1;
    for (size_t i = 0; i < sizes.size(); ++i) {
      Size rest = sizes[i].with(values);
      std::set<std::string> names = rest.symbols();
      if (names.size() != 1)
        continue;
      Size start = rest.with({{*names.begin(), 0}}),
           slope = (rest - start) / Size::symbol(*names.begin());
      if (slope.isStatic())
        values[*names.begin()] = (numbers[i] - start) / slope;
    }
  }
  for (size_t i = 0; i < sizes.size(); ++i)
    if (sizes[i].with(values) != numbers[i])
      return std::nullopt;
  if (std::ranges::any_of(values,
                          [](const auto &each) { return each.second < 1; }))
    return std::nullopt;
  return values;
}

//===----------------------------------------------------------------------===//
// Lists
//===----------------------------------------------------------------------===//

bool Sizes::isStatic() const {
  return std::ranges::all_of(*this, &Size::isStatic);
}

Shape Sizes::values() const {
  Shape numbers(size());
  std::ranges::transform(*this, numbers.begin(), &Size::value);
  return numbers;
}

Shape Sizes::typical() const {
  Shape numbers(size());
  std::ranges::transform(*this, numbers.begin(), &Size::typical);
  return numbers;
}

Sizes Sizes::resized(const Resize &resize) const {
  Sizes others(size());
  std::ranges::transform(*this, others.begin(), resize);
  return others;
}

Size product(std::span<const Size> sizes) {
  Size all = 1;
  for (Size size : sizes)
    all *= size;
  return all;
}

Sizes rowMajorStrides(std::span<const Size> shape) {
  Sizes strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;)
    strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

std::string toString(std::span<const Size> shape) {
  std::string text;
  for (Size size : shape)
    text += (text.empty() ? "" : ", ") + size.toString();
  return "[" + text + "]";
}

} // namespace distopt

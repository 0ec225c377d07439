// Reads a size. The grammar is:
//
//   sum    = [-] term {(+ | -) term}
//   term   = factor {* factor}
//   factor = number | symbol | function ( sum {, sum} ) | ( sum )

#include "SizeFormula.h"

#include "distopt/Support/Limits.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <charconv>

namespace distopt {
namespace {

class SizeParser {
public:
  explicit SizeParser(std::string_view text) : text(text), rest(text) {}

  Size run() {
    Size size = sum();
    require(rest.empty(), "an operator");
    return size;
  }

private:
  void require(bool holds, std::string_view what) const {
    if (!holds)
      throw Error("the size ", inQuotes(std::string(text)), " needs ", what,
                  " at character ", text.size() - rest.size() + 1);
  }

  void skipSpaces() {
    rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
  }

  bool takes(char sign) {
    skipSpaces();
    bool isNext = rest.starts_with(sign);
    rest.remove_prefix(isNext ? 1 : 0);
    return isNext;
  }

  Size sum() {
    require(++depth < limits::kNesting, "fewer brackets");
    Size total = takes('-') ? -term() : term();
    for (bool adds = takes('+'); adds || takes('-'); adds = takes('+'))
      total += adds ? term() : -term();
    --depth;
    return total;
  }

  Size term() {
    Size all = factor();
    while (takes('*'))
      all *= factor();
    return all;
  }

  Size factor() {
    if (takes('(')) {
      Size inner = sum();
      require(takes(')'), "')'");
      return inner;
    }
    if (takes('@'))
      return Size::coordinate(static_cast<int>(number(limits::kMeshAxes)));
    auto isInName = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '_' || letter == '.';
    };
    std::string name(rest.begin(), std::ranges::find_if_not(rest, isInName));
    if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0)
      return number(INT64_MAX);
    rest.remove_prefix(name.size());
    return takes('(') ? call(name) : Size::symbol(name);
  }

  int64_t number(int64_t bound) {
    int64_t value = -1;
    const char *end =
        std::from_chars(rest.data(), rest.data() + rest.size(), value).ptr;
    require(value >= 0 && value < bound, "a name, or a number in range");
    rest.remove_prefix(end - rest.data());
    return value;
  }

  Size call(const std::string &name) {
    const auto *found = std::ranges::find(SizeAtom::kNames, name);
    require(found != SizeAtom::kNames.end(), "a known function");
    auto kind = static_cast<SizeAtom::Kind>(found - SizeAtom::kNames.begin());
    Sizes operands{sum()};
    while (operands.size() < SizeAtom::arityOf(kind)) {
      require(takes(','), "','");
      operands.push_back(sum());
    }
    require(takes(')'), "')'");
    if (kind >= SizeAtom::Shard)
      require(operands[1].isStatic() && operands[1] > 0 &&
                  operands[1] <= (kind == SizeAtom::Largest
                                      ? limits::kMicroBatches
                                      : limits::kTensorElements),
              "a count as its second operand");
    return callFunction(kind, operands);
  }

  std::string_view text, rest;
  int depth = 0;
};

} // namespace

Size Size::parse(std::string_view text) { return SizeParser(text).run(); }

} // namespace distopt

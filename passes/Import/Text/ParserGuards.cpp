#include "ParserGuards.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Limits.h"

#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace distopt {
namespace {

/// Splits IR into words, strings, arrows and single other characters.
class Tokens {
public:
  explicit Tokens(StringRef text) : rest(text) {}

  /// Empty at the end.
  StringRef next() {
    for (rest = rest.ltrim(); rest.starts_with("//"); rest = rest.ltrim())
      rest = rest.substr(rest.find_first_of("\r\n"));
    StringRef token = rest.take_front(lengthOfNext());
    rest = rest.drop_front(token.size());
    return token;
  }

  bool takes(StringRef expected) {
    Tokens ahead = *this;
    if (ahead.next() != expected)
      return false;
    *this = ahead;
    return true;
  }

  bool takesIndex() {
    int64_t index = 0;
    return !next().getAsInteger(0, index);
  }

  /// Skips `open`, and all up to the `close` that matches it.
  bool takesGroup(StringRef open, StringRef close) {
    if (!takes(open))
      return false;
    for (int64_t depth = 1; depth > 0;) {
      StringRef token = next();
      if (token.empty())
        return false;
      depth += int(token == open) - int(token == close);
    }
    return true;
  }

private:
  size_t lengthOfNext() const {
    if (rest.starts_with("\"")) {
      size_t end = 1;
      while (end < rest.size() && rest[end] != '"')
        end += rest[end] == '\\' ? 2 : 1;
      return end + 1;
    }
    size_t word = rest.find_if_not([](char letter) {
      return llvm::isAlnum(letter) || letter == '_' || letter == '.' ||
             letter == '%' || letter == '@';
    });
    return std::max<size_t>(word, rest.starts_with("->") ? 2 : 1);
  }

  StringRef rest;
};

/// MLIR's parser recurses for each bracket, until the stack ends.
class OpenBrackets {
public:
  bool stayShallowAfter(StringRef token) {
    if (token.size() != 1)
      return true;
    if (StringRef("([{<").contains(token[0])) {
      open += token[0];
    } else if (StringRef(")]}").contains(token[0])) {
      // A `<` that is still open was a comparison.
      size_t partner = open.find_last_not_of('<');
      open.resize(partner == std::string::npos ? 0 : partner);
    } else if (token == ">" && open.ends_with('<')) {
      open.pop_back();
    }
    return open.size() <= limits::kNesting;
  }

private:
  std::string open;
};

/// Only `linalg.reduce`, `broadcast` and `transpose` have these words after a
/// parenthesis.
bool listsDimsWell(Tokens after) {
  if (!(after.takes("dimensions") || after.takes("permutation")) ||
      !after.takes("="))
    return true;
  if (!after.takes("["))
    return false;
  for (bool isFirst = true; !after.takes("]"); isFirst = false)
    if (!(isFirst || after.takes(",")) || !after.takesIndex())
      return false;
  return true;
}

/// As in `(%a, %b : tensor<f32>, !alias)`.
bool takesShapedOperands(Tokens &tokens) {
  if (!tokens.takes("("))
    return false;
  while (!tokens.takes(":"))
    if (StringRef token = tokens.next(); token.empty() || token == ")")
      return false;
  do {
    bool isShaped = tokens.takes("tensor") || tokens.takes("memref")
                        ? tokens.takesGroup("<", ">")
                        : tokens.takes("!") && !tokens.next().empty();
    if (!isShaped)
      return false;
  } while (tokens.takes(","));
  return tokens.takes(")");
}

/// The short form of `linalg.map` and `reduce` makes a body from these types.
bool hasShapedOperands(Tokens after) {
  return !after.takesGroup("{", "}") ||
         ((!after.takes("ins") || takesShapedOperands(after)) &&
          after.takes("outs") && takesShapedOperands(after));
}

bool concatenatesAlongADim(Tokens after) {
  if (after.takes("dim"))
    return after.takes("(") && after.takesIndex();
  // The generic form has it in its properties or its attributes.
  after.takesGroup("(", ")");
  after.takes("<");
  return !(after.takes("{") && after.takes("dim") && after.takes("=")) ||
         after.takesIndex();
}

} // namespace

void requireSafeToParse(std::string_view text, const std::string &name) {
  Tokens tokens(text);
  OpenBrackets brackets;
  for (StringRef token; !(token = tokens.next()).empty();) {
    auto refuse = [&](const auto &...why) {
      StringRef before = text.substr(0, token.data() - text.data());
      return errorIn(concat(name, ":", before.count('\n') + 1), why...);
    };
    if (!brackets.stayShallowAfter(token))
      throw refuse("brackets nest past the limit of ", limits::kNesting,
                   " levels");
    if (token == ")" && !listsDimsWell(tokens))
      throw refuse("expected a list of dims, as in [0, 1]");
    if ((token == "linalg.map" || token == "linalg.reduce") &&
        !hasShapedOperands(tokens))
      throw refuse(token.str(), " needs tensors as its ins and outs");
    if ((token == "tensor.concat" || token == R"("tensor.concat")") &&
        !concatenatesAlongADim(tokens))
      throw refuse("tensor.concat needs a dim, counted from 0");
  }
}

} // namespace distopt

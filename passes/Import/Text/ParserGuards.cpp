// MLIR 22 dies of a segmentation fault on four kinds of bad input:
//
//   module { module { ...                     its parser recurses without limit
//   linalg.reduce ... dimensions = 0          it uses a list that did not parse
//   linalg.map { arith.negf } ins(%s : f32)   it casts `f32` to a shaped type
//   tensor.concat dim(-1) ...                 its verifier indexes by the dim
//
// A registered op's parser and verifier cannot be replaced, and both run before
// any of our code sees the op. So the text is searched for just these four.

#include "ParserGuards.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Limits.h"

#include "llvm/Support/Regex.h"

using llvm::StringRef;

namespace distopt {

/// Overwrites comments, line breaks and the contents of strings with spaces.
/// Returns the position at which brackets nest too deeply, if they do.
static size_t blankAndFindDeepNesting(std::string &code) {
  std::string open;
  for (size_t at = 0; at < code.size(); ++at) {
    char letter = code[at];
    if (letter == '"') {
      for (++at; at < code.size() && code[at] != '"'; ++at)
        if (std::exchange(code[at], ' ') == '\\' && at + 1 < code.size())
          code[++at] = ' ';
    } else if (letter == '/' && code[at + 1] == '/') {
      for (; at < code.size() && code[at] != '\n' && code[at] != '\r'; ++at)
        code[at] = ' ';
      --at;
    } else if (letter == '\n' || letter == '\r' || letter == '\t') {
      code[at] = ' ';
    } else if (letter == '(' || letter == '[' || letter == '{' ||
               letter == '<') {
      open += letter;
      if (open.size() > limits::kNesting)
        return at;
    } else if (letter == ')' || letter == ']' || letter == '}') {
      // A `<` that is still open was a comparison.
      size_t partner = open.find_last_not_of('<');
      open.resize(partner == std::string::npos ? 0 : partner);
    } else if (letter == '>' && open.ends_with('<') && code[at - 1] != '-') {
      open.pop_back();
    }
  }
  return std::string::npos;
}

/// Returns `text` up to and with the first `end`.
static StringRef through(StringRef text, char end) {
  return text.take_front(text.split(end).first.size() + 1);
}

/// Only three ops of `linalg` have `dimensions` or `permutation` after a `)`.
static bool listsDims(StringRef before, StringRef after) {
  static const llvm::Regex kList(
      R"(^ *= *\[ *(-?[0-9]{1,18} *(, *-?[0-9]{1,18} *)*)?]$)");
  return !before.rtrim().ends_with(")") || !after.ltrim().starts_with("=") ||
         kList.match(through(after, ']'));
}

/// The short form of `linalg.map` and `linalg.reduce` starts with a `{`.
static bool hasShapedOperands(StringRef /*before*/, StringRef after) {
  if (!after.ltrim().starts_with("{"))
    return true;
  for (StringRef keyword : {"ins", "outs"}) {
    auto [head, operands] = after.split('%');
    if (!head.rtrim(" (").ends_with(keyword))
      continue;
    StringRef list = through(operands, ')'), types = list.split(':').second;
    if (types.count("tensor") + types.count("memref") + types.count('!') <=
        list.count('%'))
      return false;
    if (keyword == "outs")
      return true;
    after = operands.drop_front(list.size());
  }
  return false;
}

/// The dim comes before the op's types, in the custom and in the generic form.
static bool concatenatesAlongADim(StringRef /*before*/, StringRef after) {
  static const llvm::Regex kNegative(
      "dim *[(=] *(-|[0-9]{19}|0x[0-9a-fA-F]{16})");
  return !kNegative.match(through(after, ':'));
}

std::optional<ParserHazard> findParserHazard(std::string_view given) {
  StringRef text = given;
  auto hazard = [&](size_t at, std::string message) {
    return ParserHazard{text.take_front(at).count('\n') + 1,
                        std::move(message)};
  };
  std::string blanked(text);
  if (size_t at = blankAndFindDeepNesting(blanked); at != std::string::npos)
    return hazard(at, concat("brackets nest past the limit of ",
                             limits::kNesting, " levels"));

  struct Guard {
    StringRef word;
    bool (*isSafe)(StringRef before, StringRef after);
    const char *message;
  };
  constexpr const char *kDims = "expected a list of dims, as in [0, 1]",
                       *kConcat = "tensor.concat needs a dim, counted from 0";
  StringRef code = blanked;
  for (auto [word, isSafe, message] : std::initializer_list<Guard>{
           {"dimensions", listsDims, kDims},
           {"permutation", listsDims, kDims},
           {"linalg.map", hasShapedOperands,
            "linalg.map needs tensors as its ins and outs"},
           {"linalg.reduce", hasShapedOperands,
            "linalg.reduce needs tensors as its ins and outs"},
           {"tensor.concat", concatenatesAlongADim, kConcat},
           {R"("tensor.concat")", concatenatesAlongADim, kConcat}})
    // A word whose first character is blanked is in a comment or a string.
    for (size_t at = 0; (at = text.find(word, at)) != StringRef::npos; ++at)
      if (code[at] == word[0] &&
          !isSafe(code.take_front(at), code.drop_front(at + word.size())))
        return hazard(at, message);
  return std::nullopt;
}

} // namespace distopt

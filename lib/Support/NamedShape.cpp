#include "distopt/Support/NamedShape.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <charconv>

namespace distopt {

std::pair<std::string, Shape> parseNamedShape(const std::string &text) {
  size_t colon = text.rfind(':');
  Shape shape;
  for (size_t at = colon;
       at < text.size() && (at == colon || text[at] == 'x');) {
    auto [end, error] = std::from_chars(
        text.data() + at + 1, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0)
      break;
    at = end - text.data();
    if (at == text.size())
      return {text.substr(0, colon), shape};
  }
  throw Error(inQuotes(text), " is not a name and a shape, such as x:8x16");
}

} // namespace distopt

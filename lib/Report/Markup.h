#ifndef DISTOPT_LIB_REPORT_MARKUP_H
#define DISTOPT_LIB_REPORT_MARKUP_H

#include "distopt/Support/Error.h"

#include <vector>

namespace distopt {

/// A fragment of HTML or SVG. A string becomes markup only by being escaped, so
/// no name from a model can be more than text.
class Markup {
public:
  using Attributes = std::vector<std::pair<const char *, std::string>>;

  Markup() = default;
  Markup(std::string_view text);
  Markup(const std::string &text) : Markup(std::string_view(text)) {}
  Markup(const char *text) : Markup(std::string_view(text)) {}

  static Markup element(const char *tag, const Attributes &attributes,
                        const Markup &inside = {});

  Markup &operator+=(const Markup &other) {
    source += other.source;
    return *this;
  }
  friend Markup operator+(Markup first, const Markup &second) {
    return first += second;
  }

  const std::string &str() const { return source; }

private:
  std::string source;
};

inline Markup tag(const char *name, const Markup &inside) {
  return Markup::element(name, {}, inside);
}
inline Markup tag(const char *name, const std::string &style,
                  const Markup &inside) {
  return Markup::element(name, {{"class", style}}, inside);
}

} // namespace distopt

#endif // DISTOPT_LIB_REPORT_MARKUP_H

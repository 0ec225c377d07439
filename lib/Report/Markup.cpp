#include "Markup.h"

namespace distopt {

Markup::Markup(std::string_view text) {
  constexpr std::string_view kSpecial = "<>&\"'";
  for (char character : text) {
    if (kSpecial.find(character) != std::string_view::npos)
      source += concat("&#", static_cast<int>(character), ";");
    else
      source += character == '\0' ? '?' : character;
  }
}

Markup Markup::element(const char *tag, const Attributes &attributes,
                       const Markup &inside) {
  Markup markup;
  markup.source = std::string("<") + tag;
  for (const auto &[name, value] : attributes)
    markup.source += concat(" ", name, "=\"", Markup(value).source, "\"");
  markup.source += ">" + inside.source + "</" + tag + ">";
  return markup;
}

} // namespace distopt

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
  Markup whole;
  whole.source = std::string("<") + tag;
  for (const auto &[name, value] : attributes)
    whole.source += concat(" ", name, "=\"", Markup(value).source, "\"");
  whole.source += ">" + inside.source + "</" + tag + ">";
  return whole;
}

} // namespace distopt

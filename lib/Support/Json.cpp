#include "distopt/Support/Json.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <set>

namespace distopt {

Json parseJson(std::string_view text, const std::string &place) {
  constexpr int kMaxDepth = 128;
  std::vector<std::set<std::string>> openObjects;
  auto check = [&](int depth, Json::parse_event_t event, Json &parsed) {
    if (depth > kMaxDepth)
      throw errorIn(place, "it nests past the limit of ", kMaxDepth, " levels");
    if (event == Json::parse_event_t::object_start)
      openObjects.emplace_back();
    else if (event == Json::parse_event_t::object_end)
      openObjects.pop_back();
    else if (event == Json::parse_event_t::key &&
             !openObjects.back().insert(parsed.get<std::string>()).second)
      throw errorIn(place, "the key ", inQuotes(parsed.get<std::string>()),
                    " appears twice in one object");
    return true;
  };
  try {
    return Json::parse(text, check, /*allow_exceptions=*/true,
                       /*ignore_comments=*/true);
  } catch (const Json::exception &error) {
    // The library's text starts with a code in brackets that tells users
    // nothing.
    std::string_view message = error.what();
    throw errorIn(place, message.substr(message.find("] ") + 2));
  }
}

std::string toText(const Json &json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false,
                   Json::error_handler_t::replace);
}

} // namespace distopt

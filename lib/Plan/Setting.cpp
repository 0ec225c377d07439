#include "Setting.h"

#include "distopt/Support/Spelling.h"

#include <algorithm>
#include <cmath>

namespace distopt {

Error Setting::expected(const std::string &what) const {
  constexpr size_t kMostShown = 60;
  std::string shown = value.dump(-1, ' ', /*ensure_ascii=*/true,
                                 Json::error_handler_t::replace);
  if (shown.size() > kMostShown)
    shown = shown.substr(0, kMostShown) + "...";
  return error("must be ", what, ", not ", shown);
}

void Setting::allowKeys(const std::vector<std::string> &allowed) const {
  for (const std::string &key : keys())
    if (std::ranges::count(allowed, key) == 0)
      throw error("has the unknown key ", inQuotes(key), suggest(key, allowed));
}

Setting Setting::operator[](const std::string &key) const {
  static const Json kNull;
  return {value.is_object() && value.contains(key) ? value[key] : kNull, source,
          path.empty() ? key : path + "." + key};
}

std::vector<std::string> Setting::keys() const {
  if (!value.is_object() && !value.is_null())
    throw expected("an object");
  std::vector<std::string> keys;
  for (const auto &item : value.items())
    keys.push_back(item.key());
  return keys;
}

std::vector<Setting> Setting::elements() const {
  if (!value.is_array() && !value.is_null())
    throw expected("a list");
  std::vector<Setting> elements;
  for (const Json &element : value)
    elements.emplace_back(element, source,
                          concat(path, "[", elements.size(), "]"));
  return elements;
}

std::vector<Setting> Setting::oneOrMany() const {
  return value.is_array() || value.is_null() ? elements() : std::vector{*this};
}

/// Returns the number that `value` is or spells, or else NaN.
static double numberIn(const Json &value) {
  if (value.is_number())
    return value.get<double>();
  constexpr size_t kLongestNumber = 64;
  Json spelled =
      value.is_string() &&
              value.get_ref<const std::string &>().size() <= kLongestNumber
          ? Json::parse(value.get<std::string>(), nullptr,
                        /*allow_exceptions=*/false)
          : Json();
  return spelled.is_number() ? spelled.get<double>() : std::nan("");
}

int64_t Setting::integer(int64_t least, int64_t limit) const {
  double number = numberIn(value);
  if (number != std::floor(number) || number < static_cast<double>(least))
    throw expected(concat("a whole number of at least ", least));
  if (number > static_cast<double>(limit))
    throw error("is past the limit of ", limit);
  return static_cast<int64_t>(number);
}

double Setting::number(double least, double below) const {
  double number = numberIn(value);
  if (std::isnan(number) || number < least || number >= below)
    throw expected(concat(
        "a number", std::isinf(least) ? "" : concat(" of at least ", least),
        std::isinf(below) ? "" : concat(" and below ", below)));
  return number;
}

bool Setting::boolean() const {
  if (value.is_string() && (keyword() == "true" || keyword() == "false"))
    return keyword() == "true";
  if (!value.is_boolean())
    throw expected("true or false");
  return value.get<bool>();
}

std::string Setting::text() const {
  if (!value.is_string())
    throw expected("text");
  return value.get<std::string>();
}

std::string Setting::keyword() const {
  std::string word = text();
  for (char &letter : word)
    letter =
        static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

} // namespace distopt

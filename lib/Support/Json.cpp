#include "distopt/Support/Json.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "distopt/Support/Text.h"

#include <deque>
#include <set>

namespace distopt {
namespace {

/// Builds a `Json` from the parser's events. The JSON library's own builder
/// takes quadratic time for a large object, has no limit on nesting, and
/// accepts a key twice.
class JsonBuilder final : public Json::json_sax_t {
public:
  explicit JsonBuilder(const std::string &place) : place(place) {}

  Json take() { return std::move(root); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string &) override {
    return add(value);
  }
  bool string(std::string &value) override { return add(std::move(value)); }
  bool binary(Json::binary_t &) override { return false; }

  bool start_array(size_t) override { return open(); }
  bool start_object(size_t) override { return open(); }

  bool key(std::string &name) override {
    auto [entry, isNew] = levels.back().known.insert(name);
    if (!isNew)
      throw errorIn(place, "the key ", inQuotes(name),
                    " appears twice in one object");
    levels.back().keys.push_back(&*entry);
    return true;
  }

  bool end_array() override { return close(std::move(levels.back().values)); }

  bool end_object() override {
    Level &level = levels.back();
    Json::object_t object;
    object.reserve(level.keys.size());
    for (size_t i = 0; i < level.keys.size(); ++i)
      object.emplace_back(*level.keys[i], std::move(level.values[i]));
    return close(std::move(object));
  }

  bool parse_error(size_t, const std::string &,
                   const Json::exception &error) override {
    // The library's text starts with a code in brackets that tells users
    // nothing, and may quote a token of any length.
    constexpr size_t kMostShown = 400;
    std::string_view message = error.what();
    throw errorIn(place, message.substr(message.find("] ") + 2, kMostShown));
  }

private:
  struct Level {
    Json::array_t values;
    std::set<std::string> known;
    std::vector<const std::string *> keys;
  };

  bool add(Json value) {
    (levels.empty() ? root : levels.back().values.emplace_back()) =
        std::move(value);
    return true;
  }

  bool open() {
    if (levels.size() == limits::kNesting)
      throw errorIn(place, "it nests past the limit of ", limits::kNesting,
                    " levels");
    levels.emplace_back();
    return true;
  }

  bool close(Json value) {
    levels.pop_back();
    return add(std::move(value));
  }

  const std::string &place;
  std::deque<Level> levels;
  Json root;
};

} // namespace

Json parseJson(std::string_view text, const std::string &place) {
  if (text.find('\0') != std::string_view::npos)
    throw errorIn(place, "it has a null byte where JSON should be");
  JsonBuilder builder(place);
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return builder.take();
}

Json readJson(const Path &path, int64_t limit) {
  return parseJson(readText(path, limit), path);
}

std::string toText(const Json &json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false,
                   Json::error_handler_t::replace);
}

} // namespace distopt

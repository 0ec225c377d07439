#ifndef DISTOPT_LIB_PLAN_SETTING_H
#define DISTOPT_LIB_PLAN_SETTING_H

#include "distopt/Plan/Plan.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"
#include "distopt/Support/Json.h"

#include <optional>

namespace distopt {

/// A value in a plan file, together with its path of keys, which errors name. A
/// key that is left out reads as `null`.
class Setting {
public:
  /// JSON numbers are exact up to here.
  static constexpr int64_t kMaxExactInteger = (int64_t{1} << 53) - 1;

  Setting(const Json &value, const std::string &source, std::string path = "")
      : value(value), source(source), path(std::move(path)) {}

  explicit operator bool() const { return !value.is_null(); }
  const Json &json() const { return value; }

  template <typename... Parts>
  Error error(const Parts &...parts) const {
    return errorIn(source, path.empty() ? "the plan" : path, " ", parts...);
  }
  /// Returns the error for a value that is not `what`.
  Error expected(const std::string &what) const;

  /// Requires an object, or `null`, with no keys but `keys`.
  void allowKeys(const std::vector<std::string> &keys) const;
  Setting operator[](const std::string &key) const;
  /// Returns an object's keys, in the file's order.
  std::vector<std::string> keys() const;
  std::vector<Setting> elements() const;
  /// A value that is no list counts as a list of one.
  std::vector<Setting> oneOrMany() const;

  /// Whole numbers may be written as floats or as text.
  int64_t integer(int64_t least, int64_t limit) const;
  double number(double least, double below) const;
  bool boolean() const;
  std::string text() const;
  /// Returns the text in lower case.
  std::string keyword() const;

private:
  const Json &value;
  const std::string &source;
  std::string path;
};

OptimizerConfig readOptimizer(const Setting &setting);
/// A file's path is relative to `folder`.
Cluster readCluster(const Setting &setting, const Path &folder);
void readStyles(const Setting &styles, Plan &plan);
Json writeStyles(const Plan &plan);

} // namespace distopt

#endif // DISTOPT_LIB_PLAN_SETTING_H

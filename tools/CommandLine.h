#ifndef DISTOPT_TOOLS_COMMANDLINE_H
#define DISTOPT_TOOLS_COMMANDLINE_H

#include "distopt/Plan/Plan.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace distopt {

/// An unset variable of a script must not switch an option off, and a leading
/// zero must not make a number octal.
inline void takeValuesAtFaceValue(CLI::App &app) {
  for (CLI::Option *option : app.get_options()) {
    if (option->get_expected_min() == 0)
      continue;
    bool isInteger = option->get_type_name().starts_with("INT");
    option->transform([isInteger](std::string value) {
      if (value.empty())
        throw CLI::ValidationError("its value is empty");
      if (isInteger)
        value.erase(0,
                    std::min(value.find_first_not_of('0'), value.size() - 1));
      return value;
    });
  }
}

/// Parses the arguments and calls `work`. Any failure prints its cause and
/// gives the exit status 1.
template <typename Work>
int runTool(CLI::App &app, int argc, char **argv, Work work) {
  try {
    app.set_version_flag("--version", DISTOPT_VERSION);
    takeValuesAtFaceValue(app);
    app.parse(argc, argv);
    work();
    return 0;
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 1;
  } catch (const std::exception &error) {
    std::string_view message = error.what();
    // In one piece, since other ranks may print to the same place.
    std::cerr << concat(message.find("error: ") == std::string_view::npos
                            ? app.get_name() + ": error: "
                            : "",
                        message, "\n");
    return 1;
  }
}

inline std::optional<Plan> readPlan(const std::string &path) {
  if (path.empty())
    return std::nullopt;
  return Plan::read(path);
}

inline void warnOfUnusedArch(const std::string &target) {
  if (target != "cuda")
    std::cerr << "warning: --arch is for cuda, and changes nothing on "
              << target << "\n";
}

} // namespace distopt

#endif // DISTOPT_TOOLS_COMMANDLINE_H

#include "CustomRoutine.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <mutex>

namespace distopt {
namespace {

struct CustomRegistry {
  std::mutex mutex;
  std::map<std::string, CustomRoutine::Function> functions;
};

CustomRegistry &customRegistry() {
  static CustomRegistry registry;
  return registry;
}

} // namespace

void CustomRoutine::add(const std::string &callee, Function function) {
  std::scoped_lock lock(customRegistry().mutex);
  customRegistry().functions[callee] = std::move(function);
}

CustomRoutine::CustomRoutine(const Routine &routine) {
  std::string callee = routine.name.substr(Routine::kCustomPrefix.size());
  std::scoped_lock lock(customRegistry().mutex);
  auto found = customRegistry().functions.find(callee);
  if (found == customRegistry().functions.end())
    throw Error("the program calls ", inQuotes(callee),
                ", which this process has not registered; run it from Python, "
                "or call distoptRegisterRoutine");
  function = found->second;
}

} // namespace distopt

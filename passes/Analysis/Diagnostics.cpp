#include "Diagnostics.h"

#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

std::string describe(Operation *op) {
  std::string text = op->getName().getStringRef().str();
  if (StringRef module = moduleAt(op->getLoc()); !module.empty())
    text += " of module " + inQuotes(module);
  return text;
}

LogicalResult diagnoseErrors(ModuleOp module, function_ref<void()> work) {
  try {
    work();
    return success();
  } catch (const std::exception &error) {
    // The diagnostic's printer puts the word back, after the place.
    auto [place, message] = StringRef(error.what()).split(": error: ");
    if (message.empty())
      return emitError(module.getLoc(), place);
    return emitError(FileLineColLoc::get(module.getContext(), place, 0, 0),
                     message);
  }
}

} // namespace distopt

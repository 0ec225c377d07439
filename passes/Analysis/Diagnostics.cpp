#include "Diagnostics.h"

#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

std::string describe(Operation *op) {
  std::string text = op->getName().getStringRef().str();
  if (auto callee = op->getAttrOfType<StringAttr>("callee"))
    text += " " + inQuotes(callee.getValue());
  if (StringRef module = moduleAt(op->getLoc()); !module.empty())
    text += " of module " + inQuotes(module);
  return text;
}

InFlightDiagnostic emitErrorIn(MLIRContext *context, StringRef file) {
  return emitError(FileLineColLoc::get(context, file, 0, 0));
}

static remark::RemarkOpts remarkOptions(Operation *op, StringRef pass) {
  return remark::RemarkOpts::name(op->getName().getStringRef()).category(pass);
}

remark::detail::InFlightRemark remarkDone(Operation *op, StringRef pass) {
  return remark::passed(op->getLoc(), remarkOptions(op, pass));
}

remark::detail::InFlightRemark remarkMissed(Operation *op, StringRef pass) {
  return remark::missed(op->getLoc(), remarkOptions(op, pass));
}

LogicalResult diagnoseErrors(ModuleOp module,
                             function_ref<LogicalResult()> work) {
  try {
    return work();
  } catch (const std::exception &error) {
    // The diagnostic's printer puts "error:" back, after the place.
    auto [place, message] = StringRef(error.what()).split(": error: ");
    if (message.empty())
      return emitError(module.getLoc(), place);
    return emitErrorIn(module.getContext(), place) << message;
  }
}

} // namespace distopt

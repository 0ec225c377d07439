#include "distopt/Api/CompilePhase.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include "llvm/ADT/StringExtras.h"

namespace distopt {

static constexpr std::array<std::string_view, 9> kCompilePhaseNames{
    "source",    "imported",  "planned",     "step", "sharded",
    "resharded", "scheduled", "partitioned", "exec"};

std::string_view toString(CompilePhase phase) {
  return kCompilePhaseNames[static_cast<size_t>(phase)];
}

CompilePhase parseCompilePhase(const std::string &name) {
  std::vector<std::string> names(kCompilePhaseNames.begin() + 1,
                                 kCompilePhaseNames.end());
  auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw Error(inQuotes(name), " is not a phase; the phases are ",
                llvm::join(names, ", "));
  return static_cast<CompilePhase>(found - names.begin() + 1);
}

void requirePhaseOrder(CompilePhase from, CompilePhase to, bool hasPlan,
                       bool hasShapes) {
  if (to < from)
    throw Error("cannot compile from ", toString(from), " to ", toString(to),
                ", which is an earlier phase");
  if (!hasPlan && !hasShapes)
    return;
  const char *given = hasPlan ? "plan" : "shapes";
  if (from >= CompilePhase::Planned)
    throw Error("a program that is compiled to ", toString(from), " has its ",
                given, " already; leave that out");
  if (to < CompilePhase::Planned)
    throw Error("the phase ", toString(to), " has no use for the ", given,
                "; give that when you resume");
}

} // namespace distopt

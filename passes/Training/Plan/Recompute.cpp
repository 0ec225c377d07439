#include "../../Bodies.h"
#include "Steps.h"
#include "distopt/Plan/Pattern.h"

using namespace mlir;

namespace distopt {

void markRecomputed(const Model &model) {
  std::map<std::string, int64_t, std::less<>> groups;
  for (const std::string &pattern : model.plan.recomputed)
    for (const std::string &module : model.matchModules(pattern))
      groups.emplace(module, groups.size());
  if (groups.empty())
    return;
  // Of modules within one another, the outermost decides.
  for (Operation *op : opsIn(model.function))
    for (std::string_view path = moduleOf(op); !path.empty();
         path = parentOf(path))
      if (auto group = groups.find(path); group != groups.end())
        op->setDiscardableAttr(dist::kRecompute,
                               Builder(op).getI64IntegerAttr(group->second));
}

} // namespace distopt

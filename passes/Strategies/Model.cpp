#include "Model.h"

#include "distopt/Plan/Pattern.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

std::string_view moduleOf(Operation *op) {
  auto path =
      dyn_cast_if_present<StringAttr>(op->getDiscardableAttr(nn::kModule));
  return path ? path.getValue() : "";
}

Uses usesOf(Value value) {
  return llvm::to_vector(llvm::make_pointer_range(value.getUses()));
}

Model::Model(const Plan &plan, func::FuncOp function)
    : plan(plan), function(function), mesh(getMesh(function)) {
  auto addModule = [&](std::string_view path) {
    while (!path.empty() && modules.emplace(path).second)
      path = parentOf(path);
  };
  for (Operation &op : function.front())
    addModule(moduleOf(&op));
  for (BlockArgument argument : function.getArguments()) {
    arguments.emplace_back(function.getArgAttrDict(argument.getArgNumber()));
    TensorAttrs attrs(argument);
    if (attrs.role() == Role::Setting)
      continue;
    for (const std::string &name : attrs.names()) {
      addModule(parentOf(name));
      if (attrs.role() != Role::Input)
        weights.emplace(name, argument);
    }
  }
}

Model::~Model() {
  function.setAllArgAttrs(
      llvm::map_to_vector(arguments, [&](NamedAttrList &attrs) {
        return attrs.getDictionary(function.getContext());
      }));
}

static std::vector<std::string> matching(const std::string &pattern,
                                         const auto &names) {
  std::vector<std::string> found;
  for (const std::string &name : names)
    if (matches(pattern, name))
      found.push_back(name);
  return found;
}

Model::Matches Model::match(const std::string &pattern) const {
  return {matching(pattern, modules),
          matching(pattern, llvm::make_first_range(weights))};
}

FailureOr<Model::Matches> Model::matchSome(const std::string &pattern) const {
  Matches found = match(pattern);
  if (!found.modules.empty() || !found.weights.empty())
    return found;
  std::vector<std::string> names(modules.begin(), modules.end());
  llvm::append_range(names, llvm::make_first_range(weights));
  return error(inQuotes(pattern), " matches no module or parameter",
               suggestPattern(pattern, names));
}

FailureOr<std::vector<std::string>>
Model::matchModules(const std::string &pattern) const {
  std::vector<std::string> found = matching(pattern, modules);
  if (found.empty())
    return error(inQuotes(pattern), " matches no module",
                 suggestPattern(pattern, {modules.begin(), modules.end()}));
  return found;
}

FailureOr<SetVector<BlockArgument>>
Model::matchWeights(const std::vector<std::string> &patterns) const {
  SetVector<BlockArgument> found;
  for (const std::string &pattern : patterns) {
    FailureOr<Matches> named = matchSome(pattern);
    if (failed(named))
      return failure();
    for (const std::string &module : named->modules)
      llvm::append_range(named->weights, weightsIn(module));
    if (named->weights.empty())
      return error(inQuotes(pattern), " matches no module that has parameters");
    for (const std::string &name : named->weights)
      found.insert(weights.at(name));
  }
  return found;
}

std::vector<std::string> Model::weightsIn(const std::string &module) const {
  std::vector<std::string> names;
  for (auto each = weights.lower_bound(module + ".");
       each != weights.end() && isWithin(each->first, module); ++each)
    names.push_back(each->first);
  return names;
}

std::optional<Layout> Model::givenLayout(BlockArgument argument) const {
  Attribute given = arguments[argument.getArgNumber()].get(kSharding);
  if (!given)
    return std::nullopt;
  const Sharding &sharding = cast<ShardingAttr>(given).getValue();
  if (!sharding.isClosed() &&
      sharding == Sharding::unsharded(sharding.dims.size(), /*open=*/true))
    return std::nullopt;
  return sharding.layout(shapeOf(argument));
}

Layout Model::storedLayout(BlockArgument argument) const {
  return givenLayout(argument).value_or(Layout::replicated(shapeOf(argument)));
}

void Model::annotate(BlockArgument argument, StringRef key,
                     const Layout &layout) {
  arguments[argument.getArgNumber()].set(key, ShardingAttr::get(mesh, layout));
}

ConstraintOp Model::constrain(ArrayRef<OpOperand *> uses,
                              const Sharding &sharding, const PlanEntry &entry,
                              Operation *served) const {
  InheritingBuilder builder(served);
  auto constraint = ConstraintOp::create(builder, uses[0]->get(),
                                         ShardingAttr::get(mesh, sharding));
  entry.attachTo(constraint);
  if (Attribute module = served->getDiscardableAttr(nn::kModule))
    constraint->setDiscardableAttr(nn::kModule, module);
  for (OpOperand *use : uses)
    use->set(constraint);
  return constraint;
}

ConstraintOp Model::constrainUses(ArrayRef<OpOperand *> uses,
                                  const Sharding &sharding,
                                  const PlanEntry &entry) const {
  OpOperand *first = *llvm::min_element(uses, [](OpOperand *a, OpOperand *b) {
    return a->getOwner()->isBeforeInBlock(b->getOwner());
  });
  return constrain(uses, sharding, entry, first->getOwner());
}

ConstraintOp Model::constrainResult(ArrayRef<OpOperand *> uses,
                                    const Sharding &sharding,
                                    const PlanEntry &entry) const {
  Operation *source = uses[0]->get().getDefiningOp();
  ConstraintOp constraint = constrain(uses, sharding, entry, source);
  constraint->moveAfter(source);
  return constraint;
}

Value beforeConstraints(Value value) {
  while (auto constraint = value.getDefiningOp<ConstraintOp>())
    value = constraint.getInput();
  return value;
}

std::optional<size_t> dimWith(const Rule::TensorMap &tensor, int factor) {
  auto found = llvm::find(tensor, std::vector{factor});
  if (found == tensor.end())
    return std::nullopt;
  return found - tensor.begin();
}

void alwaysRecompute(Operation *op) {
  op->setDiscardableAttr(kRecompute, UnitAttr::get(op->getContext()));
}

} // namespace distopt

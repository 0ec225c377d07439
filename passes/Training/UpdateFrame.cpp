#include "UpdateFrame.h"

#include "Gradients.h"
#include "distopt/NN/ElementTypes.h"
#include "distopt/Program/TensorNames.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

UpdateFrame::UpdateFrame(ModuleOp module, ImplicitLocOpBuilder &builder,
                         nn::SignatureEditor &editor)
    : builder(builder), editor(editor),
      hasMasters(module->hasAttr(nn::kPrecision)),
      offload(module->getAttr(nn::kOffload)) {}

UpdateFrame::Weight UpdateFrame::read(BlockArgument parameter, Value written) {
  auto likeState = [&](Value weight) {
    return isolate({builder, weight}, stateShardingOf(TensorAttrs(parameter)));
  };
  if (stateTypeOf(parameter) == parameter.getType())
    return {parameter, parameter,
            likeState(written ? written : parameter)
                .convert(nn::computeType(getElementTypeOrSelf(parameter)))};
  BlockArgument master =
      addState(parameter, kMasterKey, stateTypeOf(parameter));
  editor.arguments.back().set(kCopyOf,
                              TensorAttrs(parameter).get<StringAttr>(kName));
  Expr start(builder, master);
  // The elements that a write leaves alone keep the master's further bits.
  if (written) {
    Expr fresh = likeState(written);
    start = fresh.compare(nn::Comparison::eq, likeState(parameter))
                .select(start, fresh.convert(start.elementType()));
  }
  return {parameter, master, start};
}

void UpdateFrame::write(const Weight &weight, Expr next) {
  Expr stored = store(weight.master, next.with(weight.value), next);
  if (weight.master != weight.parameter)
    editor.addUpdate(stored.convert(getElementTypeOrSelf(weight.parameter)),
                     weight.parameter);
}

BlockArgument UpdateFrame::addSetting(Type type, const std::string &name,
                                      Attribute initializer) {
  BlockArgument setting = editor.addArgument(type, name, Role::Setting);
  if (initializer)
    editor.arguments.back().set(kInit, initializer);
  return setting;
}

RankedTensorType UpdateFrame::stateTypeOf(BlockArgument parameter) const {
  auto own = cast<RankedTensorType>(parameter.getType());
  return hasMasters ? own.clone(nn::computeType(own.getElementType())) : own;
}

BlockArgument UpdateFrame::addState(BlockArgument parameter,
                                    std::string_view key, Type type) {
  TensorAttrs attrs(parameter);
  BlockArgument state =
      editor.addArgument(type, stateName(attrs.name(), key), Role::State);
  state.setLoc(parameter.getLoc());
  NamedAttrList &own = editor.arguments.back();
  own.set(kStateOf, attrs.get<StringAttr>(kName));
  if (ShardingAttr sharding = stateShardingOf(attrs);
      sharding && shapeOf(state) == shapeOf(parameter))
    own.set(kSharding, sharding);
  if (offload)
    own.set(kOffloaded, offload);
  return state;
}

Expr UpdateFrame::store(BlockArgument argument, Expr old, Expr next) {
  if (applies)
    next = old.with(applies).broadcast(old.shape()).select(next, old);
  editor.addUpdate(next.convert(getElementTypeOrSelf(argument)), argument);
  return next;
}

} // namespace distopt

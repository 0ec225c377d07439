#include "distopt/NN/Signature.h"

#include "distopt/NN/Expr.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Spelling.h"

using namespace mlir;

namespace distopt::nn {

SignatureEditor::SignatureEditor(func::FuncOp function)
    : function(function), builder(function) {
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    arguments.emplace_back(function.getArgAttrDict(i));
  for (auto [i, value] :
       llvm::enumerate(function.front().getTerminator()->getOperands()))
    results.push_back({value, function.getResultAttrDict(i)});
}

SignatureEditor::~SignatureEditor() {
  SmallVector<Value> values;
  SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
  for (NamedAttrList &attrs : arguments)
    argumentAttrs.push_back(attrs.getDictionary(builder.getContext()));
  for (Result &result : results) {
    values.push_back(result.value);
    resultAttrs.push_back(result.attrs.getDictionary(builder.getContext()));
  }
  function.front().getTerminator()->setOperands(values);
  function.setFunctionType(builder.getFunctionType(
      function.front().getArgumentTypes(), ValueRange(values).getTypes()));
  function.setAllArgAttrs(argumentAttrs);
  function.setAllResultAttrs(resultAttrs);
}

BlockArgument SignatureEditor::addArgument(Type type, const std::string &name,
                                           Role role) {
  NamedAttrList &attrs = arguments.emplace_back();
  attrs.set(dist::kName, builder.getStringAttr(name));
  attrs.set(dist::kRole, builder.getStringAttr(toString(role)));
  return function.front().addArgument(type, function.getLoc());
}

void SignatureEditor::addResult(Value value, const std::string &name) {
  results.push_back({value, {}});
  results.back().attrs.set(dist::kName, builder.getStringAttr(name));
}

void SignatureEditor::addUpdate(Value value, BlockArgument argument) {
  results.push_back({value, {}});
  results.back().attrs.set(dist::kUpdates,
                           builder.getI64IntegerAttr(argument.getArgNumber()));
}

BlockArgument findState(func::FuncOp function, std::string_view name) {
  for (BlockArgument argument : llvm::reverse(function.getArguments())) {
    dist::TensorAttrs attrs(argument);
    if (attrs.role() == Role::State && attrs.name() == name)
      return argument;
  }
  return {};
}

LogicalResult verifyOwnState(func::FuncOp function) {
  Builder builder(function);
  Type count = builder.getI64Type(), real = builder.getF32Type();
  for (auto [name, element] : {std::pair(kStepName, count),
                               {kSeedName, count},
                               {kLossScaleName, real}}) {
    Value state = findState(function, name);
    if (Type type = RankedTensorType::get({}, element);
        state && state.getType() != type)
      return function.emitError(inQuotes(name))
             << " is the compiler's own state, which is a " << type;
  }
  BlockArgument step = findState(function, kStepName);
  auto updatesStep = [&](unsigned result) {
    return function.getResultAttr(result, dist::kUpdates) ==
           builder.getI64IntegerAttr(step.getArgNumber());
  };
  if (step && llvm::none_of(llvm::seq(function.getNumResults()), updatesStep))
    return function.emitError(inQuotes(kStepName))
           << " counts the steps, so a result must update it";
  return success();
}

Value getRandomSeed(func::FuncOp function) {
  if (Value seed = findState(function, kSeedName))
    return seed;
  return SignatureEditor(function).addArgument(
      RankedTensorType::get({}, Builder(function).getI64Type()),
      std::string(kSeedName), Role::State);
}

Value getStepCounter(func::FuncOp function) {
  if (Value step = findState(function, kStepName))
    return step;
  dist::InheritingBuilder builder(function.front().getTerminator());
  builder.setPlace(dist::phaseOnly(builder.getContext(), dist::Phase::After));
  SignatureEditor editor(function);
  BlockArgument step =
      editor.addArgument(RankedTensorType::get({}, builder.getI64Type()),
                         std::string(kStepName), Role::State);
  editor.addUpdate(Expr(builder, step) + 1, step);
  return step;
}

} // namespace distopt::nn

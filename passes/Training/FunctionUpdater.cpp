#include "FunctionUpdater.h"

#include "distopt/Support/Spelling.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {

FunctionUpdater::FunctionUpdater(func::FuncOp main, UpdateFrame &frame)
    : frame(frame), symbols(main->getParentOp()), mesh(getMesh(main)) {
  for (auto [index, axis] : llvm::enumerate(mesh.getValue().axes))
    if (axis.kind == AxisKind::Space && axis.size > 1)
      axes.push_back(mesh.getValue().axis(static_cast<int>(index)));
  // A round takes parameters of one chunk, so that it stays on their stage.
  int64_t chunk = 0;
  for (Operation &op : main.front().without_terminator()) {
    if (auto split = dyn_cast<SplitPointOp>(op))
      chunk += split.getBackward() ? -1 : 1;
    if (!getPlace(&op) || getPlace(&op).getPhase() == Phase::Forward)
      for (Value operand : op.getOperands())
        if (isa<BlockArgument>(operand))
          keys[operand].second.insert(chunk);
  }
}

LogicalResult FunctionUpdater::add(StringRef name,
                                   ArrayRef<BlockArgument> parameters) {
  auto function = symbols.lookup<func::FuncOp>(name);
  if (!function || name == "main")
    return symbols.getOp()->emitError("the program has no update function @")
           << name << ", which the optimizer names";
  FailureOr<UpdateFunction> update = UpdateFunction::read(function);
  if (failed(update))
    return failure();
  for (BlockArgument argument :
       function.getArguments().drop_front(UpdateFunction::kNumFixed))
    if (TensorAttrs(argument).role() == Role::Setting &&
        settingFor(argument).getType() != argument.getType())
      return function.emitError("the update functions differ in the type of ")
             << inQuotes(TensorAttrs(argument).name());
  for (BlockArgument parameter : parameters) {
    Value weight = function.getArgument(UpdateFunction::kWeight);
    if (shapeOf(parameter) != shapeOf(weight))
      return function.emitError("the update function @")
             << name << " takes a " << weight.getType() << ", but "
             << inQuotes(TensorAttrs(parameter).name()) << " is a "
             << parameter.getType();
    keys[parameter].first = name;
  }
  functions.try_emplace(name.str(), std::move(*update));
  return success();
}

/// All functions share the setting of one name.
Value FunctionUpdater::settingFor(BlockArgument argument) {
  TensorAttrs attrs(argument);
  Value &setting = settings[attrs.name()];
  if (!setting)
    setting = frame.addSetting(argument.getType(), attrs.name(),
                               attrs.get<Attribute>(kInit));
  return setting;
}

void FunctionUpdater::update(const UpdateFrame::Weight &weight, Expr gradient) {
  const RoundKey &key = keys.at(weight.parameter);
  UpdateFunction &update = functions.at(key.first);
  Block::BlockArgListType arguments = update.function.getArguments();
  Type element = getElementTypeOrSelf(arguments[UpdateFunction::kWeight]);
  Expr count = gradient.with(frame.counts->counts)
                   .narrow(0, frame.counts->entryOf(weight.parameter), 1)
                   .reshape({});
  Round &round = rounds[key];
  IRMapping &values = round.emplace_back(weight, IRMapping()).values;
  values.map(arguments.take_front(UpdateFunction::kNumFixed),
             std::array<Value, UpdateFunction::kNumFixed>{
                 gradient.with(weight.value).convert(element),
                 gradient.convert(element),
                 count.compare(nn::Comparison::eq, 0)});
  for (BlockArgument argument : arguments.drop_front(UpdateFunction::kNumFixed))
    if (TensorAttrs attrs(argument); attrs.role() == Role::Setting)
      values.map(argument, settingFor(argument));
    else
      values.map(argument, frame.addState(weight.parameter, attrs.name(),
                                          argument.getType()));
  inlineOps(update.prologue, values);
  if (update.core.empty() || std::ssize(round) == sizeOf(axes))
    finishRound(update, std::exchange(round, {}));
}

void FunctionUpdater::finish() {
  for (auto &[key, round] : rounds)
    finishRound(functions.at(key.first), std::move(round));
  for (auto &[name, update] : functions)
    symbols.erase(update.function);
}

void FunctionUpdater::inlineOps(ArrayRef<Operation *> ops, IRMapping &values) {
  for (Operation *op : ops)
    frame.builder.clone(*op, values)->setLoc(frame.builder.getLoc());
}

void FunctionUpdater::shareCore(const UpdateFunction &update, Round &round) {
  ImplicitLocOpBuilder &builder = frame.builder;
  int64_t ranks = sizeOf(axes);
  auto stacked = [](Value value, int64_t count) {
    auto type = cast<RankedTensorType>(value.getType());
    SmallVector<int64_t> shape{count};
    llvm::append_range(shape, type.getShape());
    return type.clone(shape);
  };
  auto asRow = [&](Value value) {
    Sizes shape{1};
    llvm::append_range(shape, shapeOf(value));
    return Expr(builder, value).reshape(shape);
  };
  auto oneForEachRank = [&](Value value) {
    Sharding sharding =
        Sharding::unsharded(shapeOf(value).size() + 1, /*open=*/false);
    sharding.dims[0].factors[0].axes = axes;
    return ShardingAttr::get(mesh, sharding);
  };

  // The values that no parameter has a part in are the same in each instance.
  IRMapping local = round.front().values;
  for (Value input : update.coreInputs) {
    SmallVector<Value> rows;
    for (const Instance &instance : round)
      rows.push_back(asRow(instance.values.lookup(input)));
    if (int64_t idle = ranks - std::ssize(round))
      rows.push_back(Expr::splat(builder, stacked(input, idle), 0));
    Value stack = nn::ConcatOp::create(builder, stacked(input, ranks), rows, 0);
    Value own = ToLocalOp::create(builder, stacked(input, 1), stack,
                                  oneForEachRank(input));
    local.map(input, Value(Expr(builder, own).reshape(shapeOf(input))));
  }
  inlineOps(update.core, local);
  for (Value output : update.coreOutputs) {
    Expr stack(builder, FromLocalOp::create(builder, stacked(output, ranks),
                                            asRow(local.lookup(output)),
                                            oneForEachRank(output), nullptr));
    for (int64_t row = 0; Instance &instance : round)
      instance.values.map(
          output, Value(stack.narrow(0, row++, 1).reshape(shapeOf(output))));
  }
}

void FunctionUpdater::finishRound(const UpdateFunction &update, Round round) {
  ImplicitLocOpBuilder &builder = frame.builder;
  func::FuncOp function = update.function;
  // Completion shards the products of a parameter that is alone in its round.
  if (round.size() > 1)
    shareCore(update, round);
  for (auto &[weight, values] : round) {
    builder.setLoc(weight.parameter.getLoc());
    if (round.size() == 1)
      inlineOps(update.core, values);
    inlineOps(update.epilogue, values);
    // The frame stores a weight that the function leaves alone too, since the
    // forward pass may have written it.
    Expr nextWeight(builder, weight.value);
    for (OpOperand &result : function.front().back().getOpOperands()) {
      int64_t target =
          *TensorAttrs(function, result.getOperandNumber()).updates();
      Expr next(builder, values.lookup(result.get()));
      if (target == UpdateFunction::kWeight) {
        nextWeight = next.convert(nextWeight.elementType());
        continue;
      }
      auto state =
          cast<BlockArgument>(values.lookup(function.getArgument(target)));
      frame.store(state, next.with(state), next);
    }
    frame.write(weight, nextWeight);
  }
}

} // namespace distopt

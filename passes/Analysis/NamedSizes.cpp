// Writes sizes into a program's types. For example, with no shape given:
//
//   %x: tensor<?x4xf32>                     becomes  ["x.0", 4]
//   nn.reshape %x to tensor<?xf32>                   ["4 * x.0"]
//   nn.size %x along 0                               nn.named_size "x.0"
//
// If another op reshapes %x to tensor<?x8xf32>, its rows must be even. They
// then become "2 * x.0.over2", so the condition is part of the argument's type.

#include "NamedSizes.h"

#include "Naming.h"

#include "Bodies.h"
#include "Diagnostics.h"
#include "PlaceholderSizes.h"
#include "ShapeAssertions.h"
#include "SizeSolver.h"
#include "TensorLimits.h"
#include "distopt/NN/Expr.h"
#include "distopt/Program/Binding.h"
#include "distopt/Support/Spelling.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

constexpr StringLiteral kMustBeStatic = "dist.must_be_static";

bool hasNamedSizes(Operation *op) { return !getExample(op).empty(); }

std::vector<std::string> namesOf(BlockArgument argument) {
  std::vector<std::string> names = TensorAttrs(argument).names();
  if (names[0].empty())
    names[0] = concat("arg", argument.getArgNumber());
  return names;
}

/// Gives each symbol of the arguments an example, and drops other examples.
static void updateExample(ModuleOp module, func::FuncOp main) {
  SymbolValues given = getExample(module);
  NamedAttrList example;
  for (Type type : main.getArgumentTypes())
    for (Size size : isa<RankedTensorType>(type) ? shapeOf(type) : Sizes())
      for (const std::string &name : size.symbols())
        example.set(name,
                    sizeAttr(module.getContext(),
                             given.try_emplace(name, SizeScope::kUsualExample)
                                 .first->second));
  if (example.empty())
    module->removeAttr(kExample);
  else
    module->setAttr(kExample, example.getDictionary(module.getContext()));
}

void assumeValidSizes(func::FuncOp main) {
  DenseSet<Type> seen;
  for (Value value : valuesIn(main))
    if (seen.insert(value.getType()).second)
      for (Size size : shapeOf(value))
        assumeAtMost(0, size);
  auto assumeInside = [](Value part, Value whole, const Sizes &starts,
                         ArrayRef<int64_t> steps) {
    for (auto [size, outer, first, step] :
         llvm::zip(shapeOf(part), shapeOf(whole), starts, steps)) {
      Size last = first + (size - 1) * step;
      if (size == 0)
        continue;
      assumeAtMost(0, step > 0 ? first : last);
      assumeAtMost(step > 0 ? last : first, outer - 1);
    }
  };
  auto assumeFits = [](Value part, Value whole) {
    for (auto [inner, outer] : llvm::zip(shapeOf(part), shapeOf(whole)))
      assumeAtMost(inner, outer);
  };
  for (Operation *any : opsIn(main))
    TypeSwitch<Operation *>(any)
        .Case([&](nn::SliceOp op) {
          assumeInside(op, op.getInput(), op.getStarts(), op.getSteps());
        })
        .Case([&](nn::PadOp op) {
          assumeInside(op.getInput(), op, op.getStarts(), op.getSteps());
        })
        .Case([&](nn::DynamicSliceOp op) { assumeFits(op, op.getInput()); })
        .Case([&](nn::UpdateSliceOp op) { assumeFits(op.getUpdate(), op); });
}

//===----------------------------------------------------------------------===//
// Naming
//===----------------------------------------------------------------------===//

FailureOr<SmallVector<Sizes>> shapesOfArguments(func::FuncOp main,
                                                const NamedShapes &shapes) {
  std::set<std::string> taken;
  SmallVector<Sizes> all;
  for (BlockArgument argument : main.getArguments()) {
    Sizes declared = shapeOf(argument), &given = all.emplace_back(declared);
    if (!llvm::is_contained(declared, kDynamic))
      continue;
    std::vector<std::string> names = namesOf(argument);
    auto name =
        llvm::find_if(names, [&](auto &each) { return shapes.contains(each); });
    if (name != names.end()) {
      given = shapes.at(*name);
      if (!llvm::all_of_zip(declared, given, [](Size own, Size other) {
            return own == kDynamic || own == other;
          }))
        return emitError(argument.getLoc())
               << "tensor " << inQuotes(*name) << " is " << toString(given)
               << ", but the program needs " << toString(declared);
    }
    std::string stem = names[0];
    std::ranges::replace_if(stem, std::not_fn(llvm::isAlnum), '_');
    while (llvm::isDigit(stem[0]) || !taken.insert(stem).second)
      stem.insert(0, "_");
    for (auto [dim, size] : llvm::enumerate(given))
      size = size == kDynamic ? Size::symbol(concat(stem, ".", dim)) : size;
  }
  return all;
}

/// Returns the shape of each of `valuesIn(main)`. They are worked out on a
/// copy, whose ops the solver takes apart.
static FailureOr<SmallVector<Sizes>> solveShapes(ModuleOp module,
                                                 const NamedShapes &shapes) {
  FailureOr<SmallVector<Sizes>> given =
      shapesOfArguments(module.lookupSymbol<func::FuncOp>("main"), shapes);
  if (failed(given))
    return failure();
  OwningOpRef<ModuleOp> copy = module.clone();
  SmallVector<Sizes> solved;
  if (failed(runWithPlaceholders(*copy, [&](ModuleOp sized) -> LogicalResult {
        auto main = sized.lookupSymbol<func::FuncOp>("main");
        SmallVector<Value> values = valuesIn(main);
        SizeSolver solver(main);
        for (auto [argument, shape] : llvm::zip(main.getArguments(), *given))
          if (failed(solver.give(argument, shape)))
            return failure();
        if (failed(solver.solve()))
          return failure();
        for (Value value : values)
          if (llvm::is_contained(solved.emplace_back(solver.shapeOf(value)),
                                 kDynamic) &&
              !value.use_empty())
            return emitError(value.getLoc(), "nothing decides the size of this "
                                             "value's dynamic dim");
        return success();
      })))
    return failure();
  return solved;
}

/// If an argument's `n` rows are sharded, the same sharding of a result's
/// `16 * n` rows is taken to mean 16 for each of those. Even halves would have
/// to be exchanged whenever `n` is odd.
static void keepRowsTogether(func::FuncOp main) {
  std::set<Factor> sharded;
  for (BlockArgument argument : main.getArguments())
    if (ShardingAttr attr = TensorAttrs(argument).sharding())
      for (auto [dim, size] :
           llvm::zip(attr.getValue().dims, shapeOf(argument)))
        if (!size.isStatic() && dim.factors.size() == 1 &&
            !dim.factors[0].axes.empty())
          sharded.insert({size, dim.factors[0].axes});
  for (auto [number, type] : llvm::enumerate(main.getResultTypes())) {
    ShardingAttr attr = TensorAttrs(main, number).sharding();
    if (!attr)
      continue;
    Sharding sharding = attr.getValue();
    for (auto [dim, size] : llvm::zip(sharding.dims, shapeOf(type)))
      for (const Factor &rows : sharded)
        if (dim.factors.size() == 1 && dim.factors[0].axes == rows.axes &&
            size != rows.size && divides(rows.size, size))
          dim.factors = {rows, {size / rows.size, {}}};
    main.setResultAttr(
        number, kSharding,
        ShardingAttr::get(main.getContext(), attr.getMeshAttr(), sharding));
  }
}

static void replaceBySize(Operation *op, Size size) {
  InheritingBuilder builder(op);
  op->getResult(0).replaceAllUsesWith(
      nn::Expr::splat(builder, op->getResult(0).getType(), size));
  op->erase();
}

/// Once the types have all sizes, no op has to read or assert one.
static void removeSizeOps(func::FuncOp main) {
  SmallVector<Operation *> ops = opsIn(main);
  for (Operation *op : llvm::reverse(ops)) {
    if (auto assertion = dyn_cast<nn::WithShapeOp>(op))
      assertion.replaceAllUsesWith(Value(assertion.getInput()));
    if (isOpTriviallyDead(op))
      op->erase();
    else if (auto size = dyn_cast<nn::SizeOp>(op))
      replaceBySize(op, shapeOf(size.getInput())[size.getDim()]);
  }
}

LogicalResult finishNaming(ModuleOp module, func::FuncOp main) {
  deriveType(main);
  keepRowsTogether(main);
  removeSizeOps(main);
  updateExample(module, main);
  return verify(module);
}

LogicalResult nameSizes(ModuleOp module, const NamedShapes &shapes) {
  auto main = module.lookupSymbol<func::FuncOp>("main");
  bool hasFormulas =
      main && llvm::any_of(main.getArgumentTypes(), [](Type type) {
        return isa<RankedTensorType>(type) && !shapeOf(type).isStatic();
      });
  if (!hasDynamicDims(module) && (!hasFormulas || hasNamedSizes(module)))
    return success();
  if (main.isExternal() || !main.getBody().hasOneBlock())
    return main.emitError("@main needs a body of one block");
  for (Value value : valuesIn(main))
    if (failed(checkElements(value)))
      return failure();

  if (hasDynamicDims(module)) {
    if (failed(runWithPlaceholders(module, [&](ModuleOp) {
          applyShapeAssertions(main);
          return success();
        })))
      return failure();
    FailureOr<SmallVector<Sizes>> solved = solveShapes(module, shapes);
    if (failed(solved))
      return failure();
    for (auto [value, shape] : llvm::zip(valuesIn(main), *solved))
      Value(value).setType(withShape(value.getType(), shape));
  }
  return finishNaming(module, main);
}

static void resizeProgram(ModuleOp module, const Resize &fix) {
  auto main = module.lookupSymbol<func::FuncOp>("main");
  if (!main || main.isExternal())
    return;
  DenseMap<Type, Type> types;
  for (Value value : valuesIn(main)) {
    auto [entry, isNew] = types.try_emplace(value.getType(), value.getType());
    if (isNew && isa<RankedTensorType>(entry->first))
      entry->second = withShape(entry->first, shapeOf(value).resized(fix));
    value.setType(entry->second);
  }
  for (Operation *any : opsIn(main))
    TypeSwitch<Operation *>(any)
        .Case<nn::SliceOp, nn::PadOp>(
            [&](auto op) { op.setStarts(op.getStarts().resized(fix)); })
        .Case([&](nn::ForOp op) { op.setCount(fix(op.getCount())); })
        .Case([&](nn::NamedSizeOp op) { replaceBySize(op, fix(op.getSize())); })
        .Case([&](nn::ConstantOp op) {
          if (op.getValue().getType() != op.getType())
            op.setValueAttr(nn::ConstantOp::splatFor(
                op.getType(), op.getValue().getSplatValue<Attribute>()));
        });
  deriveType(main);
  updateExample(module, main);
  if (auto conditions =
          dyn_cast_if_present<SizesAttr>(module->removeAttr(kConditions))) {
    Sizes left = conditions.getValue().resized(fix);
    llvm::erase_if(left, [](Size each) { return isKnownAtMost(0, each); });
    if (!left.empty())
      module->setAttr(kConditions, SizesAttr::get(module.getContext(), left));
  }
}

LogicalResult fixSymbols(ModuleOp module, const SymbolValues &values) {
  if (values.empty())
    return success();
  if (auto conditions = module->getAttrOfType<SizesAttr>(kConditions))
    for (Size condition : conditions.getValue())
      if (isKnownLess(condition.with(values), 0))
        return emitError(module.getLoc(),
                         explainBrokenCondition(condition, values));
  resizeProgram(module, [&](Size size) { return size.with(values); });
  return verify(module);
}

void makeMultiple(ModuleOp module, Size size, int64_t factor) {
  if (size.isStatic())
    return;
  Size symbol = size / size.knownDivisor();
  factor /= std::gcd(factor, size.knownDivisor());
  int64_t value = getExample(module)[symbol.toString()];
  if (factor == 1 || value == 0 || value % factor != 0)
    return;
  std::string name = concat(symbol, ".over", factor);
  auto replace = [&](Size each) {
    return each.replaced(symbol, Size::symbol(name) * factor);
  };
  NamedAttrList example(module->getAttrOfType<DictionaryAttr>(kExample));
  example.set(name, sizeAttr(module.getContext(), value / factor));
  module->setAttr(kExample, example.getDictionary(module.getContext()));

  resizeProgram(module, replace);
}

//===----------------------------------------------------------------------===//
// Conditions
//===----------------------------------------------------------------------===//

LogicalResult runInSizeScope(ModuleOp module,
                             function_ref<LogicalResult()> work) {
  SizeScope scope(getExample(module));
  LogicalResult result = diagnoseErrors(module, [&] {
    try {
      return work();
    } catch (const NeedsStaticSize &need) {
      module->setAttr(kMustBeStatic,
                      Builder(module).getStrArrayAttr(
                          llvm::to_vector_of<StringRef>(need.symbols)));
      return LogicalResult(emitError(module.getLoc(), need.what()));
    }
  });
  if (scope.conditions().empty())
    return result;
  auto known = module->getAttrOfType<SizesAttr>(kConditions);
  Sizes all = known ? known.getValue() : Sizes();
  for (Size condition : scope.conditions())
    if (!llvm::is_contained(all, condition))
      all.push_back(condition);
  module->setAttr(kConditions, SizesAttr::get(module.getContext(), all));
  return result;
}

std::set<std::string> symbolsThatMustBeStatic(ModuleOp module) {
  std::set<std::string> symbols;
  if (auto names = module->getAttrOfType<ArrayAttr>(kMustBeStatic))
    for (StringRef name : names.getAsValueRange<StringAttr>())
      symbols.insert(name.str());
  return symbols;
}

} // namespace distopt

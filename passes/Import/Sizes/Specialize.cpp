#include "SizeSolver.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/NamedShape.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Analysis/ShapeAssertions.h"
#include "passes/Verify/States.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_SPECIALIZE
#include "distopt/Passes/Passes.h.inc"

namespace {

using Shapes = std::map<std::string, Shape>;

LogicalResult giveArguments(func::FuncOp main, const Shapes &shapes,
                            SizeSolver &solver) {
  for (BlockArgument argument : main.getArguments()) {
    Shape declared = shapeOf(argument);
    for (int64_t &size : declared)
      size = isDynamic(main, size) ? kDynamic : size;
    if (!llvm::is_contained(declared, kDynamic))
      continue;
    std::vector<std::string> names = TensorAttrs(argument).names();
    if (names[0].empty())
      names[0] = concat("arg", argument.getArgNumber());
    auto name =
        llvm::find_if(names, [&](auto &each) { return shapes.contains(each); });
    if (name == names.end())
      return emitError(argument.getLoc())
             << inQuotes(names[0])
             << " has dynamic dims, so its shape must be given";
    const Shape &given = shapes.at(*name);
    if (failed(verifyCompatibleShape(declared, given)))
      return emitError(argument.getLoc())
             << "tensor " << inQuotes(*name) << " is " << toString(given)
             << ", but the program needs " << toString(declared);
    if (failed(solver.give(argument, given)))
      return failure();
  }
  return success();
}

/// The sizes are worked out on a copy, whose ops the solver takes apart.
LogicalResult specialize(ModuleOp module, const Shapes &shapes) {
  if (!hasDynamicDims(module))
    return success();
  if (failed(runWithPlaceholders(module, [](ModuleOp withPlaceholders) {
        FailureOr<func::FuncOp> main =
            requireEntry(withPlaceholders, State::Valid);
        if (succeeded(main))
          applyShapeAssertions(*main);
        return LogicalResult(main);
      })))
    return failure();
  OwningOpRef<ModuleOp> copy = module.clone();
  SmallVector<Shape> solved;
  if (failed(runWithPlaceholders(
          *copy, [&](ModuleOp withPlaceholders) -> LogicalResult {
            FailureOr<func::FuncOp> main =
                requireEntry(withPlaceholders, State::Valid);
            if (failed(main))
              return failure();
            SmallVector<Value> values = valuesIn(*main);
            SizeSolver solver(*main);
            if (failed(giveArguments(*main, shapes, solver)) ||
                failed(solver.solve()))
              return failure();
            for (Value value : values)
              if (!value.use_empty() &&
                  llvm::is_contained(solver.shapeOf(value), kDynamic))
                return emitError(value.getLoc(),
                                 "nothing decides the size of this "
                                 "value's dynamic dim");
            for (Value value : values)
              solved.push_back(solver.shapeOf(value));
            return success();
          })))
    return failure();

  func::FuncOp main = *findMain(module);
  for (auto [value, shape] : llvm::zip(valuesIn(main), solved))
    Value(value).setType(cast<RankedTensorType>(value.getType()).clone(shape));
  deriveType(main);
  SmallVector<Operation *> ops = opsIn(main);
  for (Operation *op : llvm::reverse(ops))
    if (isOpTriviallyDead(op))
      op->erase();
  return verify(module);
}

struct SpecializePass : ModulePass<impl::SpecializeBase<SpecializePass>> {
  using ModulePass::ModulePass;
  explicit SpecializePass(Shapes given) : given(std::move(given)) {}

  LogicalResult run(ModuleOp module) override {
    for (const std::string &entry : shapes)
      given.insert(parseNamedShape(entry));
    return specialize(module, given);
  }

  Shapes given;
};

} // namespace

std::unique_ptr<Pass> createSpecializeTo(Shapes shapes) {
  return std::make_unique<SpecializePass>(std::move(shapes));
}

} // namespace distopt

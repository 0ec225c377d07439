// `nn-specialize` gives a program the shapes that its user knows, and names the
// sizes that are left; see passes/Analysis/NamedSizes.h.

#include "distopt/Support/NamedShape.h"
#include "distopt/Support/Spelling.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

#define GEN_PASS_DEF_SPECIALIZE
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Returns the values that the given shapes mean for symbols of the source.
FailureOr<SymbolValues> symbolsGivenBy(func::FuncOp main,
                                       const NamedShapes &shapes) {
  Sizes declared;
  Shape given;
  SymbolValues values;
  for (BlockArgument argument : main.getArguments()) {
    Sizes own = shapeOf(argument);
    for (const std::string &name : namesOf(argument)) {
      auto shape = shapes.find(name);
      if (shape == shapes.end() || own.isStatic())
        continue;
      llvm::append_range(declared, own);
      llvm::append_range(given, shape->second);
      std::optional<SymbolValues> solved =
          declared.size() == given.size() ? solveForSymbols(declared, given)
                                          : std::nullopt;
      if (!solved)
        return emitError(argument.getLoc())
               << "tensor " << inQuotes(name) << " is "
               << toString(shape->second) << ", but the program needs "
               << toString(Sizes(own).resized(
                      [&](Size size) { return size.with(values); }));
      values = *solved;
    }
  }
  return values;
}

struct SpecializePass
    : ModulePass<impl::SpecializeBase<SpecializePass>, DynamicDims::AsGiven> {
  using ModulePass::ModulePass;
  explicit SpecializePass(NamedShapes given) : given(std::move(given)) {}

  LogicalResult run(ModuleOp module) override {
    for (const std::string &entry : shapes)
      given.insert(parseNamedShape(entry));
    if (failed(nameSizes(module, given)))
      return failure();
    if (!hasNamedSizes(module))
      return success();
    FailureOr<func::FuncOp> main = requireEntry(module, State::Valid);
    if (failed(main))
      return failure();
    FailureOr<SymbolValues> values = symbolsGivenBy(*main, given);
    if (failed(values) || failed(fixSymbols(module, *values)))
      return failure();
    assumeValidSizes(*main);
    return success();
  }

  NamedShapes given;
};

} // namespace

std::unique_ptr<Pass> createSpecializeTo(NamedShapes shapes) {
  return std::make_unique<SpecializePass>(std::move(shapes));
}

} // namespace distopt

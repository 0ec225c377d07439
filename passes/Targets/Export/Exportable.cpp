#include "Exportable.h"

#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Limits.h"

using namespace mlir;

namespace distopt {

int64_t arenaOf(func::FuncOp function) {
  return function->getAttrOfType<IntegerAttr>(exec::kArena)
      .getValue()
      .getZExtValue();
}

namespace {

class ExportCheck {
public:
  explicit ExportCheck(ModuleOp program)
      : symbols(program), isNamed(!dist::getExample(program).empty()) {}

  LogicalResult check(func::FuncOp function) {
    if (checked.contains(function))
      return success();
    if (!started.insert(function).second)
      return function.emitError("@") << function.getName() << " calls itself";
    auto bytes = function->getAttrOfType<IntegerAttr>(exec::kArena);
    if (!bytes || function.isExternal())
      return function.emitError(
          "the buffers have no offsets; run exec-plan-buffers first");
    if (bytes.getValue().uge(limits::kProgramBytes))
      return function.emitError("an arena is past the limit of 2^62 bytes");
    WalkResult walk = function.getBody().walk<WalkOrder::PreOrder>(
        [&](Operation *op) -> WalkResult {
          return failed(check(op, function)) ? WalkResult::interrupt()
                                             : WalkResult::advance();
        });
    checked.insert(function);
    return failure(walk.wasInterrupted());
  }

  SymbolTable symbols;

private:
  LogicalResult check(Operation *op, func::FuncOp function) {
    auto requireInArena = [&](auto owner, Size bytes) -> LogicalResult {
      std::optional<uint64_t> offset = owner.getOffset();
      if (isNamed ? owner.getLifetime() &&
                        llvm::isPowerOf2_64(owner.getLifetime()->back())
                  : offset && bytes.isStatic() &&
                        std::cmp_less_equal(*offset,
                                            arenaOf(function) - bytes.value()))
        return success();
      return op->emitError("a buffer of @")
             << function.getName()
             << " is not in its arena; run exec-plan-buffers first";
    };
    if (auto alloc = dyn_cast<exec::AllocOp>(op))
      return requireInArena(alloc, exec::bytesOf(alloc.getType()));
    if (auto call = dyn_cast<exec::CallOp>(op)) {
      auto callee =
          symbols.lookup<func::FuncOp>(call.getCalleeAttr().getAttr());
      return failed(check(callee)) ? failure()
                                   : requireInArena(call, arenaOf(callee));
    }
    if (isa<arith::ConstantOp>(op) && !op->getResult(0).getType().isInteger(64))
      return op->emitError("outside a kernel, a constant must be an i64");
    if (!isa_and_present<exec::ExecDialect>(op->getDialect()) &&
        !isa<arith::ConstantOp, arith::AddIOp, func::ReturnOp>(op))
      return op->emitError()
             << op->getName().getStringRef() << " cannot be in a bundle";
    return success();
  }

  bool isNamed;
  DenseSet<Operation *> started, checked;
};

} // namespace

LogicalResult verifyExportable(ModuleOp program) {
  ExportCheck functions(program);
  auto main = functions.symbols.lookup<func::FuncOp>("main");
  if (!main || main.getNumArguments() > 0 || !main->hasAttr(exec::kArena))
    return program.emitError(
        "a program needs a @main with no arguments, whose buffers are planned");
  return functions.check(main);
}

} // namespace distopt

#include "Instances.h"

#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Files.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;

namespace distopt::test {
namespace {

/// The tests of the dialects' syntax, which have every op, and two more files.
/// The ops in the test of folders would be folded away.
std::vector<Path> sourceFiles() {
  const Path tests = DISTOPT_TEST_FOLDER;
  std::vector<Path> files{tests / "lit/Linalg/rules.mlir",
                          tests / "compiler/rules/corners.mlir"};
  for (const Path &file :
       std::filesystem::directory_iterator(tests / "lit/Dialects"))
    if (file.filename() != "nn-folders.mlir")
      files.push_back(file);
  std::ranges::sort(files);
  return files;
}

/// The ops of `dist` name a mesh and shardings of their own, and mean nothing
/// or the identity on one device. A composite has no kernel to run, and neither
/// has an op with a body of its own.
bool hasRuleToTest(OperationName name) {
  return name.hasInterface<ShardableOpInterface>() &&
         !name.hasInterface<CompositeOpInterface>() &&
         !name.hasTrait<OpTrait::IsIsolatedFromAbove>() &&
         !isa<dist::DistDialect>(name.getDialect());
}

bool isElementwise(OperationName name) {
  return name.hasTrait<OpTrait::SameOperandsAndResultShape>() &&
         name.hasInterface<ElementOpInterface>();
}

class Collector {
public:
  explicit Collector(const DialectRegistry &dialects)
      : context(dialects, MLIRContext::Threading::DISABLED) {
    context.loadAllAvailableDialects();
  }

  std::vector<Instance> run() {
    for (RegisteredOperationName name : context.getRegisteredOperations())
      if (hasRuleToTest(name) && isElementwise(name))
        buildElementwise(name);
    for (const Path &file : sourceFiles())
      takeFrom(file);
    return std::move(instances);
  }

private:
  /// A rule may depend on the type, as that of a quotient does.
  void buildElementwise(OperationName name) {
    constexpr size_t kMostOperands = 3;
    Builder types(&context);
    std::array<std::vector<Type>, 2> families{
        {{types.getF32Type()},
         {types.getI32Type(), types.getI64Type(), types.getI1Type()}}};
    for (const std::vector<Type> &family : families)
      for (size_t count = 1; count <= kMostOperands; ++count)
        if (llvm::any_of(family, [&](Type element) {
              return tryElementwise(name, count, element);
            }))
          break;
  }

  bool tryElementwise(OperationName name, size_t numOperands, Type element) {
    ScopedDiagnosticHandler silence(&context, [](Diagnostic &) {});
    OperationState state(UnknownLoc::get(&context), name);
    state.addTypes(RankedTensorType::get({5, 2}, element));
    Block operands;
    while (state.operands.size() < numOperands)
      state.addOperands(operands.addArgument(state.types[0], state.location));
    OwningOpRef<Operation *> op = Operation::create(state);
    if (failed(verify(*op)))
      return false;
    add(*op);
    return true;
  }

  void takeFrom(const Path &file) {
    std::string text = readFile(file);
    for (StringRef part : llvm::split(text, "// -----")) {
      if (part.contains("expected-error"))
        continue;
      OwningOpRef<ModuleOp> module =
          parseSourceString<ModuleOp>(part, &context);
      if (!module)
        throw Error("cannot parse ", file.string());
      module->walk([&](Operation *op) {
        auto isStatic = [](Type type) {
          auto tensor = dyn_cast<RankedTensorType>(type);
          return tensor && tensor.hasStaticShape();
        };
        if (hasRuleToTest(op->getName()) &&
            llvm::all_of(op->getOperandTypes(), isStatic) &&
            llvm::all_of(op->getResultTypes(), isStatic))
          add(op);
      });
    }
  }

  /// Each operand is an argument of its own, unless it is a constant.
  OwningOpRef<func::FuncOp> isolate(Operation *op) {
    ImplicitLocOpBuilder builder(UnknownLoc::get(&context), &context);
    auto main =
        func::FuncOp::create(builder, "main", builder.getFunctionType({}, {}));
    Block *body = main.addEntryBlock();
    builder.setInsertionPointToEnd(body);
    SmallVector<Value> operands;
    for (Value operand : op->getOperands()) {
      Operation *source = operand.getDefiningOp();
      operands.push_back(
          source && source->hasTrait<OpTrait::ConstantLike>()
              ? Value(builder.clone(*source)->getResult(0))
              : body->addArgument(operand.getType(), builder.getLoc()));
    }
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    func::ReturnOp::create(builder, copy->getResults());
    main.setFunctionType(builder.getFunctionType(body->getArgumentTypes(),
                                                 op->getResultTypes()));
    return main;
  }

  void add(Operation *op) {
    Instance instance{op->getName().getStringRef().str()};
    llvm::raw_string_ostream text(instance.program);
    isolate(op)->print(text, OpPrintingFlags().useLocalScope());
    if (!programs.insert(instance.program).second)
      return;
    if (isElementwise(op->getName())) {
      Rule rule = cast<ShardableOpInterface>(op).getRule();
      instance.repeatsARule =
          !elementwiseRules
               .emplace(op->getNumOperands(), rule.linearity, rule.reduction)
               .second;
    }
    instances.push_back(instance);
  }

  MLIRContext context;
  std::vector<Instance> instances;
  std::set<std::string> programs;
  std::set<std::tuple<size_t, Rule::Linearity, Reduction>> elementwiseRules;
};

} // namespace

std::vector<std::string> findOpsWithRules(const DialectRegistry &dialects) {
  MLIRContext context(dialects, MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  std::vector<std::string> names;
  for (RegisteredOperationName name : context.getRegisteredOperations())
    if (hasRuleToTest(name))
      names.push_back(name.getStringRef().str());
  return names;
}

std::vector<Instance> findInstances(const DialectRegistry &dialects) {
  return Collector(dialects).run();
}

} // namespace distopt::test

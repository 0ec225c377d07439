// Tests an op's rule by running it. A *case* gives each operand and result a
// layout. Many cases are packed into one program, which goes through the real
// compiler, and each case's results must equal those of one device.
//
// For example, one case of `nn.add` on [5, 2] with x = 3 has the first operand
// sharded by rows, the second as partial sums, and the result replicated. The
// partial sums are fed as a tensor [3{x}, 5, 2] whose slices add up to the
// reference's operand.

#include "Trial.h"

#include "Data.h"
#include "Layouts.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/NN/Expr.h"
#include "distopt/Passes/Passes.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Runtime/Session/Session.h"
#include "distopt/Support/Error.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

#include <mutex>

using namespace mlir;

namespace distopt::test {
namespace {

/// Compiles as `Compiler` does, but in a context that may have dialects of the
/// test.
Bundle compile(ModuleOp module, const std::string &backend) {
  std::string diagnostics;
  ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &each) {
    diagnostics += each.str();
  });
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  buildImportPipeline(passes);
  buildStepPipeline(passes, createApplyPlan());
  buildDistributionPipeline(passes);
  buildLoweringPipeline(passes, backend);
  if (failed(verify(module)) || failed(passes.run(module)))
    throw Error(diagnostics);
  exec::KernelTable kernels;
  FailureOr<Bundle> bundle = exportPrograms(module, kernels);
  if (failed(bundle) ||
      failed(backend == "cuda"
                 ? compileForCuda(module, kernels.kernels(), *bundle, "sm_90")
                 : compileForCpu(module, kernels.kernels(), *bundle,
                                 /*toBeSaved=*/false)))
    throw Error(diagnostics);
  return std::move(*bundle);
}

const TensorInfo &numbered(Session &session, const char *kind, size_t number) {
  return session.tensor(concat(kind, number));
}

/// One program with a copy of the op for each case, so that they share kernels.
class PackedProgram {
public:
  /// What an argument holds: an argument of the op, or partial values that
  /// reduce to it.
  struct Argument {
    size_t original;
    Layout layout;

    auto operator<=>(const Argument &) const = default;
  };

  PackedProgram(func::FuncOp instance, const Mesh &mesh)
      : instance(instance), builder(instance.getLoc(), instance.getContext()),
        mesh(dist::MeshAttr::get(instance.getContext(), mesh)),
        module(ModuleOp::create(instance.getLoc())) {
    builder.setInsertionPointToEnd(module->getBody());
    main =
        func::FuncOp::create(builder, "main", builder.getFunctionType({}, {}));
    builder.setInsertionPointToEnd(main.addEntryBlock());
  }

  void add(const Case &layouts) {
    IRMapping values;
    for (BlockArgument argument : instance.getArguments()) {
      const Layout &layout = layouts[argument.getArgNumber()];
      values.map(argument,
                 pin(operandAs({argument.getArgNumber(), layout}), layout));
    }
    Operation *op = nullptr;
    for (Operation &each : instance.front().without_terminator())
      op = builder.clone(each, values);
    ArrayRef wanted = ArrayRef(layouts).take_back(op->getNumResults());
    dist::setLayouts(op, mesh, wanted);
    llvm::append_range(results, op->getResults());
    for (const Layout &layout : wanted)
      resultAttrs.push_back(annotation(layout));
  }

  Bundle finish(const std::string &backend) {
    func::ReturnOp::create(builder, results);
    main.setFunctionType(builder.getFunctionType(
        main.front().getArgumentTypes(), ValueRange(results).getTypes()));
    main.setAllArgAttrs(argumentAttrs);
    main.setAllResultAttrs(resultAttrs);
    return compile(*module, backend);
  }

  std::vector<Argument> arguments;

private:
  DictionaryAttr annotation(const Layout &layout) {
    return builder.getDictionaryAttr(
        {{dist::kSharding, dist::ShardingAttr::get(mesh, layout)}});
  }

  /// The op must take the value as it is, and be its only user: a partial value
  /// that has several is reduced first. A number keeps CSE from merging the
  /// constraints.
  Value pin(Value value, const Layout &layout) {
    auto pinned = dist::ConstraintOp::create(
        builder, value, dist::ShardingAttr::get(mesh, layout), /*pinned=*/true);
    pinned->setAttr("number", builder.getI64IntegerAttr(numPinned++));
    return pinned;
  }

  /// The runtime would load a partial argument as one value and zeros, so its
  /// partial values come along a sharded first dim, which is then reduced.
  Value operandAs(const Argument &argument) {
    Value &operand = operands[argument];
    if (operand)
      return operand;
    const Axes &partial = argument.layout.partial;
    Layout given = argument.layout.withPartial({});
    if (!partial.empty())
      given.dims.insert(given.dims.begin(),
                        DimLayout({{sizeOf(partial), partial}}));
    auto type =
        cast<ShapedType>(instance.getArgumentTypes()[argument.original]);
    operand = main.front().addArgument(dist::withShape(type, given.shape()),
                                       builder.getLoc());
    arguments.push_back(argument);
    argumentAttrs.push_back(annotation(given));
    if (!partial.empty())
      operand = nn::Expr(builder, pin(operand, given))
                    .reduce(argument.layout.reduction, 0);
    return operand;
  }

  func::FuncOp instance, main;
  ImplicitLocOpBuilder builder;
  dist::MeshAttr mesh;
  OwningOpRef<ModuleOp> module;
  std::map<Argument, Value> operands;
  SmallVector<Value> results;
  SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
  int64_t numPinned = 0;
};

/// The arguments and results of one step on one device.
struct Reference {
  Signs signs;
  std::vector<HostTensor> arguments, results;
};

std::vector<Reference> runOnOneDevice(ModuleOp module, FunctionType signature) {
  OwningOpRef<ModuleOp> copy = module.clone();
  Session session(compile(*copy, "cpu"), "cpu");
  std::vector<Reference> references;
  for (Signs signs : {Signs::Mixed, Signs::Negative, Signs::Positive}) {
    Reference &reference = references.emplace_back(Reference{signs});
    DataSource data(signs);
    for (size_t number = 0; number < signature.getNumInputs(); ++number) {
      const TensorInfo &tensor = numbered(session, "arg", number);
      reference.arguments.push_back(
          data.tensor(tensor.type, tensor.layout.shape()));
      session.write(tensor, reference.arguments.back().data);
    }
    session.step();
    for (size_t number = 0; number < signature.getNumResults(); ++number)
      reference.results.push_back(
          session.read(numbered(session, "result", number)));
  }
  return references;
}

/// An argument may be any kind of partial value. What becomes of a result after
/// the op is a reshard, for which one kind is enough.
std::vector<std::vector<Layout>> choicesOf(FunctionType signature,
                                           const Mesh &mesh) {
  std::vector<std::vector<Layout>> choices;
  for (Type type : llvm::concat<const Type>(signature.getInputs(),
                                            signature.getResults())) {
    auto tensor = cast<ShapedType>(type);
    std::vector reductions{Reduction::Sum, Reduction::Max, Reduction::Min};
    if (tensor.getElementType().isInteger(1))
      std::erase(reductions, Reduction::Sum);
    if (choices.size() >= signature.getNumInputs())
      reductions.resize(1);
    choices.push_back(everyLayout(mesh, tensor.getShape().vec(), reductions));
  }
  return choices;
}

std::string describe(const Case &layouts, const Mesh &mesh,
                     MLIRContext *context) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  for (const Layout &layout : layouts)
    stream << "  "
           << dist::ShardingAttr::get(dist::MeshAttr::get(context, mesh),
                                      layout)
           << "\n";
  return text;
}

/// Maps the number of each failing case to the first thing that is wrong with
/// it.
std::map<size_t, std::string> runCases(func::FuncOp instance,
                                       const Trial &trial, ArrayRef<Case> cases,
                                       ArrayRef<Reference> references) {
  PackedProgram program(instance, trial.mesh);
  for (const Case &layouts : cases)
    program.add(layouts);
  Bundle bundle = program.finish(trial.backend);
  // All trials have the same GPUs, so they take turns.
  static std::mutex gpus;
  std::unique_lock turn(gpus, std::defer_lock);
  if (trial.backend == "cuda")
    turn.lock();
  Session session(std::move(bundle), trial.backend);

  std::map<size_t, std::string> failures;
  for (const Reference &reference : references) {
    DataSource data(reference.signs);
    for (auto [number, argument] : llvm::enumerate(program.arguments)) {
      HostTensor value = reference.arguments[argument.original];
      if (const Layout &layout = argument.layout; !layout.partial.empty())
        value =
            data.partialValues(value, sizeOf(layout.partial), layout.reduction);
      session.write(numbered(session, "arg", number), value.data);
    }
    session.step();
    size_t perCase = reference.results.size();
    for (size_t number = 0; number < cases.size() * perCase; ++number) {
      const TensorInfo &result = numbered(session, "result", number);
      if (auto difference = findDifference(session.read(result),
                                           reference.results[number % perCase]))
        failures.emplace(number / perCase, *difference);
      else if (session.buffer(result).findUnequalReplicas())
        failures.emplace(number / perCase, "replicas differ");
    }
  }
  return failures;
}

} // namespace

Trial::Outcome Trial::run(const DialectRegistry &dialects) const {
  constexpr size_t kCasesInAProgram = 1000;
  MLIRContext context(dialects, MLIRContext::Threading::DISABLED);
  context.loadDialect<nn::NNDialect>();
  auto module = parseSourceString<ModuleOp>(instance.program, &context);
  auto main = module->lookupSymbol<func::FuncOp>("main");
  // An op of many tensors, such as attention, has millions of cases.
  constexpr int64_t kManyTensors = 7, kSample = 400;
  auto choices = choicesOf(main.getFunctionType(), mesh);
  std::vector<Case> cases = combine(choices, std::ssize(choices) >= kManyTensors
                                                 ? std::min(limit, kSample)
                                                 : limit);
  Outcome outcome{std::ssize(cases)};
  try {
    auto references = runOnOneDevice(*module, main.getFunctionType());
    for (size_t first = 0; first < cases.size(); first += kCasesInAProgram) {
      ArrayRef some =
          ArrayRef(cases).drop_front(first).take_front(kCasesInAProgram);
      for (const auto &[number, what] : runCases(main, *this, some, references))
        outcome.failures.push_back(what + ", with operands and results as\n" +
                                   describe(some[number], mesh, &context));
    }
  } catch (const Error &error) {
    outcome.failures.emplace_back(error.what());
  }
  return outcome;
}

} // namespace distopt::test

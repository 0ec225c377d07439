#include "Readers.h"

#include "distopt/Api/Compiler.h"
#include "distopt/Api/Pipelines.h"
#include "distopt/Passes/Passes.h"
#include "distopt/Report/Report.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Text.h"
#include "lib/Runtime/Checkpoint/Index.h"

#include "mlir/Parser/Parser.h"

namespace distopt {
namespace {

/// What a reader has accepted must be read again as it is written.
template <typename Parse>
void requireRoundTrip(const std::string &input, Parse parse) {
  std::string written = parse(decodeText(input, "input"), "input").toJson();
  try {
    parse(written, "written");
  } catch (const Error &error) {
    throw std::logic_error(error.what());
  }
}

void useTensors(const std::string &input) {
  HostTensors tensors = parseSafetensors(input, "input");
  for (const auto &[name, tensor] : tensors)
    if (std::ssize(tensor.data) !=
        tensor.numElements() * byteWidth(tensor.type))
      throw std::logic_error("a tensor has the wrong size");
  serializeSafetensors(tensors);
}

void useManifest(const std::string &input) {
  Manifest manifest = Manifest::fromJson(input, "input");
  for (int64_t rank : {int64_t{0}, manifest.mesh.lastRank()}) {
    manifest.programAt(manifest.mesh.coordinatesOf(rank));
    for (const TensorInfo &tensor : manifest.tensors)
      manifest.bytesOf(tensor, rank);
  }
  requireRoundTrip(input, Manifest::fromJson);
}

/// A first line of `// {...}` is the plan.
void useProgram(const std::string &input) {
  Compiler compiler;
  if (input.starts_with("// {"))
    compiler.plan = Plan::parse(input.substr(3, input.find('\n') - 3), "plan");
  if (!compiler.plan || !compiler.plan->open)
    Report::of(compiler.estimate(Source::of(input, "input")));
}

/// As `dist-opt` does: from where the program has got to, to its verification.
void useLoweredProgram(const std::string &input) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  std::string errors;
  context.getDiagEngine().registerHandler(
      [&](mlir::Diagnostic &diagnostic) { errors += diagnostic.str(); });
  auto module = mlir::parseSourceString<mlir::ModuleOp>(
      Source::of(input, "input").text, &context);
  mlir::PassManager passes(&context);
  if (input.find(exec::kArena) == std::string::npos) {
    passes.addPass(createAssignStreams());
    passes.addPass(createPlanBuffers());
  }
  passes.addPass(createVerifyPrograms());
  if (!module || failed(passes.run(*module)))
    throw Error(errors);
}

} // namespace

std::string tryReader(std::string_view name, const std::string &input) {
  try {
    if (name == "plan")
      requireRoundTrip(input, Plan::parse);
    else if (name == "cluster")
      requireRoundTrip(input, Cluster::parse);
    else if (name == "index")
      requireRoundTrip(input, CheckpointIndex::fromJson);
    else if (name == "safetensors")
      useTensors(input);
    else if (name == "manifest")
      useManifest(input);
    else if (name == "ir")
      useProgram(input);
    else if (name == "exec")
      useLoweredProgram(input);
    else
      throw std::invalid_argument(concat("there is no reader ", name));
    return "";
  } catch (const Error &error) {
    return error.what();
  }
}

} // namespace distopt

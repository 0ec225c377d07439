#include "Alignments.h"
#include "Prelude.h"
#include "Scalars.h"
#include "Schedules.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Runtime/Backends/Cuda/Nvrtc.h"
#include "distopt/Support/SharedLibrary.h"
#include "passes/Targets/Kernels/KernelCache.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace distopt {

/// Chooses how threads share the kernel's loops.
static Grid writeBody(KernelWriter &out, ArrayRef<int64_t> alignments) {
  const LoopNest &nest = out.nest;
  bool reduces = nest.sections.size() > 1 || nest.sections.front().combiner;
  bool isOrdered = !reduces && nest.iterations(/*sequential=*/true) > 1;
  if (std::optional<size_t> loop = findTransposedLoop(nest))
    return writeTiles(out, *loop);
  // A scatter or a scan has few threads as it is.
  if (!isOrdered)
    out.usePacks(alignments);
  if (!reduces)
    return writeMap(out);
  return nest.loops.back().sequential ? writeRows(out) : writeColumns(out);
}

static llvm::Expected<std::string> compileToCubin(const std::string &source,
                                                  const std::string &arch) {
  SharedLibrary nvrtc = SharedLibrary::plugin("nvrtc");
  std::string compiler;
  nvrtc.get<decltype(distoptDescribeNvrtc)>("distoptDescribeNvrtc")(compiler);
  auto cubins = compileEachOnce(
      source, compiler + arch, [&](size_t) -> llvm::Expected<std::string> {
        std::string cubin;
        try {
          nvrtc.get<decltype(distoptCompileCuda)>("distoptCompileCuda")(
              source, arch, cubin);
        } catch (const std::exception &error) {
          return llvm::createStringError(error.what());
        }
        return cubin;
      });
  if (!cubins)
    return cubins.takeError();
  return cubins->front();
}

LogicalResult compileForCuda(ModuleOp module, ArrayRef<func::FuncOp> kernels,
                             Bundle &bundle, const std::string &arch) {
  std::map<int, Shape> alignments = alignmentsOfViews(bundle.manifest);
  std::vector<std::string> texts;
  llvm::StringSet<> symbols;
  for (auto [number, kernel] : llvm::enumerate(kernels)) {
    FailureOr<LoopNest> nest = LoopNest::read(kernel);
    if (failed(nest) || failed(verifyCudaForms(kernel)))
      return failure();
    KernelWriter out(*nest);
    Grid grid = writeBody(out, alignments.at(number));
    std::string symbol =
        symbolFor(nest->name, out.finish(nest->name, grid.threads));
    bundle.manifest.kernels.push_back({symbol, grid.blocks, grid.threads});
    if (symbols.insert(symbol).second)
      texts.push_back(out.finish(symbol, grid.threads));
  }

  std::string source = withCudaPrelude(llvm::join(texts, ""));
  bundle.manifest.target = "cuda";
  bundle.manifest.arch = arch;
  if (llvm::Error error = compileToCubin(source, arch)
                              .moveInto(bundle.files[bundle.cubinFile()]))
    return emitError(UnknownLoc::get(module.getContext()),
                     llvm::toString(std::move(error)));
  bundle.files[Bundle::kCudaSourceFile] = std::move(source);
  return success();
}

} // namespace distopt

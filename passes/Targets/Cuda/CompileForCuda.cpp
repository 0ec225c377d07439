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
  bool isOrdered = !reduces && nest.iterations(/*sequential=*/true) != 1;
  if (std::optional<size_t> loop = findTransposedLoop(nest))
    return writeTiles(out, *loop);
  // A scatter or a scan has few threads as it is.
  if (!isOrdered)
    out.usePacks(alignments);
  if (!reduces)
    return writeMap(out);
  return nest.loops.back().sequential ? writeRows(out) : writeColumns(out);
}

/// Each kernel is compiled alone, so that the cache can give it to any program.
/// The cubins are not linked, since relocatable code takes more registers.
static llvm::Expected<std::vector<std::string>>
compileToCubins(ArrayRef<std::string> kernels, const std::string &arch) {
  SharedLibrary nvrtc = SharedLibrary::plugin("nvrtc");
  auto *compile = nvrtc.get<decltype(distoptCompileCuda)>("distoptCompileCuda");
  std::string compiler;
  nvrtc.get<decltype(distoptDescribeNvrtc)>("distoptDescribeNvrtc")(arch,
                                                                    compiler);
  auto sources = llvm::map_to_vector(kernels, withCudaPrelude);
  return compileEachOnce(sources, compiler,
                         [&](size_t number) -> llvm::Expected<std::string> {
                           std::string cubin;
                           try {
                             compile(sources[number], arch, cubin);
                           } catch (const std::exception &error) {
                             return llvm::createStringError(error.what());
                           }
                           return cubin;
                         });
}

LogicalResult compileForCuda(ModuleOp module, ArrayRef<func::FuncOp> kernels,
                             Bundle &bundle, const std::string &arch) {
  SizeTable &sizes = bundle.manifest.named;
  SizeScope example(sizes.example);
  bundle.manifest.target = "cuda";
  bundle.manifest.arch = arch;
  std::map<int, Shape> alignments = alignmentsOfViews(bundle.manifest);
  std::vector<std::string> texts, files;
  llvm::StringSet<> symbols;
  for (auto [number, kernel] : llvm::enumerate(kernels)) {
    FailureOr<LoopNest> nest = LoopNest::read(kernel);
    if (failed(nest) || failed(verifyCudaForms(kernel)))
      return failure();
    KernelWriter out(*nest);
    Grid grid = writeBody(out, alignments.at(number));
    std::string symbol =
        symbolFor(nest->name, out.finish(nest->name, grid.threads));
    bundle.manifest.kernels.push_back({symbol, sizes.numberOf(grid.blocks),
                                       grid.threads,
                                       sizes.numbersOf(out.formulas())});
    if (!symbols.insert(symbol).second)
      continue;
    texts.push_back(out.finish(symbol, grid.threads));
    files.push_back(bundle.cubinFile(bundle.manifest.kernels.back()));
  }

  sizes.assume(example.conditions());

  llvm::Expected<std::vector<std::string>> cubins =
      compileToCubins(texts, arch);
  if (!cubins)
    return emitError(UnknownLoc::get(module.getContext()),
                     llvm::toString(cubins.takeError()));
  for (auto [file, cubin] : llvm::zip_equal(files, *cubins))
    bundle.files[file] = std::move(cubin);
  bundle.files[Bundle::kCudaSourceFile] =
      withCudaPrelude(llvm::join(texts, ""));
  return success();
}

} // namespace distopt

#include "Alignments.h"
#include "Prelude.h"
#include "Schedules.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Runtime/Backends/Cuda/Nvrtc.h"
#include "distopt/Support/SharedLibrary.h"
#include "passes/Targets/Kernels/KernelCache.h"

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

static std::string compileToCubin(const std::string &source,
                                  const std::string &arch) {
  SharedLibrary nvrtc = SharedLibrary::plugin("nvrtc");
  std::string compiler;
  nvrtc.get<decltype(distoptDescribeNvrtc)>("distoptDescribeNvrtc")(compiler);
  return compileOnce({source, arch, compiler}, [&] {
    std::string cubin;
    nvrtc.get<decltype(distoptCompileCuda)>("distoptCompileCuda")(source, arch,
                                                                  cubin);
    return cubin;
  });
}

void compileForCuda(ArrayRef<func::FuncOp> kernels, Bundle &bundle,
                    const std::string &arch) {
  std::map<int, Shape> alignments = alignmentsOfViews(bundle.manifest);
  std::string text;
  for (auto [number, kernel] : llvm::enumerate(kernels)) {
    LoopNest nest(kernel, number);
    KernelWriter out(nest);
    Grid grid = writeBody(out, alignments.at(number));
    text += out.finish(grid.threads);
    bundle.manifest.kernels.push_back({nest.name, grid.blocks, grid.threads});
  }

  std::string source = withCudaPrelude(text);
  bundle.manifest.target = "cuda";
  bundle.manifest.arch = arch;
  bundle.files[bundle.cubinFile()] = compileToCubin(source, arch);
  bundle.files[Bundle::kCudaSourceFile] = std::move(source);
}

} // namespace distopt

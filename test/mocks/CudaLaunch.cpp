// The CUDA runtime's libraries and launches. The cubin is only inspected; what
// runs is the `kernels.cu` beside it.

#include "Grid.h"
#include "Machine.h"
#include "Sanitizer.h"
#include "distopt/Support/Files.h"

#include <cstring>
#include <cuda_runtime_api.h>
#include <elf.h>
#include <limits>

using namespace distopt;
using namespace distopt::mocks;

struct CUkern_st {
  const HostKernel *code;
  /// Tells this kernel from its namesakes in other libraries.
  std::string label;
};

struct CUlib_st {
  int number;
  std::string cubin;
  const HostKernels &compiled;
  std::list<CUkern_st> kernels;
};

namespace {

constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxBlocks = std::numeric_limits<int32_t>::max();
constexpr size_t kMaxParameterBytes = 32764;

bool isCubin(const std::string &contents) {
  Elf64_Ehdr header{};
  if (contents.size() < sizeof header || !contents.starts_with(ELFMAG))
    return false;
  std::memcpy(&header, contents.data(), sizeof header);
  return header.e_machine == EM_CUDA;
}

void checkLimits(const HostKernel &kernel, dim3 grid, dim3 block) {
  require(grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1,
          "the mock launches only one-dimensional grids");
  require(grid.x >= 1 && grid.x <= kMaxBlocks, "a grid cannot have ", grid.x,
          " blocks");
  require(block.x >= 1 &&
              block.x <= std::min<unsigned>(kMaxThreads, kernel.maxThreads),
          "a block of ", kernel.name, " cannot have ", block.x, " threads");
  require(kernel.isPointer.size() * sizeof(long long) <= kMaxParameterBytes,
          kernel.name, " has too many parameters");
}

/// A launch copies its arguments at once.
std::vector<long long> readArguments(const HostKernel &kernel, void **args,
                                     const Gpu &gpu) {
  std::vector<long long> values(kernel.isPointer.size());
  for (size_t index = 0; index < values.size(); ++index) {
    std::memcpy(&values[index], args[index], sizeof(long long));
    if (kernel.isPointer[index])
      gpu.requireMemory(*static_cast<void **>(args[index]), 0,
                        "a buffer of the kernel");
  }
  return values;
}

} // namespace

cudaError_t cudaLibraryLoadFromFile(
    cudaLibrary_t *library, const char *fileName,
    cudaJitOption * /*jitOptions*/, void ** /*jitOptionsValues*/,
    unsigned /*numJitOptions*/, cudaLibraryOption * /*libraryOptions*/,
    void ** /*libraryOptionValues*/, unsigned /*numLibraryOptions*/) {
  return Machine::call(cudaErrorInvalidKernelImage, [&](Machine &) {
    static int libraries = 0;
    std::string cubin = readFile(fileName);
    require(isCubin(cubin), "the file is not an ELF of CUDA machine code");
    const HostKernels &compiled =
        compileForHost(readFile(Path(fileName).parent_path() / "kernels.cu"));
    *library = new CUlib_st{libraries++, std::move(cubin), compiled, {}};
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return Machine::call(cudaErrorInvalidValue,
                       [&](Machine &) { delete library; });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library,
                                 const char *name) {
  return Machine::call(cudaErrorSymbolNotFound, [&](Machine &) {
    require(library->cubin.find(concat(".text.", name, '\0')) !=
                std::string::npos,
            "the cubin does not define it");
    auto found = library->compiled.find(name);
    require(found != library->compiled.end(), "kernels.cu does not declare it");
    library->kernels.push_back(
        {&found->second,
         concat("the kernel ", name, " of library ", library->number)});
    *pKernel = &library->kernels.back();
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func) {
  return Machine::call(cudaErrorInvalidDeviceFunction, [&](Machine &machine) {
    const auto &kernel = *static_cast<const CUkern_st *>(func);
    machine.current().load(kernel.label);
    *attr = {};
    attr->maxThreadsPerBlock =
        std::min<int>(kMaxThreads, kernel.code->maxThreads);
  });
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim,
                             void **args, size_t sharedMem,
                             cudaStream_t stream) {
  return Machine::call(cudaErrorInvalidConfiguration, [&](Machine &machine) {
    const auto &kernel = *static_cast<const CUkern_st *>(func);
    const HostKernel *code = kernel.code;
    require(sharedMem == 0, "the mock has no dynamic shared memory");
    checkLimits(*code, gridDim, blockDim);
    machine.current().load(kernel.label);
    std::vector<long long> values =
        readArguments(*code, args, machine.current());
    machine.enqueue(stream, {[=] {
                      Confinement confinement(*code, values.data());
                      runGrid(*code, gridDim.x, blockDim.x, values.data());
                    }});
  });
}

#include "distopt/Runtime/Backends/Cuda/Nvrtc.h"

#include "Owned.h"
#include "distopt/Program/Bundle.h"
#include "distopt/Support/Error.h"

#include <array>
#include <cstdlib>
#include <nvrtc.h>

namespace distopt {
namespace {

/// Two kernels that compute one value must round it alike, or it would not
/// equal its own maximum.
constexpr std::array kOptions{"--std=c++17", "--fmad=false"};

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS)
    throw Error("NVRTC failed: ", nvrtcGetErrorString(status));
}

void destroyProgram(nvrtcProgram program) { nvrtcDestroyProgram(&program); }

void requireKnown(const std::string &arch) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> numbers(count);
  check(nvrtcGetSupportedArchs(numbers.data()));

  std::string known;
  for (int number : numbers) {
    std::string name = concat("sm_", number);
    // The suffixes ask for the features of one architecture, or one family.
    if (arch == name || arch == name + "a" || arch == name + "f")
      return;
    known += known.empty() ? name : ", " + name;
  }
  throw Error("NVRTC does not know the architecture \"", arch,
              "\"; choose one of ", known);
}

/// Returns the folder of `cuda_bf16.h` and its like. The headers that this
/// library was built with match its NVRTC, so `CUDA_HOME` serves only if they
/// are gone.
Path includeFolder() {
  const char *home = std::getenv("CUDA_HOME");
  if (!home || std::filesystem::exists(DISTOPT_CUDA_INCLUDE_DIR))
    return DISTOPT_CUDA_INCLUDE_DIR;
  return Path(home) / "include";
}

std::string logOf(nvrtcProgram program) {
  size_t size = 0;
  check(nvrtcGetProgramLogSize(program, &size));
  std::string log(size, '\0');
  check(nvrtcGetProgramLog(program, log.data()));
  log.erase(log.find_last_not_of(std::string_view("\n\0", 2)) + 1);
  return log;
}

std::string compile(const std::string &source, const std::string &arch) {
  requireKnown(arch);
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), Bundle::kCudaSourceFile, 0,
                           nullptr, nullptr));
  Owned<nvrtcProgram, destroyProgram> owner(program);

  std::string target = "--gpu-architecture=" + arch;
  std::string headers = "--include-path=" + includeFolder().string();
  std::vector options{target.c_str(), headers.c_str()};
  options.insert(options.end(), kOptions.begin(), kOptions.end());
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()),
                          options.data()) != NVRTC_SUCCESS)
    throw Error("NVRTC cannot compile the kernels for ", arch, ":\n",
                logOf(program));

  size_t size = 0;
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

} // namespace
} // namespace distopt

void distoptDescribeNvrtc(const std::string &arch, std::string &description) {
  distopt::requireKnown(arch);
  int major = 0, minor = 0;
  distopt::check(nvrtcVersion(&major, &minor));
  description = distopt::concat(major, ".", minor, arch);
  for (const char *option : distopt::kOptions)
    description += option;
}

void distoptCompileCuda(const std::string &source, const std::string &arch,
                        std::string &cubin) {
  cubin = distopt::compile(source, arch);
}

#include "distopt/Runtime/Backend.h"

#include "Cpu/CpuBackend.h"
#include "distopt/Runtime/Bundle.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/SharedLibrary.h"

namespace distopt {

std::unique_ptr<Backend> createBackend(const std::string &name,
                                       const Bundle &bundle) {
  if (name != bundle.manifest.target)
    throw Error("the bundle was compiled for ", bundle.manifest.target,
                ", so it cannot run on the ", name, " back end");
  if (name == "cpu")
    return createCpuBackend(bundle);
  if (name != "cuda")
    throw Error("there is no ", name, " back end");
  auto *create =
      SharedLibrary::plugin(name).get<decltype(distoptCreateBackend)>(
          "distoptCreateBackend");
  return std::unique_ptr<Backend>(create(bundle));
}

} // namespace distopt

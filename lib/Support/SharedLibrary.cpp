#include "distopt/Support/SharedLibrary.h"

#include "distopt/Support/Error.h"

#include <dlfcn.h>

namespace distopt {

SharedLibrary::SharedLibrary(const Path &path)
    : path(path), handle(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!handle)
    throw Error("cannot load ", path.filename().string(), ": ", dlerror());
}

SharedLibrary SharedLibrary::plugin(const std::string &name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&SharedLibrary::plugin), &self);
  Path path =
      Path(self.dli_fname).parent_path() / concat("libdistopt-", name, ".so");
  if (!std::filesystem::exists(path))
    throw Error("this build has no ", name, " support: ", path.string(),
                " is missing. Install the vendor's toolkit and build again");
  return SharedLibrary(path);
}

void *SharedLibrary::address(const std::string &name) const {
  void *symbol = dlsym(handle, name.c_str());
  if (!symbol)
    throw Error(path.filename().string(), " does not define ", name);
  return symbol;
}

} // namespace distopt

#ifndef DISTOPT_SUPPORT_SHAREDLIBRARY_H
#define DISTOPT_SUPPORT_SHAREDLIBRARY_H

#include "distopt/Support/Files.h"

namespace distopt {

/// A shared library that is loaded on demand, with its symbols kept local. It
/// stays loaded until the process ends, so its code outlives any object or
/// exception that it made.
class SharedLibrary {
public:
  explicit SharedLibrary(const Path &path);

  /// Loads `libdistopt-NAME.so` from beside distopt's own library. A plugin
  /// wraps a vendor's libraries, so that the tools start without them.
  static SharedLibrary plugin(const std::string &name);

  template <typename Function>
  Function *get(const std::string &name) const {
    return reinterpret_cast<Function *>(address(name));
  }

private:
  void *address(const std::string &name) const;

  Path path;
  void *handle;
};

} // namespace distopt

#endif // DISTOPT_SUPPORT_SHAREDLIBRARY_H

#ifndef DISTOPT_PASSES_TARGETS_KERNELS_KERNELCACHE_H
#define DISTOPT_PASSES_TARGETS_KERNELS_KERNELCACHE_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace distopt {

/// The symbol of a kernel that is called `name` in its `source`. It depends on
/// nothing else, so the kernel is the same in every program that has it.
std::string symbolFor(llvm::StringRef name, llvm::StringRef source);

/// The machine code of each of `sources`, in their order. It comes from the
/// disk if an earlier compilation has made it, and otherwise from `compile`,
/// which several threads call at once. `compiler` describes all else that the
/// code depends on. A cache that is damaged or cannot be written only costs
/// time.
llvm::Expected<std::vector<std::string>> compileEachOnce(
    llvm::ArrayRef<std::string> sources, llvm::StringRef compiler,
    llvm::function_ref<llvm::Expected<std::string>(size_t)> compile);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_KERNELS_KERNELCACHE_H

#ifndef DISTOPT_PASSES_TARGETS_KERNELS_KERNELCACHE_H
#define DISTOPT_PASSES_TARGETS_KERNELS_KERNELCACHE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace distopt {

/// The machine code that `compile` gives, from the disk if it has given it
/// before. `inputs` are all that the code depends on. A cache that is damaged
/// or cannot be written only costs time.
std::string compileOnce(llvm::ArrayRef<llvm::StringRef> inputs,
                        llvm::function_ref<std::string()> compile);

} // namespace distopt

#endif // DISTOPT_PASSES_TARGETS_KERNELS_KERNELCACHE_H

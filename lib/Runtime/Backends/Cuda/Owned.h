#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_OWNED_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_OWNED_H

#include <memory>
#include <type_traits>

namespace distopt {

/// Calls a vendor's function to destroy a handle. The status is dropped: after
/// a device fault every call fails, and the first failure has been reported.
template <auto Function>
struct DestroyWith {
  template <typename Handle>
  void operator()(Handle handle) const {
    Function(handle);
  }
};

/// A vendor's handle, and the function that destroys it.
template <typename Handle, auto Function>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<Function>>;

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_CUDA_OWNED_H

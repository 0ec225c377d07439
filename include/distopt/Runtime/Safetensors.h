#ifndef DISTOPT_RUNTIME_SAFETENSORS_H
#define DISTOPT_RUNTIME_SAFETENSORS_H

#include "distopt/Support/DType.h"
#include "distopt/Support/Shape.h"

#include <map>

namespace distopt {

/// A whole tensor in host memory, dense and row-major.
struct HostTensor {
  DType type = DType::F32;
  Shape shape;
  std::vector<std::byte> data;

  int64_t numElements() const { return product(shape); }
  double operator[](int64_t index) const {
    return loadElement(type, data.data(), index);
  }
};

using HostTensors = std::map<std::string, HostTensor>;

/// Errors name `place`.
HostTensors parseSafetensors(std::string_view file, const std::string &place);
std::string serializeSafetensors(const HostTensors &tensors);

} // namespace distopt

#endif // DISTOPT_RUNTIME_SAFETENSORS_H

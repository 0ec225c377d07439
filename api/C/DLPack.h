#ifndef DISTOPT_API_C_DLPACK_H
#define DISTOPT_API_C_DLPACK_H

#include "distopt/Runtime/Client/Buffer.h"

#include <dlpack/dlpack.h>

namespace distopt {

/// Another library's tensor, made dense and row-major in host memory. Elements
/// that are so already stay where they are, so the source must outlive it.
class ImportedTensor {
public:
  /// `client` fetches a tensor from one of its GPUs.
  ImportedTensor(const DLTensor &source, Client &client);
  ImportedTensor(const ImportedTensor &) = delete;
  ImportedTensor &operator=(const ImportedTensor &) = delete;

  /// These two return the elements as values for `tensor`, and refuse a type or
  /// a shape that does not fit it.
  HostShards asGlobal(const TensorInfo &tensor) const;
  HostShards asRows(const TensorInfo &tensor, int64_t firstRow) const;

private:
  DType type;
  Shape shape;
  std::vector<std::byte> copy;
  std::span<const std::byte> data;
};

/// Returns where a rank's shard lies, as DLPack names it.
DLDevice dlpackDeviceOf(const Buffer &buffer, int64_t rank);

/// Returns host memory that is aligned as DLPack asks.
DeviceMemory allocateForExport(int64_t bytes);

/// Returns a dense tensor that shares the ownership of `memory`.
DLManagedTensor *exportTensor(DeviceMemory memory, DLDevice device, DType type,
                              Shape shape);

} // namespace distopt

#endif // DISTOPT_API_C_DLPACK_H

// Converts tensors from and to DLPack's structs.
//
// An import takes any strides. It first finds the lowest and the highest
// element, and fetches that span if it is on a GPU. It then copies runs: the
// transpose of a 2 x 3 matrix has the shape [3, 2] and the strides [1, 3], so
// each of its six elements is a run, while the matrix's first two columns are
// two runs of two.

#include "DLPack.h"

#include "distopt-c/client.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"
#include "lib/Runtime/Client/GlobalTensors.h"

#include <algorithm>
#include <cstring>
#include <dlfcn.h>

namespace distopt {
namespace {

/// DLPack's header names this code `kDLBool` only from version 0.8 on.
constexpr uint8_t kBoolCode = 6;

DLDataType dlpackTypeOf(DType type) {
  uint8_t code = unsignedOf(type) == type ? kDLUInt : kDLInt;
  if (type == DType::Bool)
    code = kBoolCode;
  else if (isFloat(type))
    code = type == DType::BF16 ? kDLBfloat : kDLFloat;
  return {code, static_cast<uint8_t>(8 * byteWidth(type)), 1};
}

DType typeOf(DLDataType given) {
  for (int number = 0; number <= static_cast<int>(DType::U64); ++number) {
    auto type = static_cast<DType>(number);
    if (DLDataType own = dlpackTypeOf(type);
        own.code == given.code && own.bits == given.bits && given.lanes == 1)
      return type;
  }
  throw Error("distopt has no element type for DLPack's code ", +given.code,
              " with ", +given.bits, " bits and ", given.lanes, " lanes");
}

Shape shapeOf(const DLTensor &source) {
  if (source.ndim < 0 || (source.ndim > 0 && !source.shape))
    throw Error("the DLPack tensor has no shape");
  Shape shape(source.shape, source.shape + source.ndim);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      !isWithinLimits(shape))
    throw Error("the DLPack tensor has the invalid shape ", toString(shape));
  return shape;
}

/// Copies `bytes` from a GPU, on the thread of the rank that has it.
std::vector<std::byte> fetchFromGpu(Client &client, DLDevice device,
                                    const std::byte *from, int64_t bytes) {
  Interval own = client.ownRanks();
  for (int64_t rank = own.offset; rank < own.end(); ++rank) {
    if (device.device_type != kDLCUDA ||
        client.deviceOf(rank).gpu() != device.device_id)
      continue;
    std::vector<std::byte> fetched(bytes);
    client.runAlone("importing a tensor", rank, [&] {
      client.deviceOf(rank).download(fetched.data(), from, bytes);
    });
    return fetched;
  }
  throw Error("the DLPack tensor is on device ", device.device_id, " of type ",
              static_cast<int>(device.device_type),
              ", which no rank of this process has; copy it to the host first");
}

struct ExportedTensor {
  DLManagedTensor managed;
  DeviceMemory memory;
  Shape shape, strides;
};

} // namespace

ImportedTensor::ImportedTensor(const DLTensor &source, Client &client)
    : type(typeOf(source.dtype)), shape(shapeOf(source)) {
  int64_t width = byteWidth(type), count = product(shape);
  if (count == 0)
    return;
  if (!source.data)
    throw Error("the DLPack tensor has no data");
  const std::byte *first =
      static_cast<const std::byte *>(source.data) + source.byte_offset;
  Shape strides = source.strides
                      ? Shape(source.strides, source.strides + source.ndim)
                      : rowMajorStrides(shape);
  // The innermost dims form a run for as long as they are dense.
  Shape outer = shape;
  int64_t run = 1;
  for (; !outer.empty() &&
         (outer.back() == 1 || strides[outer.size() - 1] == run);
       outer.pop_back())
    run *= outer.back();

  std::vector<std::byte> fetched;
  if (source.device.device_type != kDLCPU &&
      source.device.device_type != kDLCUDAHost) {
    int64_t lowest = 0, highest = 0;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      (strides[dim] < 0 ? lowest : highest) += (shape[dim] - 1) * strides[dim];
    fetched = fetchFromGpu(client, source.device, first + lowest * width,
                           (highest - lowest + 1) * width);
    first = fetched.data() - lowest * width;
  }
  if (outer.empty()) {
    copy = std::move(fetched);
    data = {first, static_cast<size_t>(count * width)};
    return;
  }
  copy.resize(count * width);
  std::byte *next = copy.data();
  forEachIndex(outer, [&](const Shape &index) {
    int64_t offset = 0;
    for (size_t dim = 0; dim < index.size(); ++dim)
      offset += index[dim] * strides[dim];
    std::memcpy(next, first + offset * width, run * width);
    next += run * width;
  });
  data = copy;
}

HostShards ImportedTensor::asGlobal(const TensorInfo &tensor) const {
  requireCompatible(tensor, type, shape);
  HostShards values = HostShards::global(type, shape, data);
  requireRepresentable(tensor, values);
  return values;
}

HostShards ImportedTensor::asRows(const TensorInfo &tensor,
                                  int64_t firstRow) const {
  Shape global = tensor.layout.shape();
  if (shape.empty() || shape.size() != global.size() || type != tensor.type ||
      !std::equal(shape.begin() + 1, shape.end(), global.begin() + 1))
    throw Error("values of ", toString(type), toString(shape),
                " are not rows of ", inQuotes(tensor.name), ", which is ",
                toString(tensor.type), toString(global));
  Interval rows{firstRow, shape[0]};
  requireRows(tensor, rows, data.size());
  HostShards values{type};
  values.addRows(global, rows, data);
  return values;
}

DLDevice dlpackDeviceOf(const Buffer &buffer, int64_t rank) {
  std::optional<int> gpu = buffer.client().deviceOf(rank).gpu();
  if (!gpu)
    return {kDLCPU, 0};
  return buffer.tensor().offloaded ? DLDevice{kDLCUDAHost, 0}
                                   : DLDevice{kDLCUDA, *gpu};
}

DeviceMemory allocateForExport(int64_t bytes) {
  void *memory = nullptr;
  if (posix_memalign(&memory, kBufferAlignment, std::max<int64_t>(bytes, 1)) !=
      0)
    throw Error("out of memory: cannot allocate ", bytes, " bytes");
  return {static_cast<std::byte *>(memory), std::free};
}

DLManagedTensor *exportTensor(DeviceMemory memory, DLDevice device, DType type,
                              Shape shape) {
  auto *exported = new ExportedTensor{
      {.dl_tensor = {.data = memory.get(),
                     .device = device,
                     .ndim = static_cast<int>(shape.size()),
                     .dtype = dlpackTypeOf(type)},
       .deleter =
           [](DLManagedTensor *self) {
             delete static_cast<ExportedTensor *>(self->manager_ctx);
           }},
      std::move(memory),
      std::move(shape)};
  exported->strides = rowMajorStrides(exported->shape);
  exported->managed.dl_tensor.shape = exported->shape.data();
  exported->managed.dl_tensor.strides = exported->strides.data();
  exported->managed.manager_ctx = exported;
  return &exported->managed;
}

} // namespace distopt

/// Python may destroy a capsule while an exception is pending, which a callback
/// written in Python would lose. The library does not link Python, so it looks
/// the interpreter's two functions up.
void distoptReleaseCapsule(void *capsule) {
  static const auto isValid = reinterpret_cast<int (*)(void *, const char *)>(
      dlsym(RTLD_DEFAULT, "PyCapsule_IsValid"));
  static const auto pointerOf =
      reinterpret_cast<void *(*)(void *, const char *)>(
          dlsym(RTLD_DEFAULT, "PyCapsule_GetPointer"));
  // A consumer renames the capsule when it takes the tensor.
  if (!isValid || !pointerOf || !isValid(capsule, "dltensor"))
    return;
  auto *tensor = static_cast<DLManagedTensor *>(pointerOf(capsule, "dltensor"));
  tensor->deleter(tensor);
}

// The CUDA runtime's devices, memory, streams and events.

#include "Machine.h"

#include <cstring>
#include <cuda_runtime_api.h>
#include <limits>

using namespace distopt::doubles;

struct CUevent_st {
  int gpu = 0;
  /// A wait for an event that was never recorded waits for nothing.
  Milestone latestRecord = std::make_shared<bool>(true);
};

namespace {

constexpr int kMaxPitch = std::numeric_limits<int32_t>::max();

void copyWithinGpu(Machine &machine, void *to, size_t toPitch, const void *from,
                   size_t fromPitch, size_t width, size_t rows,
                   cudaStream_t stream) {
  if (width == 0 || rows == 0)
    return;
  Gpu &gpu = machine.current();
  gpu.requireMemory(to, ((rows - 1) * toPitch) + width, "the copy's target");
  gpu.requireMemory(from, ((rows - 1) * fromPitch) + width,
                    "the copy's source");
  auto copyRows = [=] {
    for (size_t row = 0; row < rows; ++row) {
      auto *target = static_cast<std::byte *>(to) + (row * toPitch);
      const auto *source =
          static_cast<const std::byte *>(from) + (row * fromPitch);
      require(target + width <= source || source + width <= target,
              "a copy's source and target overlap");
      std::memcpy(target, source, width);
    }
  };
  machine.enqueue(stream, {copyRows});
}

/// Pageable memory is staged at once, and reaches the GPU in the stream's turn.
void upload(Machine &machine, void *to, const void *from, size_t bytes,
            cudaStream_t stream) {
  machine.current().requireMemory(to, bytes, "the copy's target");
  std::string staged(static_cast<const char *>(from), bytes);
  machine.enqueue(stream, {[to, staged = std::move(staged)] {
                    std::memcpy(to, staged.data(), staged.size());
                  }});
}

/// A copy to pageable memory is done when the call returns.
void download(Machine &machine, void *to, const void *from, size_t bytes,
              cudaStream_t stream) {
  machine.current().requireMemory(from, bytes, "the copy's source");
  machine.enqueue(stream, {[=] { std::memcpy(to, from, bytes); }});
  Gpu::Stream &queued = machine.current().stream(stream);
  machine.block([&] { return queued.queue.empty(); });
  machine.requireNoFault();
}

} // namespace

const char *cudaGetErrorString(cudaError_t /*error*/) {
  return Machine::lastFailure.c_str();
}

cudaError_t cudaGetDeviceCount(int *count) {
  return Machine::call(cudaErrorInitializationError, [&](Machine &) {
    // A negative number of GPUs stands for a machine with no driver.
    if (Machine::numGpus() < 0)
      return cudaErrorInsufficientDriver;
    *count = Machine::numGpus();
    return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return Machine::call(cudaErrorInvalidDevice,
                       [&](Machine &machine) { machine.makeCurrent(device); });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr,
                                   int device) {
  return Machine::call(cudaErrorInvalidValue, [&](Machine &machine) {
    machine.gpu(device);
    int arch = setting("DISTOPT_DOUBLE_ARCH", 90);
    if (attr == cudaDevAttrComputeCapabilityMajor)
      *value = arch / 10;
    else if (attr == cudaDevAttrComputeCapabilityMinor)
      *value = arch % 10;
    else if (attr == cudaDevAttrMaxPitch)
      *value = kMaxPitch;
    else
      throw distopt::Error("the double lacks the device attribute ", attr);
  });
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  return Machine::call(cudaErrorMemoryAllocation, [&](Machine &machine) {
    *devPtr = size == 0 ? nullptr : machine.current().allocate(size);
  });
}

cudaError_t cudaFree(void *devPtr) {
  return Machine::call(cudaErrorInvalidValue, [&](Machine &machine) {
    Gpu &gpu = machine.current();
    machine.block([&] { return gpu.isIdle(); });
    if (devPtr)
      gpu.free(devPtr);
  });
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  return Machine::call(cudaErrorInvalidValue, [&](Machine &machine) {
    if (kind == cudaMemcpyHostToDevice)
      upload(machine, dst, src, count, stream);
    else if (kind == cudaMemcpyDeviceToHost)
      download(machine, dst, src, count, stream);
    else if (kind == cudaMemcpyDeviceToDevice)
      copyWithinGpu(machine, dst, count, src, count, count, 1, stream);
    else
      throw distopt::Error("the double lacks the copy direction ", kind);
  });
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src,
                              size_t spitch, size_t width, size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return Machine::call(cudaErrorInvalidValue, [&](Machine &machine) {
    require(kind == cudaMemcpyDeviceToDevice,
            "the double copies rows only within a GPU");
    for (size_t pitch : {dpitch, spitch})
      require(pitch >= width && pitch <= kMaxPitch, "a pitch of ", pitch,
              " is not valid for rows of ", width, " bytes");
    copyWithinGpu(machine, dst, dpitch, src, spitch, width, height, stream);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  return Machine::call(cudaErrorInvalidValue, [&](Machine &machine) {
    require(flags == cudaStreamNonBlocking,
            "the double has only non-blocking streams");
    *pStream =
        reinterpret_cast<cudaStream_t>(&machine.current().createStream());
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Machine::call(cudaErrorInvalidResourceHandle, [&](Machine &machine) {
    Gpu::Stream &queued = machine.current().stream(stream);
    machine.block([&] { return queued.queue.empty(); });
    machine.current().destroyStream(queued);
    machine.forgetFaultIfUnused();
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return Machine::call(cudaErrorLaunchFailure, [&](Machine &machine) {
    Gpu::Stream &queued = machine.current().stream(stream);
    return machine.poll([&] { return queued.queue.empty(); })
               ? cudaSuccess
               : cudaErrorNotReady;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/) {
  return Machine::call(cudaErrorInvalidValue, [&](Machine &machine) {
    *event = new CUevent_st{machine.current().index};
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Machine::call(cudaErrorInvalidValue, [&](Machine &) { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Machine::call(cudaErrorInvalidResourceHandle, [&](Machine &machine) {
    require(event->gpu == machine.current().index,
            "the event belongs to another GPU");
    Milestone record = std::make_shared<bool>(false);
    machine.enqueue(stream, {.run = [record] { *record = true; },
                             .turn = Work::Turn::First});
    event->latestRecord = record;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned /*flags*/) {
  return Machine::call(cudaErrorInvalidResourceHandle, [&](Machine &machine) {
    Milestone record = event->latestRecord;
    machine.enqueue(stream, {.isReady = [record] { return *record; },
                             .turn = Work::Turn::First});
  });
}

#include "Gpu.h"

#include <algorithm>

namespace distopt::doubles {

constexpr size_t kAllocationAlignment = 256;

std::byte *Gpu::allocate(size_t bytes) {
  void *storage = nullptr;
  require(posix_memalign(&storage, kAllocationAlignment, bytes) == 0,
          "out of memory");
  allocations.emplace(reinterpret_cast<uintptr_t>(storage),
                      Allocation{{storage, std::free}, bytes});
  auto *data = static_cast<std::byte *>(storage);
  std::fill_n(data, bytes, kPoison);
  return data;
}

void Gpu::free(const void *data) {
  require(allocations.erase(reinterpret_cast<uintptr_t>(data)) == 1,
          "the pointer is not an allocation of GPU ", index);
}

void Gpu::requireMemory(const void *data, size_t bytes,
                        std::string_view what) const {
  auto address = reinterpret_cast<uintptr_t>(data);
  auto next = allocations.upper_bound(address);
  bool isInside = false;
  if (next != allocations.begin()) {
    const auto &[start, allocation] = *std::prev(next);
    isInside = bytes <= allocation.bytes &&
               address - start <= allocation.bytes - bytes;
  }
  require(isInside, what, " is not inside an allocation of GPU ", index);
}

void Gpu::destroyStream(const Stream &stream) {
  streams.remove_if([&](const Stream &each) { return &each == &stream; });
}

Gpu::Stream &Gpu::stream(const void *handle) {
  auto found = std::ranges::find_if(
      streams, [&](const Stream &each) { return &each == handle; });
  require(found != streams.end(), "the stream was not created on GPU ", index);
  return *found;
}

void Gpu::enqueue(Stream &stream, Work work) {
  stream.queue.emplace_back(issued++, std::move(work));
}

bool Gpu::runNext() {
  auto urgency = [](const Stream &stream) {
    const auto &[place, work] = stream.queue.front();
    return std::pair(work.turn, place);
  };
  Stream *chosen = nullptr;
  for (Stream &stream : streams)
    if (!stream.queue.empty() && stream.queue.front().second.isReady() &&
        (!chosen || urgency(stream) > urgency(*chosen)))
      chosen = &stream;
  if (!chosen)
    return false;
  Work work = std::move(chosen->queue.front().second);
  chosen->queue.pop_front();
  work.run();
  return true;
}

bool Gpu::isIdle() const {
  return std::ranges::all_of(
      streams, [](const Stream &stream) { return stream.queue.empty(); });
}

void Gpu::discardWork() {
  for (Stream &stream : streams)
    stream.queue.clear();
  *lastNcclCall = true;
}

void Gpu::load(const std::string &name) {
  require(*lastNcclCall || loaded.contains(name), name,
          " is first used while a NCCL call is in flight, where loading it "
          "can deadlock");
  loaded.insert(name);
}

} // namespace distopt::doubles

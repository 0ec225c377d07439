#include "Sanitizer.h"

#include <algorithm>
#include <bit>
#include <dlfcn.h>
#include <span>

namespace distopt::mocks {
namespace {

/// The mocks do not link the sanitizer, so they look its functions up.
struct Runtime {
  using Mark = void(const void *start, size_t bytes);
  using Locate = const char *(void *address, char *name, size_t nameBytes,
                              void **start, size_t *bytes);

  template <typename Function>
  static Function *find(const char *name) {
    return reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, name));
  }

  static const Runtime &get() {
    static const Runtime kRuntime;
    return kRuntime;
  }

  Mark *poison = find<Mark>("__asan_poison_memory_region");
  Mark *unpoison = find<Mark>("__asan_unpoison_memory_region");
  Locate *locate = find<Locate>("__asan_locate_address");
};

} // namespace

bool hasSanitizer() { return Runtime::get().poison != nullptr; }

Confinement::Confinement(const HostKernel &kernel, const long long *arguments) {
  if (!hasSanitizer())
    return;
  const Runtime &runtime = Runtime::get();
  std::vector<std::span<char>> allowed;
  for (size_t index = 0; index < kernel.reaches.size(); ++index) {
    auto [begin, end] = kernel.reaches[index];
    if (begin == end)
      continue;
    char *view = std::bit_cast<char *>(arguments[index]);
    void *start = nullptr;
    size_t bytes = 0;
    runtime.locate(view, nullptr, 0, &start, &bytes);
    if (bytes == 0)
      continue;
    allocations[start] = bytes;
    // A wrong reach must not lift the poison around the allocation.
    auto *first = static_cast<char *>(start);
    allowed.emplace_back(std::max(view + begin, first),
                         std::min(view + end, first + bytes));
  }
  for (auto [start, bytes] : allocations)
    runtime.poison(start, bytes);
  for (std::span<char> bytes : allowed)
    runtime.unpoison(bytes.data(), bytes.size());
}

Confinement::~Confinement() {
  for (auto [start, bytes] : allocations)
    Runtime::get().unpoison(start, bytes);
}

} // namespace distopt::mocks

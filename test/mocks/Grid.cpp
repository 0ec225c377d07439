#include "Grid.h"

#include "Gpu.h"
#include "distopt/Support/DType.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <utility>

namespace distopt::mocks {
namespace {

using Fiber = boost::context::fiber;
using Bits = unsigned long long;

constexpr unsigned kWarpSize = 32;
constexpr size_t kStackBytes = size_t{256} << 10;

struct Thread {
  enum class State : uint8_t { Running, AtBarrier, AtShuffle, Ended };

  State state = State::Ended;
  /// Holds the thread while it is blocked.
  Fiber fiber;
  /// The thread's part in a shuffle.
  unsigned mask = 0, sourceLane = 0;
  Bits offered = 0, received = 0;
};
using enum Thread::State;

/// A fiber runs one new thread after another, and stays with the first that
/// blocks. So a kernel that never blocks needs one fiber, and few switches.
class BlockRunner {
public:
  static BlockRunner &get() {
    // It is never destroyed, because that would unwind the idle fibers.
    static auto *runner = new BlockRunner;
    return *runner;
  }

  void run(const HostKernel &launched, unsigned blocks, unsigned blockSize,
           const long long *values) {
    kernel = &launched;
    arguments = values;
    services = &launched.module->services;
    *services = {.threadIdx = {},
                 .blockIdx = {},
                 .blockDim = {blockSize, 1, 1},
                 .gridDim = {blocks, 1, 1},
                 .barrier = [] { get().block(AtBarrier); },
                 .shuffle = shuffle,
                 .fault = [](const char *reason) { get().fault = reason; },
                 .widenHalf = widenF16,
                 .widenBFloat = widenBF16,
                 .narrowToHalf = narrowToF16,
                 .narrowToBFloat = narrowToBF16};
    threads.resize(blockSize);
    fault = nullptr;
    hasBlocked = true;
    for (unsigned index = 0; index < blocks; ++index) {
      // Threads that never block can share nothing, so they need no new poison.
      if (std::exchange(hasBlocked, false))
        std::fill(kernel->module->sharedBegin, kernel->module->sharedEnd,
                  static_cast<char>(kPoison));
      services->blockIdx.x = index;
      runBlock(/*reversed=*/index % 2 == 1);
      require(!fault, "the kernel ", kernel->name, " ", fault);
    }
  }

private:
  Thread &current() { return threads[services->threadIdx.x]; }

  void yield() { scheduler = std::move(scheduler).resume(); }

  void block(Thread::State state) {
    current().state = state;
    hasBlocked = true;
    yield();
  }

  static Bits shuffle(unsigned mask, Bits bits, unsigned lane) {
    Thread &thread = get().current();
    thread.mask = mask;
    thread.offered = bits;
    thread.sourceLane = lane;
    get().block(AtShuffle);
    return thread.received;
  }

  /// The body of every fiber.
  [[noreturn]] void serve() {
    for (;; yield())
      while (nextNew < endOfNew) {
        services->threadIdx.x = nextNew++;
        kernel->entry(arguments);
        current().state = Ended;
      }
  }

  Fiber takeFiber() {
    if (idle.empty())
      return {std::allocator_arg,
              boost::context::protected_fixedsize_stack(kStackBytes),
              [this](Fiber &&caller) -> Fiber {
                scheduler = std::move(caller);
                serve();
              }};
    Fiber fiber = std::move(idle.back());
    idle.pop_back();
    return fiber;
  }

  /// Runs a fiber until its thread blocks or it has no thread left.
  void enter(Fiber fiber) {
    fiber = std::move(fiber).resume();
    if (current().state == Ended)
      idle.push_back(std::move(fiber));
    else
      current().fiber = std::move(fiber);
  }

  /// Lets the threads of [begin, end) that are in `state` go on.
  void release(unsigned begin, unsigned end, Thread::State state) {
    for (unsigned index = begin; index < end; ++index)
      if (threads[index].state == state) {
        services->threadIdx.x = index;
        current().state = Running;
        enter(std::move(current().fiber));
      }
  }

  /// Gives each shuffling lane its value, and returns whether there is any.
  bool exchange(std::span<Thread> warp) {
    unsigned shuffling = 0, atBarrier = 0;
    for (unsigned lane = 0; lane < warp.size(); ++lane) {
      shuffling |= (warp[lane].state == AtShuffle ? 1U : 0U) << lane;
      atBarrier |= (warp[lane].state == AtBarrier ? 1U : 0U) << lane;
    }
    for (unsigned lane = 0; lane < warp.size(); ++lane) {
      Thread &thread = warp[lane];
      if (thread.state != AtShuffle)
        continue;
      if ((thread.mask >> lane & 1) == 0 || (thread.mask & atBarrier) != 0)
        fault = "has a shuffle whose mask is not the lanes that take part";
      // What a lane that takes no part gives is undefined.
      bool isOffered =
          ((shuffling & thread.mask) >> thread.sourceLane & 1) != 0;
      thread.received = isOffered ? warp[thread.sourceLane].offered : ~Bits{0};
    }
    return shuffling != 0;
  }

  void runWarp(unsigned begin, bool isNew) {
    unsigned end = std::min<unsigned>(begin + kWarpSize, threads.size());
    if (isNew) {
      nextNew = begin;
      endOfNew = end;
      while (nextNew < endOfNew)
        enter(takeFiber());
    } else {
      release(begin, end, AtBarrier);
    }
    while (hasBlocked &&
           exchange(std::span(threads).subspan(begin, end - begin)))
      release(begin, end, AtShuffle);
  }

  void runBlock(bool reversed) {
    unsigned warps = (threads.size() + kWarpSize - 1) / kWarpSize;
    auto isWaiting = [](const Thread &thread) { return thread.state != Ended; };
    for (bool isNew = true; isNew || std::ranges::any_of(threads, isWaiting);
         isNew = false)
      for (unsigned warp = 0; warp < warps; ++warp)
        runWarp((reversed ? warps - 1 - warp : warp) * kWarpSize, isNew);
  }

  const HostKernel *kernel = nullptr;
  const long long *arguments = nullptr;
  KernelServices *services = nullptr;
  const char *fault = nullptr;

  std::vector<Thread> threads;
  /// The threads of the running warp that have not started.
  unsigned nextNew = 0, endOfNew = 0;
  /// Whether any thread of the running block has blocked.
  bool hasBlocked = false;
  std::vector<Fiber> idle;
  /// Where the running fiber returns to.
  Fiber scheduler;
};

} // namespace

void runGrid(const HostKernel &kernel, unsigned blocks, unsigned threads,
             const long long *arguments) {
  BlockRunner::get().run(kernel, blocks, threads, arguments);
}

} // namespace distopt::mocks

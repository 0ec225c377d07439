// Ranks of one process that stall, are interrupted, or would not fit.

#include "distopt/Support/HostMemory.h"
#include "test/unit/Fails.h"
#include "test/unit/SpiedSession.h"

#include <csignal>
#include <thread>

using namespace std::chrono_literals;

namespace distopt {
namespace failure_test {

constexpr Axis kX{0, 1, 3};

/// Stalls where its scalar is 1.
void dawdle(std::byte *const *, const int64_t *scalars, int64_t, int64_t) {
  if (scalars[0] == 1)
    std::this_thread::sleep_for(1500ms);
}

void interrupt(std::byte *const *, const int64_t *scalars, int64_t, int64_t) {
  if (scalars[0] == 0)
    std::raise(SIGINT);
  std::this_thread::sleep_for(10ms);
}

/// Each of three ranks runs `kernel` with its number and then all-reduces, and
/// does so `times` times.
Bundle bundleRunning(CpuKernel *kernel, int64_t times = 1) {
  instr::Collective sum{.count = 1, .to = {.offset = 256}};
  Bundle bundle = bundleHolding(
      {{{"x", 3}}}, {},
      {{instr::BlockOffset{0, {3, {kX}}}},
       {instr::For{1, times, {{instr::Launch{0, {}, {0}}}, {sum}}}}});
  Manifest &manifest = bundle.manifest;
  manifest.groups = {{kX}};
  manifest.kernels = {{"own_work"}};
  manifest.programs[0].arenaBytes = 512;
  manifest.programs[0].functions[0].registers = 2;
  bundle.cpuKernels = {kernel};
  return bundle;
}

TEST(Failures, AStallNamesTheRankAndTheOps) {
  Session session(bundleRunning(dawdle), "cpu", {.timeout = 0.3s});
  EXPECT_THAT(
      [&] { session.step(); },
      failsWith("no progress for 0.3 s, since the others wait for rank 1\n"
                "note: rank 1: in own_work, while running step 1\n"
                "note: ranks 0, 2: in all_reduce over x of F32[1], while "
                "running step 1"));
}

TEST(Failures, ALongStepThatGetsOnIsNoStall) {
  auto brief = [](std::byte *const *, const int64_t *, int64_t, int64_t) {
    std::this_thread::sleep_for(10ms);
  };
  Session session(bundleRunning(brief, 120), "cpu", {.timeout = 1s});
  session.step();
  EXPECT_EQ(session.stepsDone, 1);
}

class Signals : public testing::Test {
protected:
  void TearDown() override { std::signal(SIGINT, SIG_DFL); }

  static inline std::atomic<int> handled = 0;
  static void handle(int) { ++handled; }
};

TEST_F(Signals, StopAStepThatWouldNotEnd) {
  std::signal(SIGINT, SIG_DFL);
  Session session(bundleRunning(interrupt, INT64_MAX), "cpu",
                  {.watchesSignals = true});
  EXPECT_THAT([&] { session.step(); }, failsWith("stopped by SIGINT"));
}

TEST_F(Signals, LetAStepEndIfTheHostHandlesTheFirst) {
  std::signal(SIGINT, handle);
  Session once(bundleRunning(interrupt), "cpu", {.watchesSignals = true});
  once.step();
  once.step();
  EXPECT_EQ(handled, 2);
  EXPECT_EQ(std::signal(SIGINT, handle), handle);

  Session often(bundleRunning(interrupt, INT64_MAX), "cpu",
                {.watchesSignals = true});
  EXPECT_THAT([&] { often.step(); }, failsWith("stopped by SIGINT"));
}

TEST(Failures, APlanThatDoesNotFitIsRefused) {
  Bundle bundle = bundleRunning(dawdle);
  bundle.manifest.programs[0].arenaBytes = int64_t{100} << 40;
  EXPECT_THAT([&] { Session(bundle, "cpu"); },
              failsWith("free, and ranks 0 to 2 would take 300.0 TiB"));
}

TEST(HostMemory, IsTheLeastThatAnyLimitLeaves) {
  TemporaryFolder root;
  auto put = [&](const Path &name, std::string_view text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    writeFile(root.path() / name, text);
  };
  EXPECT_EQ(availableHostBytes(root.path()), INT64_MAX);
  put("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:  8 kB\nSwapFree: 2 kB\n");
  EXPECT_EQ(availableHostBytes(root.path()), 10240);

  put("proc/self/cgroup", "4:memory:/old\n0::/job/step\n");
  put("sys/fs/cgroup/job/step/memory.max", "max\n");
  put("sys/fs/cgroup/job/memory.max", "9000\n");
  put("sys/fs/cgroup/job/memory.current", "5000\n");
  put("sys/fs/cgroup/job/memory.stat", "inactive_file 300\nactive_file 200\n");
  EXPECT_EQ(availableHostBytes(root.path()), 4500);
  put("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4000\n");
  put("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(availableHostBytes(root.path()), 3000);
}

} // namespace failure_test
} // namespace distopt

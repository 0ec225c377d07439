// Runs every op that has a sharding rule under every sharding of small meshes,
// against one device. A new op is covered once its syntax is tested.

#include "Trial.h"
#include "distopt/Api/Pipelines.h"
#include "lib/Runtime/Device/CustomRoutine.h"

#include "llvm/Support/Parallel.h"

#include <cstring>
#include <dlfcn.h>
#include <gmock/gmock.h>

namespace distopt::test {
namespace {

mlir::DialectRegistry allDialects() {
  mlir::DialectRegistry dialects;
  registerDialects(dialects);
  return dialects;
}

/// Copies between the host and a rank's memory, which may be a mock GPU's.
void copyFor(const CustomCall &call, void *to, const void *from, size_t bytes) {
  if (!call.gpu) {
    std::memcpy(to, from, bytes);
    return;
  }
  using Copy = int (*)(void *, const void *, size_t, int, void *);
  using Wait = int (*)(void *);
  constexpr int kToDevice = 1, kToHost = 2;
  auto copy = reinterpret_cast<Copy>(dlsym(RTLD_DEFAULT, "cudaMemcpyAsync"));
  auto wait =
      reinterpret_cast<Wait>(dlsym(RTLD_DEFAULT, "cudaStreamSynchronize"));
  EXPECT_EQ(copy(to, from, bytes, from == call.buffers[0] ? kToHost : kToDevice,
                 call.stream),
            0);
  EXPECT_EQ(wait(call.stream), 0);
}

/// The routine of the instance of `nn.custom_call`. It reverses each row, and
/// also sums the rows.
void reverseAndSum(const CustomCall &call) {
  const Shape &shape = call.routine.views[0].sizes;
  std::vector<float> rows(product(shape)), sums(shape[1]);
  copyFor(call, rows.data(), call.buffers[0], 4 * rows.size());
  for (auto row = rows.begin(); row != rows.end(); row += shape[1]) {
    std::transform(sums.begin(), sums.end(), row, sums.begin(), std::plus());
    std::reverse(row, row + shape[1]);
  }
  copyFor(call, call.buffers[1], rows.data(), 4 * rows.size());
  copyFor(call, call.buffers[2], sums.data(), 4 * sums.size());
}

void expectToPass(const std::vector<Trial> &trials) {
  CustomRoutine::add("reverse_and_sum", reverseAndSum);
  ASSERT_THAT(trials, testing::Not(testing::IsEmpty()));
  std::atomic<int64_t> numCases = 0;
  llvm::parallelForEach(trials, [&](const Trial &trial) {
    Trial::Outcome outcome = trial.run(allDialects());
    numCases += outcome.numCases;
    EXPECT_TRUE(outcome.failures.empty())
        << trial.instance.program << "\nfails in " << outcome.failures.size()
        << " of " << outcome.numCases << " cases. In the first, "
        << outcome.failures.front();
  });
  std::cout << numCases << " shardings of " << trials.size() << " ops\n";
}

/// Returns all instances, or only those of the op `DISTOPT_RULE_OP`. That op's
/// instances all run, even if another op has the same rule.
std::vector<Instance> chosenInstances() {
  std::vector<Instance> instances = findInstances(allDialects());
  if (const char *name = std::getenv("DISTOPT_RULE_OP")) {
    std::erase_if(instances,
                  [&](const Instance &each) { return each.opName != name; });
    for (Instance &instance : instances)
      instance.repeatsARule = false;
  }
  return instances;
}

TEST(Rules, EveryOpHasAnInstance) {
  std::vector<std::string> covered;
  for (const Instance &instance : findInstances(allDialects()))
    covered.push_back(instance.opName);
  for (const std::string &name : findOpsWithRules(allDialects()))
    EXPECT_TRUE(llvm::is_contained(covered, name))
        << name
        << " has a rule but no instance; add it to test/lit/Dialects/nn.mlir";
}

TEST(Rules, HoldUnderEveryShardingOfOneAxis) {
  std::vector<Trial> trials;
  for (const Instance &instance : chosenInstances())
    trials.push_back({instance, {{{"x", 3}}}});
  expectToPass(trials);
}

/// Two axes give an op of two operands some ten thousand cases. Unless
/// `DISTOPT_RULE_CASES` allows more, each distinct rule gets a sample of them.
TEST(Rules, HoldOnTwoAxes) {
  constexpr int64_t kUsualLimit = 400;
  const char *limit = std::getenv("DISTOPT_RULE_CASES");
  std::vector<Trial> trials;
  for (const Instance &instance : chosenInstances()) {
    if (limit)
      trials.push_back({instance, {{{"x", 2}, {"y", 3}}}, std::stoll(limit)});
    if (limit || !instance.repeatsARule)
      trials.push_back({instance,
                        {{{"x", 2}, {"y", 2}}},
                        limit ? std::stoll(limit) : kUsualLimit});
  }
  expectToPass(trials);
}

/// Kernels cost far more to compile here, so each instance gets the fewest
/// cases that show each layout of each tensor. `DISTOPT_RULE_CASES` allows
/// more, and `DISTOPT_RULE_STRIDE` takes only every so many instances.
TEST(CudaRules, HoldOverTheMocks) {
  if (!dlsym(RTLD_DEFAULT, "cudaLaunchKernel"))
    GTEST_SKIP() << "the CUDA mocks are not preloaded";
  const char *limit = std::getenv("DISTOPT_RULE_CASES");
  const char *stride = std::getenv("DISTOPT_RULE_STRIDE");
  std::vector<Instance> instances = chosenInstances();
  std::vector<Trial> trials;
  for (size_t number = 0; number < instances.size();
       number += stride ? std::max(1, std::stoi(stride)) : 1) {
    int64_t cases = limit ? std::stoll(limit) : 1;
    trials.push_back({instances[number], {{{"x", 3}}}, cases, "cuda"});
    if (limit)
      trials.push_back(
          {instances[number], {{{"x", 2}, {"y", 2}}}, cases, "cuda"});
  }
  expectToPass(trials);
}

} // namespace
} // namespace distopt::test

#ifndef DISTOPT_TEST_MOCKS_TESTS_JOB_H
#define DISTOPT_TEST_MOCKS_TESTS_JOB_H

#include "distopt/Program/Bundle.h"
#include "distopt/Runtime/Backend.h"
#include "distopt/Support/Error.h"

#include <functional>
#include <gmock/gmock.h>

namespace distopt {

using Values = std::vector<double>;

/// What a test has of one rank.
struct Rank {
  int64_t index;
  Device &device;
  Communicator &communicator;

  /// A new buffer that holds `values`.
  std::byte *upload(const Values &values, DType type = DType::F32) const;
  /// A new buffer of `count` elements that nothing has written.
  std::byte *fresh(int64_t count, DType type = DType::F32) const;
  /// Waits for all streams, and reads `count` elements.
  Values download(const std::byte *data, int64_t count,
                  DType type = DType::F32) const;
};

/// A bundle for `ranks` GPUs, with `source` compiled by NVRTC.
Bundle cudaBundle(int64_t ranks, const std::string &source = "",
                  std::vector<KernelInfo> kernels = {});

/// Runs `body` on each rank's own thread, over the CUDA back end. A failure
/// aborts every rank, and the first is thrown when all have ended.
void runJob(const Bundle &bundle, const std::function<void(Rank &)> &body);

/// The text of the error that ends a job, or nothing if there is none.
std::string failureOf(const Bundle &bundle,
                      const std::function<void(Rank &)> &body);

/// Sets an environment variable for as long as it lives.
class ScopedSetting {
public:
  ScopedSetting(const char *name, const char *value) : name(name) {
    setenv(name, value, /*overwrite=*/1);
  }
  ~ScopedSetting() { unsetenv(name); }

private:
  const char *name;
};

} // namespace distopt

#endif // DISTOPT_TEST_MOCKS_TESTS_JOB_H

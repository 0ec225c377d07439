#ifndef DISTOPT_TEST_COMPILER_RULES_DATA_H
#define DISTOPT_TEST_COMPILER_RULES_DATA_H

#include "distopt/TensorIO/Safetensors.h"

#include <random>

namespace distopt::test {

/// A zero that wrongly enters a maximum shows only among negative numbers, and
/// logarithms and indices mean something only for positive ones.
enum class Signs : uint8_t { Mixed, Negative, Positive };

/// Makes tensors of small multiples of a power of two, whose sums are exact.
class DataSource {
public:
  explicit DataSource(Signs signs)
      : signs(signs), random(static_cast<unsigned>(signs)) {}

  HostTensor tensor(DType type, const Shape &shape);
  /// Returns unequal partial values, along a new first dim, that reduce to
  /// `total`. Partial sums have mixed signs, or an op that is not linear might
  /// pass by luck.
  HostTensor partialValues(const HostTensor &total, int64_t count,
                           Reduction reduction);

private:
  int64_t between(int64_t least, int64_t most);
  double number(DType type, Signs wanted);

  Signs signs;
  std::mt19937 random;
};

/// Where and how the tensors first differ by more than rounding, if they do.
std::optional<std::string> findDifference(const HostTensor &actual,
                                          const HostTensor &expected);

} // namespace distopt::test

#endif // DISTOPT_TEST_COMPILER_RULES_DATA_H

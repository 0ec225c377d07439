#include "Data.h"

#include "distopt/Support/Error.h"

#include <cmath>
#include <cstring>

namespace distopt::test {

static HostTensor allocate(DType type, const Shape &shape) {
  return {type, shape,
          std::vector<std::byte>(product(shape) * byteWidth(type))};
}

int64_t DataSource::between(int64_t least, int64_t most) {
  return std::uniform_int_distribution(least, most)(random);
}

/// No float is zero: partial sums divided by zero may rightly give NaN where
/// their total gives infinity.
double DataSource::number(DType type, Signs wanted) {
  if (type == DType::Bool)
    return between(0, 1);
  bool isNegative = wanted == Signs::Negative ||
                    (wanted == Signs::Mixed && between(0, 2) == 0);
  if (isFloat(type))
    return between(1, 12) * (isNegative ? -0.25 : 0.25);
  return isNegative ? between(-8, -1)
                    : between(0, wanted == Signs::Positive ? 3 : 8);
}

HostTensor DataSource::tensor(DType type, const Shape &shape) {
  HostTensor made = allocate(type, shape);
  for (int64_t i = 0; i < made.numElements(); ++i)
    storeElement(type, made.data.data(), i, number(type, signs));
  return made;
}

HostTensor DataSource::partialValues(const HostTensor &total, int64_t count,
                                     Reduction reduction) {
  Shape shape = total.shape;
  shape.insert(shape.begin(), count);
  HostTensor made = allocate(total.type, shape);
  for (int64_t i = 0; i < total.numElements(); ++i) {
    auto put = [&](int64_t rank, double value) {
      storeElement(total.type, made.data.data(),
                   rank % count * total.numElements() + i, value);
    };
    // One partial value, on any rank, makes the total come out right.
    int64_t decisive = between(0, count - 1);
    double rest = total[i];
    for (int64_t other = 1; other < count; ++other) {
      double value = number(total.type, Signs::Mixed);
      if (reduction == Reduction::Sum)
        rest -= value;
      else if (reduction == Reduction::Max)
        value = std::min(value, total[i]);
      else
        value = std::max(value, total[i]);
      put(decisive + other, value);
    }
    put(decisive, rest);
  }
  return made;
}

std::optional<std::string> findDifference(const HostTensor &actual,
                                          const HostTensor &expected) {
  constexpr double kTolerance = 1e-5;
  int64_t width = byteWidth(expected.type);
  for (int64_t i = 0; i < expected.numElements(); ++i) {
    bool isSame = std::memcmp(&actual.data[i * width],
                              &expected.data[i * width], width) == 0;
    bool isClose = std::isfinite(expected[i])
                       ? std::abs(actual[i] - expected[i]) <=
                             kTolerance * (1 + std::abs(expected[i]))
                       : std::isnan(expected[i]) && std::isnan(actual[i]);
    if (!isSame && !(isFloat(expected.type) && isClose))
      return concat("element ", i, " is ", actual[i], ", not ", expected[i]);
  }
  return std::nullopt;
}

} // namespace distopt::test

#include "distopt/Runtime/Checker.h"

#include "distopt/Runtime/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <cmath>
#include <iomanip>

namespace distopt {
namespace {

/// As a share of a tensor's largest magnitude.
double toleranceOf(DType type) {
  switch (type) {
  case DType::F64:
  case DType::F32:
    return 1e-4;
  case DType::F16:
    return 1e-2;
  case DType::BF16:
    return 5e-2;
  default:
    return 0;
  }
}

/// A gradient this far below the step's largest may be all rounding noise, as
/// that of a key's bias is, whose true value is zero.
constexpr double kNoiseShare = 1e-3;

double magnitudeOf(const HostTensor &tensor) {
  double largest = 0;
  for (int64_t i = 0; i < tensor.numElements(); ++i)
    if (std::isfinite(tensor[i]))
      largest = std::max(largest, std::abs(tensor[i]));
  return largest;
}

double distance(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected)))
    return 0;
  return std::isnan(actual - expected) ? HUGE_VAL : std::abs(actual - expected);
}

Shape indexOf(int64_t position, const Shape &shape) {
  Shape index;
  for (int64_t stride : rowMajorStrides(shape)) {
    index.push_back(position / stride);
    position %= stride;
  }
  return index;
}

bool isGradient(const TensorInfo &tensor) {
  return tensor.role == Role::Result &&
         tensor.name.starts_with(kGradientPrefix);
}

} // namespace

void Checker::step() {
  for (const TensorInfo &tensor : reference.manifest().tensors)
    if (tensor.role != Role::Result && tensor.role != Role::Constant)
      reference.write(tensor, subject.read(subject.tensor(tensor.name)).data);
  subject.step();
  reference.step();

  gradientScale = 0;
  for (const TensorInfo &tensor : reference.manifest().tensors)
    if (isGradient(tensor))
      gradientScale =
          std::max(gradientScale, magnitudeOf(reference.read(tensor)));

  // Results come first: a wrong loss or gradient explains a wrong update.
  compared = 0;
  for (bool results : {true, false})
    for (const TensorInfo &tensor : subject.manifest().tensors)
      if (tensor.written && (tensor.role == Role::Result) == results)
        compare(tensor);
}

void Checker::compare(const TensorInfo &tensor) {
  if (auto ranks = subject.findUnequalReplicas(tensor))
    throw Error("ranks ", ranks->first, " and ", ranks->second,
                " hold different copies of ", inQuotes(tensor.name));
  HostTensor actual = subject.read(tensor);
  HostTensor expected = reference.read(reference.tensor(tensor.name));
  double noise = kNoiseShare * gradientScale;
  double scale =
      std::max(magnitudeOf(expected), isGradient(tensor) ? noise : 0);

  // Adam turns even noise into a full step, so what the optimizer writes is
  // compared only where the gradient is more than that.
  std::optional<HostTensor> gradient;
  std::string_view owner =
      tensor.role == Role::State ? parameterOfState(tensor.name) : tensor.name;
  if (const TensorInfo *found =
          reference.manifest().findTensor(gradientName(owner)))
    gradient = reference.read(*found);

  for (int64_t i = 0; i < actual.numElements(); ++i) {
    double error = distance(actual[i], expected[i]);
    if (error == 0 ||
        (gradient && (*gradient)[i] != 0 && std::abs((*gradient)[i]) < noise))
      continue;
    if (error > toleranceOf(tensor.type) * scale)
      throw Error(inQuotes(tensor.name), " differs from one device's at ",
                  toString(indexOf(i, actual.shape)), ": ",
                  std::setprecision(9), actual[i], " against ", expected[i]);
    largest = std::max(largest, error / scale);
  }
  ++compared;
}

} // namespace distopt

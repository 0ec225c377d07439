#include "distopt/Runtime/Session/Checker.h"

#include "distopt/Plan/Plan.h"
#include "distopt/Program/TensorNames.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <cmath>
#include <cstring>
#include <iomanip>

namespace distopt {
namespace {

struct Precision {
  /// The error that is allowed, as a share of a tensor's largest magnitude.
  double tolerance = 0;
  /// The distance between 1 and the next number.
  double epsilon = 0;
};

Precision precisionOf(DType type) {
  switch (type) {
  case DType::F64:
    return {1e-4, 0x1p-52};
  case DType::F32:
    return {1e-4, 0x1p-23};
  case DType::F16:
    return {1e-2, 0x1p-10};
  case DType::BF16:
    return {5e-2, 0x1p-7};
  default:
    return {};
  }
}

/// A plan's 16-bit floats round what they pass on to tensors of any type.
double toleranceOfPlan(const Manifest &manifest) {
  if (manifest.plan == "null")
    return 0;
  Plan::Training training =
      Plan::parse(manifest.plan, Bundle::kManifestFile).training;
  return std::max(precisionOf(training.precision).tolerance,
                  precisionOf(training.reductionType).tolerance);
}

double toleranceOf(DType type, double planTolerance) {
  return isFloat(type) ? std::max(precisionOf(type).tolerance, planTolerance)
                       : 0;
}

/// A small update would hide within its weight's tolerance, so it must also be
/// right to this many tolerances of the tensor's largest change.
constexpr double kChangeSlack = 100;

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

/// Compares the bytes of integers too, since a double cannot tell all large
/// ones apart.
double distanceAt(int64_t i, const HostTensor &actual,
                  const HostTensor &expected) {
  int64_t width = byteWidth(actual.type);
  bool differs = !isFloat(actual.type) && actual.type == expected.type &&
                 std::memcmp(&actual.data[i * width], &expected.data[i * width],
                             width) != 0;
  return std::max(distance(actual[i], expected[i]), differs ? 1.0 : 0.0);
}

std::string elementAt(int64_t i, const HostTensor &tensor) {
  if (tensor.type != DType::I64)
    return concat(std::setprecision(isFloat(tensor.type) ? 9 : 20), tensor[i]);
  int64_t element = 0;
  std::memcpy(&element, &tensor.data[i * sizeof element], sizeof element);
  return concat(element);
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
  return tensor.gradientOf && !tensor.isAccumulator();
}

bool isProbe(const TensorInfo &tensor) {
  return tensor.role == Role::Result && tensor.name.starts_with(kProbePrefix);
}

/// A bundle has no gradients, and an op may be merged with another on one side.
bool isOptional(const TensorInfo &tensor) {
  return isGradient(tensor) || isProbe(tensor);
}

/// Tells where a parameter's gradient is rounding noise: tiny on one device,
/// and not exactly zero on both sides.
class NoisyGradient {
public:
  NoisyGradient(const std::string &parameter, Session &subject,
                Session &reference, double noise)
      : noise(noise), expected(gradientOf(parameter, reference)),
        actual(gradientOf(parameter, subject)) {
    std::string name = stateName(parameter, kFirstMomentKey);
    if (expected && !actual && subject.manifest().findTensor(name))
      for (Session *side : {&subject, &reference})
        moments.push_back(side->read(side->tensor(name)));
  }

  bool at(int64_t i) const {
    if (!expected || !(std::abs((*expected)[i]) < noise))
      return false;
    if ((*expected)[i] != 0)
      return true;
    if (actual)
      return (*actual)[i] != 0;
    // A bundle gives no gradients, but Adam's first moment shows their noise.
    double drift = moments.empty() ? 0 : distance(moments[0][i], moments[1][i]);
    return drift > 0 && drift < noise;
  }

private:
  static std::optional<HostTensor> gradientOf(const std::string &parameter,
                                              Session &side) {
    for (const TensorInfo &tensor : side.manifest().tensors)
      if (isGradient(tensor) && tensor.gradientOf == parameter)
        return side.read(tensor);
    return std::nullopt;
  }

  double noise;
  std::optional<HostTensor> expected, actual;
  std::vector<HostTensor> moments;
};

} // namespace

Checker::Checker(Session &subject, Session &reference)
    : subject(subject), reference(reference),
      planTolerance(toleranceOfPlan(subject.manifest())) {}

void Checker::step() {
  const std::vector<TensorInfo> &tensors = reference.manifest().tensors;
  for (const TensorInfo &tensor : tensors) {
    if (tensor.role == Role::Result || tensor.role == Role::Constant)
      continue;
    before[tensor.name] = subject.read(subject.tensor(tensor.name));
    reference.write(tensor, before[tensor.name].data);
  }
  reference.waivesChecks = subject.waivesChecks;
  subject.step();
  reference.step();

  gradientScale = 0;
  for (const TensorInfo &tensor : tensors)
    if (isGradient(tensor))
      gradientScale =
          std::max(gradientScale, magnitudeOf(reference.read(tensor)));

  // Where an overflow makes NaN depends on the order of sums. What counts is
  // that both sides skip the step.
  const TensorInfo *skips = reference.manifest().findTensor(kSkippedStepsName);
  bool overflowed =
      skips && reference.read(*skips).data != before.at(skips->name).data;

  // Results come first: a wrong loss or gradient explains a wrong update.
  compared = 0;
  for (const TensorInfo &tensor : tensors)
    if (tensor.role == Role::Result &&
        !(overflowed &&
          (isOptional(tensor) || tensor.name == kGradientNormName)) &&
        (!isOptional(tensor) || subject.manifest().findTensor(tensor.name)))
      compare(subject.tensor(tensor.name));
  for (const auto &[name, value] : before)
    compare(subject.tensor(name));
}

void Checker::compare(const TensorInfo &tensor) {
  std::string name = isProbe(tensor) ? tensor.name : inQuotes(tensor.name);
  if (auto ranks = subject.buffer(tensor).findUnequalReplicas())
    throw Mismatch(tensor.name, "ranks ", ranks->first, " and ", ranks->second,
                   " hold different copies of ", name);
  HostTensor actual = subject.read(tensor);
  HostTensor expected = reference.read(reference.tensor(tensor.name));
  double tolerance = toleranceOf(tensor.type, planTolerance),
         epsilon = precisionOf(tensor.type).epsilon;
  double noise = std::max(kNoiseShare, planTolerance) * gradientScale;
  double scale =
      std::max(magnitudeOf(expected), isGradient(tensor) ? noise : 0);
  double change = HUGE_VAL;
  if (tensor.role == Role::Parameter) {
    change = 0;
    const HostTensor &old = before.at(tensor.name);
    for (int64_t i = 0; i < expected.numElements(); ++i)
      change = std::max(change, distance(expected[i], old[i]));
  }

  // Adam turns even noise into a full step, so what the optimizer writes is
  // compared closely only where the gradient is more than that.
  NoisyGradient noisy(tensor.stateOf.value_or(tensor.name), subject, reference,
                      noise);

  for (int64_t i = 0; i < actual.numElements(); ++i) {
    double error = distanceAt(i, actual, expected);
    numNotFinite += std::isfinite(expected[i]) ? 0 : 1;
    if (error == 0 || (noisy.at(i) && std::isfinite(error)))
      continue;
    if (error > tolerance * scale ||
        error > kChangeSlack * tolerance * change +
                    2 * epsilon * std::abs(expected[i]))
      throw Mismatch(tensor.name, name, " differs from one device's at ",
                     toString(indexOf(i, actual.shape)), ": ",
                     elementAt(i, actual), " against ", elementAt(i, expected));
    largest = std::max(largest, error / scale);
  }
  ++compared;
}

double compareWithFile(Session &session, const SafetensorsFile &expected) {
  if (expected.tensors.empty())
    throw errorIn(expected.path, "it has no tensors to compare");
  double planTolerance = toleranceOfPlan(session.manifest()), largest = 0;
  for (const auto &[name, view] : expected.tensors) {
    HostTensor actual = session.read(session.tensor(name)),
               right{
                   view.type, view.shape, {view.data.begin(), view.data.end()}};
    if (right.shape != actual.shape)
      throw errorIn(expected.path, "its ", inQuotes(name), " has the shape ",
                    toString(right.shape), ", not ", toString(actual.shape));
    double scale = magnitudeOf(right);
    for (int64_t i = 0; i < actual.numElements(); ++i) {
      double error = distanceAt(i, actual, right);
      if (error > toleranceOf(actual.type, planTolerance) * scale)
        throw Mismatch(name, inQuotes(name), " differs from that of ",
                       expected.path.string(), " at ",
                       toString(indexOf(i, actual.shape)), ": ",
                       elementAt(i, actual), " against ", elementAt(i, right));
      if (error > 0)
        largest = std::max(largest, error / scale);
    }
  }
  return largest;
}

} // namespace distopt

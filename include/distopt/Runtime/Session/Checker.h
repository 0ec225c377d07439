#ifndef DISTOPT_RUNTIME_SESSION_CHECKER_H
#define DISTOPT_RUNTIME_SESSION_CHECKER_H

#include "distopt/Runtime/Session/Session.h"
#include "distopt/Support/Error.h"

namespace distopt {

/// The error that a tensor is not what one device gives, or its replicas
/// differ.
struct Mismatch : Error {
  template <typename... Parts>
  explicit Mismatch(std::string tensor, const Parts &...parts)
      : Error(parts...), tensor(std::move(tensor)) {}

  std::string tensor;
};

/// Steps a session beside the same program on one device, and compares them.
///
/// Both start each step from the subject's tensors. Left to run apart, two
/// right programs drift with their rounding, and a bound loose enough for that
/// would hide real faults. In f32, an element may be off by 1e-4 of its
/// tensor's largest magnitude: by 0.0003 in a tensor whose largest element
/// is 3.
class Checker {
public:
  Checker(Session &subject, Session &reference);

  /// Throws a `Mismatch` that names the first tensor, and the element, that
  /// differs; or two replicas that are not equal bit for bit.
  void step();

  /// Returns the tensors from which the last step started.
  const HostTensors &start() const { return before; }

  /// Returns the largest difference so far, as a share of its tensor's
  /// magnitude.
  double largestError() const { return largest; }
  /// Returns how many tensors each step compares.
  int64_t tensorsCompared() const { return compared; }

  /// Returns how many elements so far were infinite or NaN on both sides.
  int64_t notFinite() const { return numNotFinite; }

private:
  void compare(const TensorInfo &tensor);

  Session &subject;
  Session &reference;
  double planTolerance;
  HostTensors before;
  double largest = 0;
  int64_t compared = 0;
  int64_t numNotFinite = 0;
  /// The largest magnitude among the present step's gradients.
  double gradientScale = 0;
};

/// Compares the session's tensors with those of a file, by the checker's
/// tolerances. Throws a `Mismatch`, or returns the largest difference as a
/// share of its tensor's magnitude.
double compareWithFile(Session &session, const SafetensorsFile &expected);

} // namespace distopt

#endif // DISTOPT_RUNTIME_SESSION_CHECKER_H

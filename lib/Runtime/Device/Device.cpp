#include "distopt/Runtime/Device/Device.h"

#include "distopt/Support/Error.h"

namespace distopt {

std::shared_ptr<CapturedWork> Device::capture(const std::function<void()> &) {
  throw Error("this device cannot capture a step");
}

void Device::replay(CapturedWork &) {
  throw Error("no step has been captured");
}

} // namespace distopt

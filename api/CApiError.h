#ifndef DISTOPT_API_CAPIERROR_H
#define DISTOPT_API_CAPIERROR_H

#include "distopt-c/distopt.h"

#include <exception>
#include <string>

struct DistOptError {
  std::string message;
};

namespace distopt {

/// Does `work`, and turns an exception into the C API's error.
template <typename Work>
DistOptError *guarded(Work work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception &error) {
    return new DistOptError{error.what()};
  }
}

} // namespace distopt

#endif // DISTOPT_API_CAPIERROR_H

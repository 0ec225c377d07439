#ifndef DISTOPT_TEST_UNIT_FAILS_H
#define DISTOPT_TEST_UNIT_FAILS_H

#include "distopt/Support/Error.h"

#include <gmock/gmock.h>

namespace distopt {

/// Matches a function that throws an `Error` whose message has `text`.
inline auto failsWith(const std::string &text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

} // namespace distopt

#endif // DISTOPT_TEST_UNIT_FAILS_H

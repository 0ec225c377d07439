#ifndef DISTOPT_SUPPORT_NAMEDSHAPE_H
#define DISTOPT_SUPPORT_NAMEDSHAPE_H

#include "distopt/Support/Shape.h"

namespace distopt {

/// Reads a tensor's name and shape from text like `x:8x16`, or throws an
/// `Error`.
std::pair<std::string, Shape> parseNamedShape(const std::string &text);

} // namespace distopt

#endif // DISTOPT_SUPPORT_NAMEDSHAPE_H

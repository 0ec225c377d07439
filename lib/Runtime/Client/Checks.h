#ifndef DISTOPT_LIB_RUNTIME_CLIENT_CHECKS_H
#define DISTOPT_LIB_RUNTIME_CLIENT_CHECKS_H

#include "distopt/Runtime/Client/Executable.h"

namespace distopt {

/// The host's side of `dist.check`. A step whose check fails has updated
/// nothing, so the host only has to find that out. Throws, in all processes,
/// the error of the first check that the last step failed, since later failures
/// may only follow from that one.
void requireChecksPassed(Executable &executable, std::string_view activity);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CLIENT_CHECKS_H

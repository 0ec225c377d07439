#ifndef DISTOPT_LIB_RUNTIME_CHECKS_H
#define DISTOPT_LIB_RUNTIME_CHECKS_H

#include "distopt/Runtime/Session.h"

/// The host's side of `dist.check`. A step whose check fails has updated
/// nothing, so the host only has to find that out.
namespace distopt {

/// Tells the program whether its updates depend on its checks.
void writeWaiver(Session &session);

/// Throws, in all processes, the error of the first check that the last step
/// failed. Later ones may only follow from that one.
void requireChecksPassed(Session &session, std::string_view activity);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_CHECKS_H

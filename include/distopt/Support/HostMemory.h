#ifndef DISTOPT_SUPPORT_HOSTMEMORY_H
#define DISTOPT_SUPPORT_HOSTMEMORY_H

#include "distopt/Support/Files.h"

namespace distopt {

/// Returns how much more memory this process can use before it is killed: what
/// the machine has, within the limits of the process's control groups. Where
/// Linux does not say, the result is `INT64_MAX`. `root` holds `proc` and
/// `sys`.
int64_t availableHostBytes(const Path &root = "/");

} // namespace distopt

#endif // DISTOPT_SUPPORT_HOSTMEMORY_H

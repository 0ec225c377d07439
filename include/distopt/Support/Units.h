#ifndef DISTOPT_SUPPORT_UNITS_H
#define DISTOPT_SUPPORT_UNITS_H

#include <string>

/// These functions format quantities for people to read.
namespace distopt {

/// Returns text such as `512 B` or `1.5 GiB`.
std::string inBytes(double bytes);
/// Returns three digits and a unit, such as `58.1 us` or `2.30 s`.
std::string inSeconds(double seconds);
/// Returns a rounded percentage, such as `43%` for 0.43.
std::string inPercent(double share);

} // namespace distopt

#endif // DISTOPT_SUPPORT_UNITS_H

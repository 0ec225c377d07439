#ifndef DISTOPT_SUPPORT_CHECKSUM_H
#define DISTOPT_SUPPORT_CHECKSUM_H

#include <cstdint>
#include <string_view>

namespace distopt {

/// Tells damaged or different bytes from the right ones, but is no defence
/// against forgery. The checksum is the length plus, for each 64-bit word `i`,
/// SplitMix64's output number `i` with that word as its state. The last word is
/// padded with zeros.
uint64_t checksumOf(std::string_view bytes);

} // namespace distopt

#endif // DISTOPT_SUPPORT_CHECKSUM_H

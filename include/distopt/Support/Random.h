#ifndef DISTOPT_SUPPORT_RANDOM_H
#define DISTOPT_SUPPORT_RANDOM_H

#include <array>
#include <cstdint>

/// SplitMix64, by Steele, Lea and Flood. Any of its outputs can be computed
/// without the earlier ones, so an element's random number depends on its index
/// and not on which rank draws it.
namespace distopt::splitmix {

constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

/// `x = (x ^ (x >> shift)) * multiplier`.
struct Round {
  int shift;
  uint64_t multiplier;
};
constexpr std::array<Round, 3> kRounds = {
    {{30, 0xbf58476d1ce4e5b9}, {27, 0x94d049bb133111eb}, {31, 1}}};

constexpr uint64_t hash(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * kIncrement;
  for (Round round : kRounds)
    bits = (bits ^ (bits >> round.shift)) * round.multiplier;
  return bits;
}

} // namespace distopt::splitmix

#endif // DISTOPT_SUPPORT_RANDOM_H

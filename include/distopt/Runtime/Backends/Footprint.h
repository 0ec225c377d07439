#ifndef DISTOPT_RUNTIME_BACKENDS_FOOTPRINT_H
#define DISTOPT_RUNTIME_BACKENDS_FOOTPRINT_H

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace distopt {

struct Footprint;
using FootprintOfRank = std::function<Footprint(int64_t rank)>;

/// The bytes that loading a bundle adds to the memory of some ranks.
struct Footprint {
  int64_t tensors = 0, temporaries = 0, offloaded = 0;

  static Footprint sum(const std::vector<int64_t> &ranks,
                       const FootprintOfRank &footprintOf);
  int64_t onDevice() const { return tensors + temporaries; }

  /// Refuses a plan whose `ranks` need more of the memory of `owner`, such as
  /// `GPU 0`, than is `available`. The message lists the parts of the
  /// footprint.
  void requireFits(const std::vector<int64_t> &ranks, int64_t needed,
                   int64_t available, const std::string &owner) const;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_BACKENDS_FOOTPRINT_H

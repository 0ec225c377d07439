#ifndef DISTOPT_LIB_RUNTIME_FOOTPRINT_H
#define DISTOPT_LIB_RUNTIME_FOOTPRINT_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// The bytes that some ranks allocate when they load a bundle.
struct Footprint {
  int64_t tensors = 0, temporaries = 0, offloaded = 0;

  static Footprint of(const Manifest &manifest,
                      const std::vector<int64_t> &ranks);
  int64_t onDevice() const { return tensors + temporaries; }
};

/// Refuses a plan whose `ranks` need more of the memory of `owner`, such as
/// `GPU 0`, than is `available`.
void requireRoom(const std::vector<int64_t> &ranks, int64_t needed,
                 int64_t available, const std::string &owner,
                 const Footprint &parts);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_FOOTPRINT_H

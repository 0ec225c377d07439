#include "distopt/Runtime/Backends/Footprint.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Shape.h"
#include "distopt/Support/Units.h"
#include "lib/Runtime/Job/RankLists.h"

namespace distopt {

Footprint Footprint::sum(const std::vector<int64_t> &ranks,
                         const FootprintOfRank &footprintOf) {
  Footprint all;
  for (int64_t rank : ranks) {
    Footprint own = footprintOf(rank);
    addTimes(all.tensors, own.tensors);
    addTimes(all.temporaries, own.temporaries);
    addTimes(all.offloaded, own.offloaded);
  }
  return all;
}

void Footprint::requireFits(const std::vector<int64_t> &ranks, int64_t needed,
                            int64_t available, const std::string &owner) const {
  if (needed <= available)
    return;
  throw Error("the plan does not fit in memory: ", owner, " has ",
              inBytes(available), " free, and ", nameRanks(ranks),
              " would take ", inBytes(needed), "\nnote: there are ",
              inBytes(tensors), " of weights, state and batch, ",
              inBytes(offloaded), " offloaded, and ", inBytes(temporaries),
              " of temporaries\nnote: more ranks or a higher sharding_level "
              "reduce the weights and state, and more micro_batches or "
              "recompute reduce the temporaries");
}

} // namespace distopt

#include "distopt/Verifier/Verifier.h"

#include "MicroBatches.h"
#include "Races.h"
#include "Rendezvous.h"
#include "distopt/Program/Describe.h"
#include "distopt/Support/Error.h"

namespace distopt {

std::string Site::describe(const Manifest &manifest) const {
  return concat(distopt::describe(manifest, *instruction), " in ",
                function->name,
                microBatch ? concat(" of micro-batch ", *microBatch) : "");
}

void verifyPrograms(const Manifest &manifest) {
  // A dropped call hangs the peers, which says more than the gap that it
  // leaves.
  std::vector<CallRecorder> recorders(manifest.programs.size());
  for (size_t i = 0; i < recorders.size(); ++i)
    walk(manifest.programs[i], recorders[i]);
  playTogether(manifest, recorders);

  for (const Program &program : manifest.programs) {
    RaceDetector races(manifest, program);
    MicroBatchChecker microBatches(manifest, program);
    walk(program, races);
    walk(program, microBatches);
  }
}

} // namespace distopt

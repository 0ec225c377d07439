#include "distopt/Verifier/Verifier.h"
#include "distopt/Program/Binding.h"

#include "MicroBatches.h"
#include "Races.h"
#include "Rendezvous.h"
#include "distopt/Support/Error.h"

namespace distopt {

void verifyPrograms(const Manifest &manifest) {
  // Deadlocks are checked first. A missing call also leaves a slot unwritten,
  // but the hang of its peers is the more telling error.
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

Bundle bindToShapes(const Bundle &bundle,
                    const std::map<std::string, Shape> &shapes) {
  Bundle bound = bindSizes(bundle, symbolsFor(bundle.manifest, shapes));
  if (!bundle.manifest.named.empty())
    verifyPrograms(bound.manifest);
  return bound;
}

} // namespace distopt

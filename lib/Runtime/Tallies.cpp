#include "Tallies.h"

#include "distopt/Program/Describe.h"
#include "distopt/Support/Error.h"

#include <cmath>
#include <iomanip>

namespace distopt {

static void listBodies(const Instructions &body,
                       std::vector<const Instructions *> &bodies) {
  for (const Instruction &instruction : body) {
    for (const Instructions *inner : bodiesOf(instruction)) {
      if (dependsOnData(instruction))
        bodies.push_back(inner);
      listBodies(*inner, bodies);
    }
  }
}

/// The keys of a rank's `BodyRuns`, in an order that all processes share.
static std::vector<const Instructions *> bodiesAt(const Manifest &manifest,
                                                  int64_t rank) {
  std::vector<const Instructions *> bodies;
  for (const Function &function :
       manifest.programAt(manifest.mesh.coordinatesOf(rank)).functions)
    listBodies(function.body, bodies);
  return bodies;
}

std::string tallyOf(const Manifest &manifest, int64_t rank,
                    const Traffic &traffic, const BodyRuns &runs) {
  std::string tally = concat(std::setprecision(17), traffic.share());
  if (!runs.empty())
    for (const Instructions *body : bodiesAt(manifest, rank))
      tally += concat(" ", runs.at(body));
  return tally;
}

Report reportOf(const Manifest &manifest,
                const std::vector<std::string> &tallies) {
  double measured = 0;
  std::vector<BodyRuns> runs(tallies.size());
  bool dataDecides = false;
  for (int64_t rank = 0; rank < std::ssize(tallies); ++rank) {
    std::istringstream numbers(tallies[rank]);
    double share = 0;
    numbers >> share;
    measured += share;
    if (numbers.eof())
      continue;
    dataDecides = true;
    for (const Instructions *body : bodiesAt(manifest, rank))
      numbers >> runs[rank][body];
  }
  // Where the data decides nothing, ranks that share a program count as one.
  Report report =
      dataDecides ? Report::of(manifest, runs) : Report::of(manifest);
  report.measuredCommBytes = std::llround(measured);
  return report;
}

} // namespace distopt

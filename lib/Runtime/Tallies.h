#ifndef DISTOPT_LIB_RUNTIME_TALLIES_H
#define DISTOPT_LIB_RUNTIME_TALLIES_H

#include "distopt/Cost/Traffic.h"
#include "distopt/Report/Report.h"

/// A tally is what one rank did in a step, as text that any process can read.
namespace distopt {

std::string tallyOf(const Manifest &manifest, int64_t rank,
                    const Traffic &traffic, const BodyRuns &runs);

/// The report of the step for which these are all ranks' tallies.
Report reportOf(const Manifest &manifest,
                const std::vector<std::string> &tallies);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_TALLIES_H

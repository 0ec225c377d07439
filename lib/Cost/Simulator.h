#ifndef DISTOPT_LIB_COST_SIMULATOR_H
#define DISTOPT_LIB_COST_SIMULATOR_H

#include "InstructionCosts.h"
#include "distopt/Cost/Forecast.h"

#include <deque>

/// The parts of a `Forecast`.
namespace distopt {

/// Plays all stages together, for the forecast's seconds and spans.
void simulate(std::deque<InstructionCosts> &stages, Forecast &forecast);

/// Needs the stage's spans. The step takes `seconds`.
void followMemory(const InstructionCosts &costs, double seconds,
                  Forecast::Stage &stage);

std::vector<Forecast::Explanation> explainCalls(InstructionCosts &costs);

/// The bodies that a forecast takes an instruction to run, and how often. Where
/// the data decides, a loop runs once, and a branch its first body.
std::pair<const Instructions *, int64_t>
likelyBodyOf(const Program &program, const Instruction &instruction);

} // namespace distopt

#endif // DISTOPT_LIB_COST_SIMULATOR_H

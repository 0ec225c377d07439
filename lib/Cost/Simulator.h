#ifndef DISTOPT_LIB_COST_SIMULATOR_H
#define DISTOPT_LIB_COST_SIMULATOR_H

#include "InstructionCosts.h"
#include "distopt/Cost/Forecast.h"

#include <deque>

/// These functions fill in the parts of a `Forecast`.
namespace distopt {

/// Plays all stages together, and fills in the forecast's seconds and spans.
void simulate(std::deque<InstructionCosts> &stages, Forecast &forecast);

/// Fills in a stage's memory from its spans, for a step that takes `seconds`.
void followMemory(const InstructionCosts &costs, double seconds,
                  Forecast::Stage &stage);

std::vector<Forecast::Explanation> explainCalls(InstructionCosts &costs);

/// Returns the body that a forecast takes an instruction to run, and how often.
/// Where the data decides, a loop runs once, and a branch runs its first body.
std::pair<const Instructions *, int64_t>
likelyBodyOf(const Program &program, const Instruction &instruction);

} // namespace distopt

#endif // DISTOPT_LIB_COST_SIMULATOR_H

// Adds up a stage's communication by its cause, for the report. An
// instruction's calls, bytes and seconds count once for each time that its
// function runs, and a bucket's bytes and seconds are divided among its causes
// by their shares.

#include "Simulator.h"

#include "distopt/Program/Describe.h"

namespace distopt {
namespace {

class Explainer {
public:
  explicit Explainer(InstructionCosts &costs) : costs(costs) {}

  std::vector<Forecast::Explanation> run() && {
    // A function calls only earlier functions, so going backward finds each
    // function's count before it is needed.
    const std::vector<Function> &functions = costs.program.functions;
    runs.resize(functions.size());
    runs.back() = 1;
    for (size_t number = functions.size(); number-- > 0;)
      countCalls(functions[number].body, runs[number]);
    for (size_t number = 0; number < functions.size(); ++number)
      explain(functions[number].body, runs[number],
              passOf(kindOfTask(functions[number].name)));
    return std::move(explanations);
  }

private:
  void countCalls(const Instructions &body, int64_t times) {
    for (const Instruction &instruction : body) {
      auto [inner, each] = likelyBodyOf(costs.program, instruction);
      if (const auto *call = std::get_if<instr::Call>(&instruction.op))
        runs.at(call->function) += times;
      else if (inner)
        countCalls(*inner, times * each);
    }
  }

  void explain(const Instructions &body, int64_t times, std::string_view pass) {
    for (const Instruction &instruction : body) {
      if (std::holds_alternative<instr::Call>(instruction.op))
        continue;
      // A branch that is taken not to run is listed too, with no calls.
      auto [likely, each] = likelyBodyOf(costs.program, instruction);
      for (const Instructions *inner : bodiesOf(instruction))
        explain(*inner, inner == likely ? times * each : 0, pass);
      const InstructionCosts::Call *call = costs.callOf(instruction);
      if (!call || call->kind == "receive")
        continue;
      for (auto [cause, share] : instruction.causes) {
        Forecast::Explanation &row = rowFor(cause, *call, pass);
        row.calls += times;
        row.bytes += times * share * call->bytes;
        row.seconds += times * share * call->seconds;
      }
    }
  }

  Forecast::Explanation &rowFor(int cause, const InstructionCosts::Call &call,
                                std::string_view pass) {
    auto [entry, isNew] = rows.try_emplace({cause, pass, call.kind, call.axes},
                                           explanations.size());
    if (isNew)
      explanations.push_back({costs.manifest.causes.at(cause), costs.stage,
                              std::string(pass), call.kind,
                              describe(costs.manifest.mesh, call.axes)});
    return explanations[entry->second];
  }

  InstructionCosts &costs;
  /// How often each function runs in a step.
  std::vector<int64_t> runs;
  std::map<std::tuple<int, std::string_view, std::string, Axes>, size_t> rows;
  std::vector<Forecast::Explanation> explanations;
};

} // namespace

std::vector<Forecast::Explanation> explainCalls(InstructionCosts &costs) {
  return Explainer(costs).run();
}

} // namespace distopt

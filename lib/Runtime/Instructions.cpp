#include "distopt/Runtime/Instructions.h"

namespace distopt {

Stream streamOf(const Instruction &instruction) {
  return std::visit(
      [](const auto &step) -> Stream {
        if constexpr (requires { step.stream; })
          return step.stream;
        return 0;
      },
      instruction.step);
}

template <typename... Steps>
static bool isAnyOf(const Instruction &instruction) {
  return (std::holds_alternative<Steps>(instruction.step) || ...);
}

bool communicates(const Instruction &instruction) {
  return isAnyOf<step::Collective, step::Exchange, step::Transfer, step::Group>(
      instruction);
}

bool dependsOnData(const Instruction &instruction) {
  return isAnyOf<step::While, step::If>(instruction);
}

std::vector<const Instructions *> bodiesOf(const Instruction &instruction) {
  return std::visit(
      [](const auto &step) -> std::vector<const Instructions *> {
        if constexpr (requires { step.body; })
          return {&step.body};
        else if constexpr (requires { step.thenBody; })
          return {&step.thenBody, &step.elseBody};
        else
          return {};
      },
      instruction.step);
}

} // namespace distopt

#ifndef DISTOPT_LIB_VERIFIER_MICROBATCHES_H
#define DISTOPT_LIB_VERIFIER_MICROBATCHES_H

#include "distopt/Program/Walker.h"

namespace distopt {

/// Follows the micro-batches through one rank's tasks: which of them is in each
/// slot, and how often each is added to each accumulator.
class MicroBatchChecker : public Observer {
public:
  MicroBatchChecker(const Manifest &manifest, const Program &program)
      : manifest(manifest), program(program) {}

  bool enter(const Site &, const CallFrame &frame) override;
  void finish() override;

private:
  /// What a function does with memory.
  struct Effects {
    /// For the buffers that it is passed and touches: whether it writes them.
    std::map<Register, bool> arguments;
    /// For each accumulator, how many of its instructions write that.
    std::vector<int64_t> additions;
  };

  struct Sum {
    const Function *function = nullptr;
    /// For each micro-batch.
    std::vector<int64_t> additions;
  };

  const Effects &effectsOf(const Function &function);
  static void addEffects(const Function &function, const Instructions &body,
                         Effects &effects);

  const Manifest &manifest;
  const Program &program;
  std::map<const Function *, Effects> known;
  /// The micro-batch that wrote each slot last; or none, for what all share.
  std::map<Location, std::optional<int64_t>> owners;
  std::map<Location, Sum> sums;
};

} // namespace distopt

#endif // DISTOPT_LIB_VERIFIER_MICROBATCHES_H

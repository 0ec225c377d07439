#ifndef DISTOPT_PROGRAM_WALKER_H
#define DISTOPT_PROGRAM_WALKER_H

#include "distopt/Program/Manifest.h"

namespace distopt {

/// A byte of one rank's memory.
struct Location {
  static constexpr int kArena = -1;

  /// A tensor's number, or `kArena`.
  int space = kArena;
  int64_t offset = 0;

  auto operator<=>(const Location &) const = default;
};

/// One run of one instruction.
struct Site {
  const Instruction *instruction = nullptr;
  const Function *function = nullptr;
  std::optional<int64_t> microBatch;
  /// A hash that is equal for sites inside alike loops and branches.
  uint64_t nesting = 0;

  template <typename Op>
  const Op *as() const {
    return std::get_if<Op>(&instruction->op);
  }
  /// Returns text such as `all_reduce over dp of F32[64] in backward0`.
  std::string describe(const Manifest &manifest) const;
};

/// The state of one call of a function.
struct CallFrame {
  const Function *function = nullptr;
  /// A register that holds a scalar has it in the location's offset.
  std::vector<Location> registers;
  int64_t arena = 0;

  Location resolve(const Address &address) const;
  std::optional<int64_t> microBatch() const;
};

/// Sees a rank's instructions in the order in which the host issues them.
class Observer {
public:
  virtual ~Observer() = default;

  /// Whether the observer also wants to see kernels, GEMMs, copies and events.
  virtual bool seesAllWork() const { return false; }
  /// Is called for each instruction that computes, communicates, orders streams
  /// or reads a condition.
  virtual void run(const Site &, const CallFrame &) {}
  /// Returns whether to walk through the call. Only then is `leave` called.
  virtual bool enter(const Site &, const CallFrame &) { return true; }
  virtual void leave(const CallFrame &) {}
  /// The transfers between these two calls run together, at the group's end.
  virtual void beginGroup() {}
  virtual void endGroup(Stream) {}
  virtual void finish() {}
};

/// Returns the coordinates of the first rank that runs a program.
Coordinates firstOf(const Program &program);
int64_t firstRankOf(const Manifest &manifest, const Program &program);

/// Walks through one step. The loops of a schedule are unrolled; the body of
/// any other loop is seen twice, and both bodies of a branch once.
void walk(const Program &program, Observer &observer);

} // namespace distopt

#endif // DISTOPT_PROGRAM_WALKER_H

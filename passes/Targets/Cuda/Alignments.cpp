// Finds how far each argument of a kernel is aligned, which limits the width of
// its vector loads and stores. Tensors and the arena of `@main` start at
// multiples of `kBufferAlignment`. The analysis follows addresses from there
// through slots and calls, and takes the greatest common divisor over all
// launches.
//
// For example, a kernel that is launched on byte 48 of one tensor and on byte 8
// of another has the alignment 8, so it loads two floats at a time.

#include "Alignments.h"

#include <numeric>

namespace distopt {
namespace {

/// The alignments that hold in all calls of a function. Zero, which everything
/// divides, stands for no call so far.
struct FunctionAlignments {
  const SizeTable &sizes;
  int64_t arena = 0;
  Shape registers;

  int64_t divisorOf(int64_t number) const {
    return sizes.sizeOf(number).knownDivisor();
  }

  int64_t alignmentOf(const Address &address) const {
    int64_t base = kBufferAlignment;
    if (address.base == Address::Base::Arena)
      base = arena;
    else if (address.base == Address::Base::Register)
      base = registers[address.index];
    return std::gcd(base, divisorOf(address.offset));
  }

  /// Lowers each `alignments[i]` so that it holds for `addresses[i]` too.
  void meet(const std::vector<Address> &addresses, Shape &alignments) const {
    alignments.resize(std::max(alignments.size(), addresses.size()));
    for (size_t i = 0; i < addresses.size(); ++i)
      alignments[i] = std::gcd(alignments[i], alignmentOf(addresses[i]));
  }
};

void propagateAlignments(const Instructions &body, FunctionAlignments &own,
                         std::vector<FunctionAlignments> &functions,
                         std::map<int, Shape> &kernels) {
  for (const Instruction &instruction : body) {
    if (auto *launch = std::get_if<instr::Launch>(&instruction.op)) {
      own.meet(launch->buffers, kernels[launch->kernel]);
    } else if (auto *slot = std::get_if<instr::Slot>(&instruction.op)) {
      own.registers[slot->result] =
          std::gcd(own.alignmentOf(slot->ring), own.divisorOf(slot->slotBytes));
    } else if (auto *call = std::get_if<instr::Call>(&instruction.op)) {
      FunctionAlignments &callee = functions[call->function];
      callee.arena =
          std::gcd(callee.arena,
                   std::gcd(own.arena, own.sizes.empty() ? call->arenaOffset
                                                         : kBufferAlignment));
      own.meet(call->buffers, callee.registers);
    }
    for (const Instructions *inner : bodiesOf(instruction))
      propagateAlignments(*inner, own, functions, kernels);
  }
}

} // namespace

std::map<int, Shape> alignmentsOfViews(const Manifest &manifest) {
  std::map<int, Shape> kernels;
  for (const Program &program : manifest.programs) {
    std::vector<FunctionAlignments> functions;
    for (const Function &function : program.functions)
      functions.push_back({manifest.named, 0, Shape(function.registers, 0)});
    functions.back().arena = kBufferAlignment;
    // A function calls only earlier ones, so its callers are done by its turn.
    for (size_t number = functions.size(); number-- > 0;)
      propagateAlignments(program.functions[number].body, functions[number],
                          functions, kernels);
  }
  return kernels;
}

} // namespace distopt

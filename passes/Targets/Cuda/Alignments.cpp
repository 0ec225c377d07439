#include "Alignments.h"

#include <numeric>

namespace distopt {
namespace {

/// The alignments that hold in all calls of a function. Zero, which everything
/// divides, stands for no call so far.
struct Frame {
  int64_t arena = 0;
  Shape registers;

  int64_t alignmentOf(const Address &address) const {
    int64_t base = kBufferAlignment;
    if (address.base == Address::Base::Arena)
      base = arena;
    else if (address.base == Address::Base::Register)
      base = registers[address.index];
    return std::gcd(base, address.offset);
  }

  /// Lowers the first of `alignments` to what those addresses have.
  void pass(const std::vector<Address> &addresses, Shape &alignments) const {
    alignments.resize(std::max(alignments.size(), addresses.size()));
    for (size_t i = 0; i < addresses.size(); ++i)
      alignments[i] = std::gcd(alignments[i], alignmentOf(addresses[i]));
  }
};

void follow(const Instructions &body, Frame &own, std::vector<Frame> &frames,
            std::map<int, Shape> &kernels) {
  for (const Instruction &instruction : body) {
    if (auto *launch = std::get_if<instr::Launch>(&instruction.op)) {
      own.pass(launch->buffers, kernels[launch->kernel]);
    } else if (auto *slot = std::get_if<instr::Slot>(&instruction.op)) {
      own.registers[slot->result] =
          std::gcd(own.alignmentOf(slot->ring), slot->slotBytes);
    } else if (auto *call = std::get_if<instr::Call>(&instruction.op)) {
      Frame &callee = frames[call->function];
      callee.arena =
          std::gcd(callee.arena, std::gcd(own.arena, call->arenaOffset));
      own.pass(call->buffers, callee.registers);
    }
    for (const Instructions *inner : bodiesOf(instruction))
      follow(*inner, own, frames, kernels);
  }
}

} // namespace

std::map<int, Shape> alignmentsOfViews(const Manifest &manifest) {
  std::map<int, Shape> kernels;
  for (const Program &program : manifest.programs) {
    std::vector<Frame> frames;
    for (const Function &function : program.functions)
      frames.push_back({0, Shape(function.registers, 0)});
    frames.back().arena = kBufferAlignment;
    // A function calls only earlier ones, so its callers are done by its turn.
    for (size_t number = frames.size(); number-- > 0;)
      follow(program.functions[number].body, frames[number], frames, kernels);
  }
  return kernels;
}

} // namespace distopt

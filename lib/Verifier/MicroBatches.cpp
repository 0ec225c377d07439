#include "MicroBatches.h"

#include "distopt/Support/Error.h"

namespace distopt {

void MicroBatchChecker::addEffects(const Function &function,
                                   const Instructions &body, Effects &effects) {
  for (const Instruction &instruction : body) {
    for (const Instructions *inner : bodiesOf(instruction))
      addEffects(function, *inner, effects);
    std::vector<Address> addresses = operandsOf(instruction);
    for (size_t i = 0; i < instruction.extents.size(); ++i) {
      const Address &address = addresses.at(i);
      const Extent &extent = instruction.extents[i];
      if (extent.bytes == 0 || address.base != Address::Base::Register)
        continue;
      effects.arguments[address.index] |= extent.isWritten;
      for (size_t sum = 0; extent.isWritten && sum < effects.additions.size();
           ++sum)
        effects.additions[sum] += function.accumulators[sum] == address ? 1 : 0;
    }
  }
}

const MicroBatchChecker::Effects &
MicroBatchChecker::effectsOf(const Function &function) {
  auto [entry, isNew] = known.try_emplace(&function);
  if (isNew) {
    entry->second.additions.resize(function.accumulators.size());
    addEffects(function, function.body, entry->second);
  }
  return entry->second;
}

bool MicroBatchChecker::enter(const Site &, const CallFrame &frame) {
  const Function &function = *frame.function;
  const Effects &effects = effectsOf(function);
  std::optional<int64_t> microBatch = frame.microBatch();
  auto fault = [&](const auto &...parts) {
    return Error("on rank ", firstRankOf(manifest, program), ", ",
                 function.name, " of micro-batch ", microBatch.value_or(0), " ",
                 parts...);
  };
  int64_t count = manifest.mesh.numMicroBatches();
  if (microBatch && (*microBatch < 0 || *microBatch >= count))
    throw fault("would run, but there are only ", count);

  for (auto [argument, writes] : effects.arguments) {
    auto [owner, isNew] =
        owners.try_emplace(frame.registers.at(argument), microBatch);
    if (writes && (owner->second || !microBatch))
      owner->second = microBatch;
    if (!writes && microBatch && isNew)
      throw fault("would read a slot that nothing has written");
    if (microBatch && owner->second && owner->second != microBatch)
      throw fault("would read a slot that holds micro-batch ", *owner->second);
  }
  for (size_t i = 0; microBatch && i < function.accumulators.size(); ++i) {
    Sum &sum = sums[frame.resolve(function.accumulators[i])];
    sum.function = &function;
    sum.additions.resize(count);
    sum.additions[*microBatch] += effects.additions[i];
  }
  return true;
}

void MicroBatchChecker::finish() {
  for (const auto &[place, sum] : sums)
    for (size_t microBatch = 0; microBatch < sum.additions.size(); ++microBatch)
      if (sum.additions[microBatch] != 1)
        throw Error("on rank ", firstRankOf(manifest, program), ", ",
                    sum.function->name, " would add micro-batch ", microBatch,
                    " to an accumulator ", sum.additions[microBatch],
                    " times, and not once");
}

} // namespace distopt

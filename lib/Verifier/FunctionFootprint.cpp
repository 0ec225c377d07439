#include "FunctionFootprint.h"

#include <algorithm>

namespace distopt {
namespace {

struct Hull {
  int64_t begin = INT64_MAX, end = INT64_MIN;
  bool isWritten = false;
};

using Hulls = std::map<std::pair<Address::Base, int>, Hull>;

bool addBody(const Instructions &body, Hulls &hulls, std::set<int> &events) {
  for (const Instruction &instruction : body) {
    if (std::holds_alternative<instr::Call>(instruction.op) ||
        std::holds_alternative<instr::Slot>(instruction.op))
      return false;
    for (const Instructions *inner : bodiesOf(instruction))
      if (!addBody(*inner, hulls, events))
        return false;
    if (const auto *event = std::get_if<instr::Event>(&instruction.op);
        event && event->isRecord)
      events.insert(event->event);
    std::vector<Address> addresses = operandsOf(instruction);
    for (size_t i = 0; i < instruction.extents.size(); ++i) {
      auto [base, index, start] = addresses.at(i);
      auto [offset, bytes, isWritten] = instruction.extents[i];
      if (bytes == 0)
        continue;
      Hull &hull = hulls[{base, index}];
      hull = {std::min(hull.begin, start + offset),
              std::max(hull.end, start + offset + bytes),
              hull.isWritten || isWritten};
    }
  }
  return true;
}

} // namespace

std::optional<FunctionFootprint>
FunctionFootprint::of(const Function &function) {
  FunctionFootprint footprint;
  Hulls hulls;
  if (!addBody(function.body, hulls, footprint.events))
    return std::nullopt;
  for (const auto &[base, hull] : hulls)
    footprint.parts.push_back(
        {{base.first, base.second},
         {hull.begin, hull.end - hull.begin, hull.isWritten}});
  return footprint;
}

} // namespace distopt

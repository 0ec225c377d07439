#include "distopt/Program/Manifest.h"

#include "distopt/Support/Error.h"

#include <algorithm>
#include <array>

namespace distopt {

static constexpr std::array<std::string_view, 7> kRoleNames = {
    "input", "parameter", "frozen", "state", "setting", "constant", "result"};

std::string_view toString(Role role) {
  return kRoleNames[static_cast<int>(role)];
}

std::optional<Role> parseRole(std::string_view name) {
  const auto *found = std::ranges::find(kRoleNames, name);
  if (found == kRoleNames.end())
    return std::nullopt;
  return static_cast<Role>(found - kRoleNames.begin());
}

bool TensorInfo::isHeldBy(int64_t stage) const {
  return std::ranges::count(stages, stage) != 0;
}

bool Program::runsAt(const Coordinates &at) const {
  return std::ranges::equal(ranks, at, [](Interval range, int64_t coordinate) {
    return range.offset <= coordinate && coordinate < range.end();
  });
}

const Program &Manifest::programAt(const Coordinates &at) const {
  for (const Program &program : programs)
    if (program.runsAt(at))
      return program;
  throw Error("the bundle has no program for rank ", mesh.rankAt(at));
}

std::optional<Coordinates> Manifest::positionOf(const TensorInfo &tensor,
                                                int64_t rank) const {
  const Mesh &own = meshOf(tensor);
  if (!own.holds(rank) ||
      !tensor.isHeldBy(own.stageAt(own.coordinatesOf(rank))))
    return std::nullopt;
  return own.coordinatesOf(rank);
}

int64_t Manifest::bytesOf(const TensorInfo &tensor, int64_t rank) const {
  std::optional<Coordinates> at = positionOf(tensor, rank);
  return at ? product(tensor.layout.localShape(meshOf(tensor), *at)) *
                  byteWidth(tensor.type)
            : 0;
}

bool Manifest::trains() const {
  return std::ranges::any_of(tensors, [](const TensorInfo &tensor) {
    return tensor.role == Role::Parameter && tensor.written;
  });
}

const TensorInfo *Manifest::findTensor(std::string_view name) const {
  auto found = std::ranges::find_if(tensors, [&](const TensorInfo &tensor) {
    return tensor.name == name || std::ranges::count(tensor.aliases, name) != 0;
  });
  return found == tensors.end() ? nullptr : &*found;
}

} // namespace distopt

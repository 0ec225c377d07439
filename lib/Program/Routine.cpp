#include "distopt/Program/Routine.h"

#include "CudnnSupport.h"
#include "distopt/Program/GroupedGemm.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <algorithm>

namespace distopt {

int64_t Routine::View::bytes() const {
  int64_t total = byteWidth(type);
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    total *= strides[dim] == 0 ? 1 : sizes[dim];
  return total;
}

double Routine::bytes() const {
  if (name == GroupedGemm::kName)
    return GroupedGemm(*this).bytes();
  auto total = static_cast<double>(workspaceBytes);
  // cuDNN's backward pass takes the 16-bit gradient of each score through its
  // workspace, in as many turns as that needs.
  if (name == AttentionRoutine::kBackward && workspaceBytes > 0) {
    AttentionRoutine attention(*this);
    total = 2.0 * attention.batch * attention.heads *
            attention.band.count(attention.queries, attention.keys).value();
  }
  total *= 2;
  for (const View &view : views)
    total += view.bytes();
  return total;
}

std::optional<size_t> Routine::find(std::string_view view) const {
  auto found = std::ranges::find(views, view, &View::name);
  return found == views.end() ? std::nullopt
                              : std::optional<size_t>(found - views.begin());
}

std::optional<std::string> Routine::whyInvalid() const {
  try {
    supportOf(*this, {"cpu"});
    return std::nullopt;
  } catch (const Error &error) {
    return error.what();
  }
}

static RoutineSupport supportOnHost(const AttentionRoutine &attention) {
  using enum AttentionRoutine::Operand;
  for (const Routine::View &view : attention.routine.views)
    if (view.isWritten && view.sizes.back() > 1 && view.strides.back() != 1)
      return {"the CPU's attention writes only dense rows"};
  for (auto operand : {KeyGradient, ValueGradient})
    if (attention.has(operand) && attention.view(operand).type != DType::F32)
      return {"the CPU's attention sums gradients only in f32"};
  return {};
}

RoutineSupport supportOf(const Routine &routine, const Target &target) {
  if (routine.isCustom())
    return {};
  if (routine.name == GroupedGemm::kName) {
    std::ignore = GroupedGemm(routine);
    return {};
  }
  if (!AttentionRoutine::isNamed(routine.name))
    throw Error("no library has a routine called ", inQuotes(routine.name));
  AttentionRoutine attention(routine);
  if (attention.type() == DType::F64)
    return {"no library computes attention in f64"};
  return target.name == "cuda" ? supportByCudnn(attention, target.arch)
                               : supportOnHost(attention);
}

} // namespace distopt

#include "AttentionCall.h"

#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using distopt::nn::Attention;

namespace distopt {

static AttentionCall::View viewOf(const Attention &parts, std::string name,
                                  Value tensor, bool isMask) {
  Sizes shape = dist::shapeOf(tensor);
  int64_t batchRank = parts.batchRank();
  Sizes sizes{product(ArrayRef(shape).take_front(batchRank))};
  llvm::append_range(sizes, ArrayRef(shape).drop_front(batchRank));
  auto varies = [&](int64_t dim) {
    return !isMask || variesAlong(tensor, dim);
  };
  Sizes stored{llvm::any_of(llvm::seq(batchRank), varies) ? sizes[0] : Size(1)};
  for (int64_t dim = batchRank; dim < std::ssize(shape); ++dim)
    stored.push_back(varies(dim) ? shape[dim] : Size(1));
  Sizes strides = rowMajorStrides(stored);
  for (auto [stride, size, own] : llvm::zip(strides, sizes, stored))
    stride = own == size ? stride : Size();
  return {std::move(name), *dist::dtypeOf(getElementTypeOrSelf(tensor)), sizes,
          strides};
}

AttentionCall::AttentionCall(Operation *op) : parts(Attention::of(op)) {
  routine.name = parts.isBackward() ? AttentionRoutine::kBackward
                                    : AttentionRoutine::kForward;
  routine.attributes["scale"] = parts.scale;
  if (parts.cap)
    routine.attributes["cap"] = *parts.cap;
  if (parts.band.least != Band().least)
    routine.attributes["least"] = parts.band.least;
  if (parts.band.most != Band().most)
    routine.attributes["most"] = parts.band.most;
  for (Attention::Role role : parts.roles()) {
    tensors.push_back(parts[role]);
    views.push_back(viewOf(parts, Attention::kForms[role].name.str(),
                           parts[role], role > Attention::Lse));
  }
  for (auto [role, result] : llvm::zip(parts.resultRoles(), op->getResults())) {
    tensors.push_back(result);
    std::string name = Attention::kForms[role].name.str() +
                       (parts.isBackward() ? "_gradient" : "");
    views.emplace_back(viewOf(parts, name, result, /*isMask=*/false))
        .isWritten = true;
  }
}

Routine AttentionCall::routineAt(int64_t offset) const {
  Routine shifted = routine;
  shifted.attributes["offset"] = offset;
  for (const View &view : views)
    shifted.views.push_back({view.name, view.type, view.sizes.typical(),
                             view.strides.typical(), view.isWritten});
  return shifted;
}

RoutineSupport AttentionCall::supportOn(const Target &target) const {
  RoutineSupport all;
  for (int64_t offset :
       parts.offsets.empty() ? Shape{0} : parts.offsets.typical()) {
    RoutineSupport own = supportOf(routineAt(offset), target);
    if (!own.whyNot.empty())
      return own;
    all.workspaceBytes = std::max(all.workspaceBytes, own.workspaceBytes);
  }
  return all;
}

int64_t AttentionCall::flops() const {
  return AttentionRoutine(routineAt(parts.offsets.empty()
                                        ? 0
                                        : parts.offsets.back().typical()))
      .flops();
}

} // namespace distopt

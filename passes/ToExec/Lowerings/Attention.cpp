// Lowers an attention to a library call that reads its operands where they lie,
// through any transposes, slices and broadcasts. An operand that is no strided
// view, or whose strides the library does not take, is copied first.

#include "ExternalModels.h"
#include "passes/ToExec/Attention/AttentionCall.h"

#include <set>

using namespace mlir;
using distopt::exec::Buffer;
using distopt::exec::Index;
using distopt::exec::Indices;
using distopt::exec::KernelBuilder;
using distopt::exec::Lowering;

namespace distopt::nn {
namespace {

class AttentionLowering {
public:
  AttentionLowering(Operation *op, Lowering &lowering)
      : call(op), lowering(lowering) {
    auto names = cast<ArrayAttr>(op->getDiscardableAttr(exec::kLibrary));
    target = {cast<StringAttr>(names[0]).str(),
              cast<StringAttr>(names[1]).str()};
  }

  void run() {
    ImplicitLocOpBuilder &builder = lowering.builder();
    SmallVector<Value> reads, writes;
    SmallVector<StringRef> names;
    for (auto [view, tensor] : llvm::zip(call.views, call.tensors)) {
      names.push_back(view.name);
      if (view.isWritten)
        writes.push_back(lowering.view(lowering.define(tensor), 0, view.sizes,
                                       view.strides));
      else if (Value inPlace = readInPlace(view, tensor))
        reads.push_back(inPlace);
      else
        reads.push_back(pack(view, tensor));
    }
    Value workspace;
    if (int64_t bytes = call.supportOn(target).workspaceBytes)
      workspace = lowering.flatView(
          lowering.allocate(RankedTensorType::get(bytes, builder.getI8Type())));
    exec::LibraryCallOp::create(
        builder, call.routine.name, settings(), builder.getStrArrayAttr(names),
        reads, writes, workspace, ValueRange(), call.flops(), call.parts.axes);
  }

private:
  /// Returns the tensor's indices for the view's, whose batch dims are merged.
  /// A dim with a stride of 0 is read at its first element.
  Indices indicesIn(Value tensor, KernelBuilder &kernel,
                    const Indices &at) const {
    Indices own = kernel.unflatten(
        at[0],
        ArrayRef(dist::shapeOf(tensor)).take_front(call.parts.batchRank()));
    own.append(at.begin() + 1, at.end());
    return own;
  }

  static Sizes distinctSizesOf(const AttentionCall::View &view) {
    Sizes sizes;
    for (auto [size, stride] : llvm::zip(view.sizes, view.strides))
      sizes.push_back(stride == 0 ? 1 : size);
    return sizes;
  }

  Value readInPlace(AttentionCall::View &view, Value tensor) {
    KernelBuilder probe(lowering);
    Indices at = probe.addLoops(distinctSizesOf(view));
    std::optional<exec::Access> access =
        probe.locate(tensor, indicesIn(tensor, probe, at));
    if (!access)
      return {};
    Index position = probe.space().resolve(access->position);
    Sizes strides = view.strides;
    for (auto [stride, index] : llvm::zip(strides, at)) {
      // A reshape may have split the dim's loop, and its parts must still be in
      // step.
      std::set<Size> found;
      for (auto [loop, scale] : probe.space().resolve(index).loops)
        found.insert(position.scaleOf(loop) % scale == 0
                         ? position.scaleOf(loop) / scale
                         : Size(-1));
      if (found.size() > 1 ||
          (!found.empty() && found.begin()->magnitude() < 0))
        return {};
      stride = found.empty() ? stride : *found.begin();
    }
    // Vendors' kernels load 16 bytes at a time, and all read dense rows
    // fastest.
    constexpr int64_t kAlignment = 16;
    bool isOfTokens =
        view.sizes.size() == 4 && view.name != "mask" && view.name != "bias";
    if ((target.name == "cuda" &&
         (access->buffer.offset + position.constant * byteWidth(view.type)) %
                 kAlignment !=
             0) ||
        (isOfTokens && strides.back() != 1))
      return {};
    std::swap(strides, view.strides);
    if (call.supportOn(target).whyNot.empty())
      return lowering.view(access->buffer, position.constant, view.sizes,
                           view.strides);
    view.strides = strides;
    return {};
  }

  Value pack(const AttentionCall::View &view, Value tensor) {
    Sizes sizes = distinctSizesOf(view);
    Buffer buffer = lowering.allocate(
        dist::tensorType(sizes, getElementTypeOrSelf(tensor)));
    KernelBuilder kernel(lowering);
    Indices at = kernel.addLoops(sizes);
    kernel.store(buffer, at,
                 kernel.element(tensor, indicesIn(tensor, kernel, at)));
    kernel.launch();
    return lowering.view(buffer, 0, view.sizes, view.strides);
  }

  DictionaryAttr settings() const {
    Builder &builder = lowering.builder();
    NamedAttrList all;
    for (const auto &[key, value] : call.routine.attributes) {
      if (const auto *whole = std::get_if<int64_t>(&value))
        all.set(key, builder.getI64IntegerAttr(*whole));
      else
        all.set(key, builder.getF64FloatAttr(std::get<double>(value)));
    }
    if (call.parts.axes)
      all.set("offset",
              dist::sizesAttr(builder.getContext(), call.parts.offsets));
    else if (!call.parts.offsets.empty())
      all.set("offset",
              dist::sizeAttr(builder.getContext(), call.parts.offsets[0]));
    return all.getDictionary(builder.getContext());
  }

  AttentionCall call;
  Lowering &lowering;
  Target target;
};

} // namespace

// A mask that must be copied is computed only where it varies.
static bool fuses(AttentionOp op, unsigned operand) {
  return op.isMaskOperand(operand);
}
static bool fuses(AttentionGradientOp op, unsigned operand) {
  return op.isMaskOperand(operand);
}

static void lowerOp(AttentionOp op, Lowering &lowering) {
  AttentionLowering(op, lowering).run();
}
static void lowerOp(AttentionGradientOp op, Lowering &lowering) {
  AttentionLowering(op, lowering).run();
}

void attachAttention(MLIRContext &context) {
  exec::attach<exec::AsBuffers, AttentionOp, AttentionGradientOp>(context);
}

} // namespace distopt::nn

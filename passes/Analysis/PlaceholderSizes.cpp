// Runs a pass that knows only static shapes on a program with dynamic
// dims. Each `?` becomes a prime before the pass, and each multiple of that
// prime becomes `?` afterwards. With the prime 1009, take a reshape that merges
// two dims:
//
//   the pass builds   tensor<1009x4x8xf32> -> tensor<4036x8xf32>
//   and that becomes  tensor<?x4x8xf32>    -> tensor<?x8xf32>

#include "PlaceholderSizes.h"

#include "TensorLimits.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

void resizeAll(ModuleOp module, const Resize &resize) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](RankedTensorType type) {
    Sizes shape = shapeOf(type), other = shape.resized(resize);
    return other == shape ? type : withShape(type, other);
  });
  module.walk([&](Operation *op) {
    replacer.replaceElementsIn(op, /*replaceAttrs=*/isa<func::FuncOp>(op),
                               /*replaceLocs=*/false, /*replaceTypes=*/true);
  });
}

/// A literal has a static shape, so one that is to be dynamic is a broadcast.
void broadcastSplats(ModuleOp module) {
  module.walk([&](nn::ConstantOp op) {
    if (llvm::none_of(shapeOf(op),
                      [&](Size size) { return isDynamic(op, size); }))
      return;
    InheritingBuilder builder(op);
    nn::Expr scalar = nn::Expr::splat(
        builder, withShape(op.getType(), Sizes()),
        cast<TypedAttr>(op.getValue().getSplatValue<Attribute>()));
    Operation *spread = Value(scalar.broadcast(shapeOf(op))).getDefiningOp();
    spread->setDiscardableAttrs(op->getDiscardableAttrDictionary());

    op->replaceAllUsesWith(spread);
    op.erase();
  });
}

/// The first prime from `least` on that divides no size in the module.
int64_t findPlaceholderSize(ModuleOp module, int64_t least) {
  DenseSet<int64_t> sizes;
  resizeAll(module, [&](Size size) {
    if (size.isStatic() && size > 0)
      sizes.insert(size);
    return size;
  });
  if (MeshAttr mesh = getMesh(module))
    sizes.insert(mesh.getValue().numRanks());
  auto fits = [&](int64_t candidate) {
    for (int64_t divisor = 2; divisor * divisor <= candidate; ++divisor)
      if (candidate % divisor == 0)
        return false;
    return llvm::none_of(sizes,
                         [&](int64_t size) { return size % candidate == 0; });
  };
  while (!fits(least))
    ++least;
  return least;
}

LogicalResult runWith(int64_t placeholder, ModuleOp module, PassBody body) {
  module->setAttr(kPlaceholderSize,
                  Builder(module).getI64IntegerAttr(placeholder));
  resizeAll(module, [&](Size size) {
    return size == kDynamic ? Size(placeholder) : size;
  });
  if (failed(body(module)))
    return failure();
  broadcastSplats(module);
  resizeAll(module, [&](Size size) {
    return isDynamic(module, size) ? Size(kDynamic) : size;
  });
  module->removeAttr(kPlaceholderSize);
  return success();
}

/// This size is larger than the usual mesh axis, and small enough for three
/// such dims in one tensor.
constexpr int64_t kLeastPlaceholderSize = 1009;

} // namespace

bool hasDynamicDims(ModuleOp module) {
  auto main = module.lookupSymbol<func::FuncOp>("main");
  return main && llvm::any_of(main.getArgumentTypes(), hasUnnamedDim);
}

LogicalResult runWithPlaceholders(ModuleOp module, PassBody body) {
  if (!hasDynamicDims(module))
    return body(module);
  if (failed(checkSizes(module)))
    return failure();
  return runWith(findPlaceholderSize(module, kLeastPlaceholderSize), module,
                 body);
}

} // namespace distopt

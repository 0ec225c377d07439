// Runs a pass that knows only static shapes on a program with dynamic dims.
// Each `?` becomes a prime before the pass, and each multiple of that prime
// becomes `?` afterwards. With the prime 1009, take a reshape that merges two
// dims:
//
//   the pass builds   tensor<1009x4x8xf32> -> tensor<4036x8xf32>
//   and that becomes  tensor<?x4x8xf32>    -> tensor<?x8xf32>
//
// A pass could also write the prime into the program, as the divisor 1009 of a
// mean. `runForAnySize` catches that: it runs the pass on a clone with a second
// prime, 2027, and refuses the first op that differs between the two results.

#include "PlaceholderSizes.h"

#include "TensorLimits.h"
#include "distopt/NN/Expr.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

using Resize = function_ref<int64_t(int64_t)>;

DenseI64ArrayAttr resized(DenseI64ArrayAttr shape, Resize resize) {
  return DenseI64ArrayAttr::get(
      shape.getContext(), llvm::map_to_vector(shape.asArrayRef(), resize));
}

/// Besides types, exchanges and signatures hold global shapes.
void resizeAttributes(Operation *op, Resize resize) {
  if (auto exchange = dyn_cast<ExchangeOp>(op)) {
    exchange.setShapeAttr(resized(exchange.getShapeAttr(), resize));
    if (IndexMapAttr attr = exchange.getMapAttr()) {
      IndexMap map = attr.getValue();
      for (DimMap &dim : map)
        dim.size = resize(dim.size);
      exchange.setMapAttr(IndexMapAttr::get(op->getContext(), map));
    }
  }
  auto function = dyn_cast<func::FuncOp>(op);
  for (unsigned i = 0; function && i < function.getNumArguments(); ++i)
    if (auto shape = function.getArgAttrOfType<DenseI64ArrayAttr>(i, kShape))
      function.setArgAttr(i, kShape, resized(shape, resize));
  for (unsigned i = 0; function && i < function.getNumResults(); ++i)
    if (auto shape = function.getResultAttrOfType<DenseI64ArrayAttr>(i, kShape))
      function.setResultAttr(i, kShape, resized(shape, resize));
}

void resizeAll(ModuleOp module, Resize resize) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](RankedTensorType type) {
    return type.clone(llvm::map_to_vector(type.getShape(), resize));
  });
  module.walk([&](Operation *op) {
    replacer.replaceElementsIn(op, /*replaceAttrs=*/isa<func::FuncOp>(op),
                               /*replaceLocs=*/false, /*replaceTypes=*/true);
    resizeAttributes(op, resize);
  });
}

/// A literal has a static shape, so one that is to be dynamic is a broadcast.
void broadcastSplats(ModuleOp module) {
  module.walk([&](nn::ConstantOp op) {
    if (llvm::none_of(shapeOf(op),
                      [&](int64_t size) { return isDynamic(op, size); }))
      return;
    InheritingBuilder builder(op);
    nn::Expr scalar = nn::Expr::splat(
        builder, op.getType().clone(Shape()),
        cast<TypedAttr>(op.getValue().getSplatValue<Attribute>()));
    Operation *spread = Value(scalar.broadcast(shapeOf(op))).getDefiningOp();
    spread->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    if (getSharding(op.getResult())) {
      setLayouts(Value(scalar).getDefiningOp(), getMesh(op), Layout());
      setNeeds(spread, getMesh(op), Layout());
    }
    op->replaceAllUsesWith(spread);
    op.erase();
  });
}

/// The first prime from `least` on that divides no size in the module.
int64_t findPlaceholderSize(ModuleOp module, int64_t least) {
  DenseSet<int64_t> sizes;
  resizeAll(module, [&](int64_t size) {
    if (size > 0)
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
  resizeAll(module, [&](int64_t size) {
    return size == kDynamic ? placeholder : size;
  });
  if (failed(body(module)))
    return failure();
  broadcastSplats(module);
  resizeAll(module, [&](int64_t size) {
    return isDynamic(module, size) ? kDynamic : size;
  });
  module->removeAttr(kPlaceholderSize);
  return success();
}

SmallVector<Operation *> allOpsOf(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) { ops.push_back(op); });
  return ops;
}

/// This size is larger than the usual mesh axis, and small enough for three
/// such dims in one tensor.
constexpr int64_t kLeastPlaceholderSize = 1009;

} // namespace

bool hasDynamicDims(ModuleOp module) {
  auto main = module.lookupSymbol<func::FuncOp>("main");
  return main && llvm::any_of(main.getArgumentTypes(), [](Type type) {
           auto tensor = dyn_cast<RankedTensorType>(type);
           return tensor && !tensor.hasStaticShape();
         });
}

LogicalResult runWithPlaceholders(ModuleOp module, PassBody body) {
  if (!hasDynamicDims(module))
    return body(module);
  if (failed(checkSizes(module)))
    return failure();
  return runWith(findPlaceholderSize(module, kLeastPlaceholderSize), module,
                 body);
}

LogicalResult runForAnySize(ModuleOp module, PassBody body) {
  if (failed(checkSizes(module)))
    return failure();
  if (!hasDynamicDims(module))
    return body(module);
  OwningOpRef<ModuleOp> other = module.clone();
  int64_t first = findPlaceholderSize(module, kLeastPlaceholderSize);
  int64_t second = findPlaceholderSize(module, 2 * first);
  if (failed(runWith(first, module, body)) ||
      failed(runWith(second, *other, body)))
    return failure();
  for (auto [own, theirs] : llvm::zip(allOpsOf(module), allOpsOf(*other)))
    if (own->getName() != theirs->getName() ||
        own->getResultTypes() != theirs->getResultTypes() ||
        own->getAttrDictionary() != theirs->getAttrDictionary())
      return emitError(own->getLoc(),
                       "this needs to know the size of a dynamic "
                       "dim; give the program static shapes first");
  return success();
}

} // namespace distopt

#include "distopt/NN/Expr.h"

#include "Sizes.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/ElementTypes.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace distopt::nn {

SmallVector<int64_t> otherDims(int64_t rank, ArrayRef<int64_t> dims) {
  return llvm::filter_to_vector(llvm::seq(rank), [&](int64_t dim) {
    return !llvm::is_contained(dims, dim);
  });
}

Expr Expr::splat(ImplicitLocOpBuilder &builder, Type tensor,
                 TypedAttr element) {
  return {builder, ConstantOp::create(builder, tensor,
                                      ConstantOp::splatFor(tensor, element))};
}

Expr Expr::splat(ImplicitLocOpBuilder &builder, Type tensor, double element) {
  return splat(builder, tensor,
               scalarAttr(getElementTypeOrSelf(tensor), element));
}

Expr Expr::splat(ImplicitLocOpBuilder &builder, Type tensor, Size element) {
  if (element.isStatic())
    return splat(builder, tensor, static_cast<double>(element.value()));
  auto scalar = RankedTensorType::get({}, builder.getI64Type());
  return Expr(builder, NamedSizeOp::create(builder, scalar, element))
      .convert(getElementTypeOrSelf(tensor))
      .broadcast(dist::shapeOf(tensor));
}

Expr Expr::iota(ImplicitLocOpBuilder &builder, const Sizes &shape,
                int64_t dim) {
  auto type = dist::tensorType(shape, builder.getI64Type());
  return {builder, IotaOp::create(builder, type, dim)};
}

TypedAttr Expr::splatValue() const {
  SplatElementsAttr known;
  return matchPattern(value, m_Constant(&known))
             ? cast<TypedAttr>(known.getSplatValue<Attribute>())
             : TypedAttr();
}

bool Expr::isIotaAlong(int64_t dim) const {
  auto convert = value.getDefiningOp<ConvertOp>();
  auto iota =
      (convert ? Value(convert.getInput()) : value).getDefiningOp<IotaOp>();
  return iota && std::cmp_equal(iota.getDim(), dim);
}

Expr Expr::convert(Type element) const {
  if (element == elementType())
    return *this;
  return with(ConvertOp::create(*builder, type().clone(element), value));
}

Expr Expr::bitcast(Type element) const {
  if (element == elementType())
    return *this;
  return with(BitcastOp::create(*builder, type().clone(element), value));
}

Expr Expr::compare(Comparison comparison, Value other) const {
  return with(CompareOp::create(*builder, comparison, value, other));
}

Expr Expr::isIndexBelow(Size bound) const {
  return compare(Comparison::ge, 0)
      .apply<AndOp>(Value(compare(Comparison::lt, bound)));
}

Expr Expr::sizes() const {
  auto scalar = RankedTensorType::get({}, builder->getI64Type());
  SmallVector<Value> each;
  for (int64_t dim = 0; dim < rank(); ++dim)
    each.push_back(
        with(builder->createOrFold<SizeOp>(scalar, value, dim)).reshape({1}));
  return with(ConcatOp::create(*builder, scalar.clone(rank()), each, 0));
}

Expr Expr::reshape(const Sizes &shape) const {
  if (shape == this->shape())
    return *this;
  return with(
      ReshapeOp::create(*builder, dist::withShape(type(), shape), value));
}

Expr Expr::transpose(ArrayRef<int64_t> permutation) const {
  Sizes permuted;
  for (int64_t dim : permutation)
    permuted.push_back(dist::shapeOf(type())[dim]);
  return with(TransposeOp::create(*builder, dist::withShape(type(), permuted),
                                  value, permutation));
}

Expr Expr::slice(const Sizes &shape, const Sizes &starts,
                 ArrayRef<int64_t> steps) const {
  return with(SliceOp::create(*builder, dist::withShape(type(), shape), value,
                              starts, steps));
}

Expr Expr::narrow(int64_t dim, Size first, Size count, int64_t step) const {
  Sizes sizes = shape(), starts(rank(), 0);
  Shape steps(rank(), 1);
  sizes[dim] = count;
  starts[dim] = first;
  steps[dim] = step;
  return slice(sizes, starts, steps);
}

static SmallVector<Value> startsAlong(int64_t rank, int64_t dim, Expr start) {
  SmallVector<Value> starts(rank, start.like(0));
  starts[dim] = start;
  return starts;
}

Expr Expr::narrowAt(int64_t dim, Expr start, Size count) const {
  Sizes sizes = shape();
  sizes[dim] = count;
  return with(DynamicSliceOp::create(*builder, dist::withShape(type(), sizes),
                                     value, startsAlong(rank(), dim, start)));
}

Expr Expr::updateAt(int64_t dim, Expr start, Value part) const {
  return apply<UpdateSliceOp>(part, startsAlong(rank(), dim, start));
}

Expr Expr::placeOver(Expr rest, const Sizes &shape, const Sizes &starts,
                     ArrayRef<int64_t> steps) const {
  auto padded = [&](Expr part, TypedAttr fill) {
    return with(PadOp::create(*builder, dist::withShape(part.type(), shape),
                              part, starts, steps, fill));
  };
  if (TypedAttr fill = rest.splatValue())
    return padded(*this, fill);
  Type flag = builder->getI1Type();
  Expr isOwn =
      padded(splat(*builder, type().clone(flag), 1), scalarAttr(flag, 0));
  Expr own = padded(*this, scalarAttr(elementType(), 0));
  return isOwn.select(own,
                      rest.shape() == shape ? rest : rest.broadcast(shape));
}

Expr Expr::reverse(int64_t dim) const {
  Size size = dist::shapeOf(type())[dim];
  return narrow(dim, size - 1, size, -1);
}

Expr Expr::take(int64_t dim, Value indices) const {
  std::string all = EinsumSpec::leadingLetters(rank()), table = all;
  table[dim] = '*';
  Sizes taken = shape();
  taken[dim] = dist::shapeOf(indices)[0];
  return with(GatherOp::create(*builder, dist::withShape(type(), taken),
                               EinsumSpec::join(table, Twine(all[dim]), all),
                               value, indices));
}

Expr Expr::reduce(Reduction reduction, ArrayRef<int64_t> dims) const {
  Sizes kept;
  for (int64_t dim : otherDims(rank(), dims))
    kept.push_back(dist::shapeOf(type())[dim]);
  return with(ReduceOp::create(*builder, dist::withShape(type(), kept),
                               reduction, value, dims));
}

Expr Expr::repeat(const Sizes &shape, ArrayRef<int64_t> dims) const {
  if (dims.empty())
    return *this;
  return with(BroadcastOp::create(*builder, dist::withShape(type(), shape),
                                  value, otherDims(std::ssize(shape), dims)));
}

Expr Expr::broadcast(const Sizes &shape) const {
  return repeat(shape, otherDims(std::ssize(shape), {}));
}

Expr Expr::matmul(const std::string &spec, Value other) const {
  EinsumSpec letters(spec);
  Sizes lhs = shape(), rhs = dist::shapeOf(other), result;
  for (char letter : letters.result)
    result.push_back(letters.lhs.contains(letter)
                         ? lhs[letters.lhs.find(letter)]
                         : rhs[letters.rhs.find(letter)]);
  return with(MatmulOp::create(*builder, dist::withShape(type(), result), spec,
                               value, other));
}

/// Fills the body of a new loop, whose inputs so far are the carried values.
template <typename Loop>
static SmallVector<Value> fillLoop(ImplicitLocOpBuilder &builder, Loop loop,
                                   ValueRange carried, LoopBody body) {
  OpBuilder::InsertionGuard guard(builder);
  // The ops of a body have the loop's place, and none of their own.
  OpBuilder::Listener *listener = builder.getListener();
  builder.setListener(nullptr);
  Block *block =
      builder.createBlock(&loop.getRegion(), {}, carried.getTypes(),
                          SmallVector<Location>(carried.size(), loop.getLoc()));
  YieldOp::create(builder, body(block->getArguments()));
  builder.setListener(listener);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
    if (isOpTriviallyDead(&op))
      op.erase();

  IRRewriter rewriter(builder.getContext());
  loop.getInputsMutable().append(makeRegionIsolatedFromAbove(
      rewriter, loop.getRegion(), [](Operation *op) {
        return op->hasTrait<Rematerializable>() ||
               isa<TransposeOp, ReshapeOp, SliceOp>(op);
      }));
  loop.getRegion().walk(
      [](Operation *op) { op->removeDiscardableAttr(dist::kPlace); });
  return loop.getResults();
}

SmallVector<Value> buildLoop(ImplicitLocOpBuilder &builder, Size count,
                             ValueRange carried, LoopBody body) {
  return fillLoop(builder,
                  ForOp::create(builder, carried.getTypes(), count, carried),
                  carried, body);
}

SmallVector<Value> buildUnlikelyLoop(ImplicitLocOpBuilder &builder,
                                     ValueRange carried, LoopBody body) {
  return fillLoop(
      builder,
      WhileOp::create(builder, carried.getTypes(), carried, /*unlikely=*/true),
      carried, body);
}

std::string lettersOf(ArrayRef<int64_t> dims) {
  std::string letters;
  for (int64_t dim : dims)
    letters += static_cast<char>('a' + dim);
  return letters;
}

} // namespace distopt::nn

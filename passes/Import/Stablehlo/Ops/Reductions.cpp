#include "Reductions.h"

#include "Comparator.h"
#include "Families.h"
#include "Trees.h"
#include "distopt/NN/ElementTypes.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

Tuple startingFrom(const Body &body, const Tuple &initial, const Tuple &x) {
  std::optional<Reduction> reduction = body.reduction();
  if (reduction &&
      initial[0].splatValue() == identityOf(*reduction, x[0].elementType()))
    return x;
  return body(broadcast(initial, x[0].shape()), x);
}

Tuple reduceBy(const Body &body, const Tuple &initial, const Tuple &x,
               const Shape &dims) {
  if (std::optional<Reduction> reduction = body.reduction())
    return startingFrom(body, initial, {x[0].reduce(*reduction, dims)});
  if (product(x[0].shape()) != 0)
    return startingFrom(body, initial, fold(x, dims, body));
  Sizes kept;
  for (int64_t dim : otherDims(x[0].rank(), dims))
    kept.push_back(x[0].shape()[dim]);
  return broadcast(initial, kept);
}

/// Whether the op reduces values with their positions, as `jnp.argmax` does for
/// a maximum and `jnp.argmin` for a minimum.
static bool findsPosition(ForeignOp op, const Body &body, const Shape &dims,
                          Reduction extreme) {
  std::string expected =
      concat(extreme == Reduction::Max ? "GT" : "LT",
             "(0,2) NE(0,0) or(4,5) EQ(0,2) LT(1,3) and(7,8) or(6,9) "
             "select(6,0,2) select(10,1,3) return(11,12)");
  return op.op->getNumResults() == 2 && body.text() == expected &&
         dims.size() == 1 && product(op.operand(0).shape()) != 0 &&
         op.operand(1).isIotaAlong(dims[0]) &&
         op.operand(2).splatValue() ==
             identityOf(extreme, op.type().getElementType()) &&
         op.operand(3).splatValue() ==
             scalarAttr(op.type(1).getElementType(), 0);
}

static Expr positionOf(ForeignOp op, Reduction extreme, Expr x, int64_t dim) {
  if (extreme == Reduction::Min)
    x = descending(x);
  Sizes shape = x.shape();
  shape.erase(shape.begin() + dim);
  return op
      .create<ArgmaxOp>(dist::tensorType(shape, op.builder.getI64Type()), x,
                        dim)
      .convert(op.type(1).getElementType());
}

static FailureOr<Tuple> reduce(ForeignOp op) {
  Tuple x, initial;
  Shape dims;
  if (readTuple(op, 0, x) || readScalars(op, x.size(), initial))
    return failure();
  FailureOr<Body> body = Body::readCombiner(op, x);
  if (failed(body) || op.readDims("dimensions", x[0].rank(), dims))
    return failure();
  // The specification leaves open how often the initial value counts. As in
  // XLA, it counts once, or not at all if there is nothing to combine.
  if (dims.empty())
    return x;
  std::ranges::sort(dims);
  for (Reduction extreme : {Reduction::Max, Reduction::Min})
    if (findsPosition(op, *body, dims, extreme))
      return Tuple{x[0].reduce(extreme, dims),
                   positionOf(op, extreme, x[0], dims[0])};
  return reduceBy(*body, initial, x, dims);
}

void addReductionConverters(Converters &converters) {
  converters.add("reduce", 2, reduce);
}

} // namespace distopt::stablehlo

// A convolution is a matmul of its input's windows and its kernel, with the
// groups as a batch dim.

#include "Contractions.h"
#include "Slides.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

/// Reads a layout such as `b, 0, 1, f`. It gives the dim of the first of
/// `letters`, the spatial dims, and the dim of the second.
static Shape readOrder(StringRef layout, StringRef letters, int64_t rank) {
  SmallVector<StringRef> names;
  layout.split(names, ',');
  for (StringRef &name : names)
    name = name.trim();
  Shape order;
  for (int64_t role = 0; role < std::max<int64_t>(rank, 2); ++role) {
    std::string name = role == 0          ? letters.take_front().str()
                       : role >= rank - 1 ? letters.take_back().str()
                                          : std::to_string(role - 1);
    if (std::ssize(names) != rank || !llvm::is_contained(names, name))
      throw Error("needs a layout of ", rank, " dims that has '", name,
                  "', not [", layout.str(), "]");
    order.push_back(llvm::find(names, name) - names.begin());
  }
  return order;
}

/// Those of the input, the kernel and the result.
static std::array<Shape, 3> readOrders(ForeignOp op) {
  static const llvm::Regex kForm(
      R"(^conv< *\[([^]]*)\] *x *\[([^]]*)\] *-> *\[([^]]*)\] *>$)");
  SmallVector<StringRef> parts;
  if (!kForm.match(opaqueText(op.op->getAttr("dimension_numbers")), &parts))
    throw Error("needs dimension_numbers like [b, 0, f]x[0, i, o]->[b, 0, f]");
  int64_t rank = op.type().getRank();
  if (op.operand(0).rank() != rank || op.operand(1).rank() != rank)
    throw Error("needs operands of its result's rank");
  return {readOrder(parts[1], "bf", rank), readOrder(parts[2], "io", rank),
          readOrder(parts[3], "bf", rank)};
}

/// Takes the groups out of `dim`, and puts them before all dims.
static Expr splitGroups(Expr x, int64_t dim, int64_t groups) {
  Shape shape = x.shape();
  if (shape[dim] % groups != 0)
    throw Error("cannot split a dim of ", shape[dim], " into ", groups,
                " groups");
  shape[dim] /= groups;
  shape.insert(shape.begin() + dim, groups);
  SmallVector<int64_t> order = otherDims(std::ssize(shape), dim);
  order.insert(order.begin(), dim);
  return x.reshape(shape).transpose(order);
}

/// Puts the groups back into the last dim.
static Expr joinGroups(Expr x) {
  SmallVector<int64_t> order = otherDims(x.rank(), 0);
  order.insert(order.end() - 1, 0);
  x = x.transpose(order);
  Shape shape = x.shape();
  shape.end()[-2] *= shape.back();
  shape.pop_back();
  return x.reshape(shape);
}

/// With the input as `[group, batch, positions..., in, taps...]` and the kernel
/// as `[group, in, taps..., out]`.
static std::string specOf(int64_t spatialDims) {
  std::string positions, taps;
  for (int64_t dim = 0; dim < spatialDims; ++dim) {
    positions += static_cast<char>('A' + dim);
    taps += static_cast<char>('z' - dim);
  }
  return concat("ab", positions, "c", taps, ",ac", taps, "d->ab", positions,
                "d");
}

Expr convolution(ForeignOp op) {
  auto [inputOrder, kernelOrder, resultOrder] = readOrders(op);
  int64_t last = op.type().getRank() - 1;
  int64_t featureGroups = op.integer("feature_group_count"),
          batchGroups = op.integer("batch_group_count");
  if (std::min(featureGroups, batchGroups) != 1)
    throw Error("needs positive group counts, of which one is 1");
  int64_t groups = featureGroups * batchGroups;
  Expr input = splitGroups(op.operand(0).transpose(inputOrder),
                           batchGroups > 1 ? 0 : last, groups);
  Expr kernel = splitGroups(op.operand(1).transpose(kernelOrder), last, groups);

  SmallVector<int64_t> spatial = otherDims(input.rank(), {0, 1, last + 1});
  Shape taps;
  for (int64_t dim : spatial)
    taps.push_back(kernel.shape()[dim]);
  if (Attribute given = op.op->getAttr("window_reversal")) {
    auto flags = dyn_cast<DenseBoolArrayAttr>(given);
    if (!flags || flags.size() != std::ssize(spatial))
      throw Error("needs ", spatial.size(), " booleans for window_reversal");
    for (auto [dim, reversed] : llvm::zip(spatial, flags.asArrayRef()))
      kernel = reversed ? kernel.reverse(dim) : kernel;
  }

  Type element = productType(op);
  auto multiply = [&](const Tuple &windows, ArrayRef<Taps> chosen) -> Tuple {
    Tuple part{kernel};
    for (auto [dim, some] : llvm::zip(spatial, chosen))
      part = take(part, dim, some.first, some.count, some.step);
    return {windows[0]
                .convert(element)
                .matmul(specOf(std::ssize(spatial)), part[0].convert(element))
                .convert(op.type().getElementType())};
  };
  Tuple result = mapWindows(
      {input}, {Expr::splat(op.builder, input.type().clone(Shape()), 0)},
      readSlides(op, input.shape(), spatial, taps, "lhs_dilation",
                 "rhs_dilation"),
      multiply);
  return joinGroups(result[0]).transpose(invertPermutationVector(resultOrder));
}

} // namespace distopt

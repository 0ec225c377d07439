#include "Contractions.h"

#include "Families.h"
using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

Type productType(ForeignOp op) {
  Type type = op.type().getElementType(), f32 = op.builder.getF32Type();
  if (type.isInteger(1))
    return f32;
  for (size_t number : {0, 1}) {
    Type own = op.operand(number).elementType();
    if (isa<FloatType>(own) && own != type && !type.isF64())
      type = own.isF64() ? own : f32;
  }
  return type;
}

/// The result has the batch dims, then the lhs's other dims, then the rhs's.
static FailureOr<Expr> dotGeneral(ForeignOp op) {
  Type element = productType(op);
  Expr lhs = op.operand(0).convert(element),
       rhs = op.operand(1).convert(element);
  std::string left = nn::lettersOf(nn::otherDims(lhs.rank(), {})), right,
              result;
  for (int64_t dim = 0; dim < rhs.rank(); ++dim)
    right += static_cast<char>('A' + dim);
  for (StringRef kind : {"batching", "contracting"}) {
    auto read = [&](const char *side, Expr operand, Shape &dims) {
      return op.readDims("dot_dimension_numbers",
                         concat(side, kind.str(), "_dimensions"),
                         operand.rank(), dims);
    };
    Shape lhsDims, rhsDims;
    if (read("lhs_", lhs, lhsDims) || read("rhs_", rhs, rhsDims))
      return failure();
    if (lhsDims.size() != rhsDims.size())
      return op.refuse("needs as many ", kind.str(), " dims on both sides");
    for (auto [own, other] : llvm::zip(lhsDims, rhsDims)) {
      if (op.converters.ties.require({lhs.shape()[own]}, {rhs.shape()[other]}))
        return failure();
      right[other] = left[own];
      if (kind == "batching")
        result += left[own];
    }
  }
  for (char letter : left + right)
    if (StringRef(left).contains(letter) != StringRef(right).contains(letter))
      result += letter;
  return lhs.matmul(concat(left, ",", right, "->", result), rhs)
      .convert(op.type().getElementType());
}

/// Takes rows in groups with a stack of matrices, and the gradient of that
/// stack, which contracts the rows.
static FailureOr<Expr> raggedDot(ForeignOp op) {
  Type element = productType(op);
  Expr lhs = op.operand(0).convert(element),
       rhs = op.operand(1).convert(element), sizes = op.operand(2);
  auto read = [&](StringRef field, Expr operand, Shape &dims) {
    return op.readDims("ragged_dot_dimension_numbers",
                       (field + "_dimensions").str(), operand.rank(), dims);
  };
  Shape ragged, groups, left, right, batch;
  if (read("lhs_ragged", lhs, ragged) || read("rhs_group", rhs, groups) ||
      read("lhs_contracting", lhs, left) ||
      read("rhs_contracting", rhs, right) || read("lhs_batching", lhs, batch))
    return failure();
  bool givesMatrices = ragged == left;
  if (!isa<FloatType>(element) || lhs.rank() != 2 ||
      rhs.rank() != (givesMatrices ? 2 : 3) || sizes.rank() != 1 ||
      !sizes.elementType().isInteger() || !batch.empty() ||
      ragged.size() != 1 || left.size() != 1 || right.size() != 1 ||
      groups.size() != (givesMatrices ? 0 : 1) || groups == right)
    return op.refuse(
        "is supported only on matrices of floats, with no batch dims");
  auto ledBy = [](Expr tensor, Shape dims) {
    llvm::append_range(dims, otherDims(tensor.rank(), dims));
    return llvm::is_sorted(dims) ? tensor : tensor.transpose(dims);
  };
  lhs = ledBy(lhs, ragged);
  rhs = ledBy(rhs, givesMatrices ? right : Shape{groups[0], right[0]});
  Sizes shape{lhs.shape()[0], rhs.shape().back()};
  if (givesMatrices)
    shape = {sizes.shape()[0], lhs.shape()[1], shape[1]};
  if (givesMatrices
          ? lhs.shape()[0] != rhs.shape()[0]
          : Sizes{sizes.shape()[0], lhs.shape()[1], shape[1]} != rhs.shape())
    return op.refuseAttributes();
  Expr ends =
      sizes.convert(op.builder.getI64Type()).apply<CumsumOp>(uint64_t{0});
  return op
      .create<GroupedMatmulOp>(dist::withShape(lhs.type(), shape),
                               givesMatrices ? "pk,pn->*kn" : "pk,*kn->pn",
                               Value(lhs), Value(rhs), Value(ends), Value(),
                               IntegerAttr())
      .convert(op.type().getElementType());
}

void addContractionConverters(Converters &converters) {
  converters.add("chlo.ragged_dot", 3, raggedDot);
  converters.add("dot_general", 2, dotGeneral);
  converters.add("convolution", 2, convolution);
}

} // namespace distopt::stablehlo

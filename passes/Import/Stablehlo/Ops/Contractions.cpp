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

void addContractionConverters(Converters &converters) {
  converters.add("dot_general", 2, dotGeneral);
  converters.add("convolution", 2, convolution);
}

} // namespace distopt::stablehlo

#include "Contractions.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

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
static Expr dotGeneral(ForeignOp op) {
  Type element = productType(op);
  Expr lhs = op.operand(0).convert(element),
       rhs = op.operand(1).convert(element);
  std::string left = nn::lettersOf(nn::otherDims(lhs.rank(), {})), right,
              result;
  for (int64_t dim = 0; dim < rhs.rank(); ++dim)
    right += static_cast<char>('A' + dim);
  for (StringRef kind : {"batching", "contracting"}) {
    auto dimsOf = [&](const char *side, Expr operand) {
      return op.dims("dot_dimension_numbers",
                     concat(side, kind.str(), "_dimensions"), operand.rank());
    };
    Shape lhsDims = dimsOf("lhs_", lhs), rhsDims = dimsOf("rhs_", rhs);
    if (lhsDims.size() != rhsDims.size())
      throw Error("needs as many ", kind.str(), " dims on both sides");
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
  addConverter(converters, "dot_general", dotGeneral);
  addConverter(converters, "convolution", convolution);
  addPoolingConverters(converters);
  addReductionConverters(converters);
}

} // namespace distopt

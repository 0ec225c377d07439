// Lowers a grouped matmul to a library call on dense operands. The spec's order
// of letters becomes the strides of the experts' matrices.

#include "ExternalModels.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/Program/GroupedGemm.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::exec::Buffer;
using distopt::exec::Lowering;

namespace distopt::nn {

/// Returns a view of a buffer, with its last two dims swapped if `transposes`.
static Value matricesIn(Buffer buffer, bool transposes, Lowering &lowering) {
  Sizes sizes = shapeOf(buffer.type), strides = rowMajorStrides(sizes);
  for (Sizes *each : {&sizes, &strides})
    if (transposes)
      std::swap(each->back(), each->end()[-2]);
  return lowering.view(buffer, 0, sizes, strides);
}

static Value updatedOperand(GroupedMatmulOp op, unsigned) {
  return op.getSofar();
}

static void lowerOp(GroupedMatmulOp op, Lowering &lowering) {
  EinsumSpec spec(op.getSpec());
  bool givesMatrices = spec.result[0] == '*';
  Buffer a = lowering.bufferOf(op.getLhs()), b = lowering.bufferOf(op.getRhs()),
         ends = lowering.bufferOf(op.getEnds());
  Buffer c = op.getSofar() ? lowering.defineFrom(op.getResult(), op.getSofar())
                           : lowering.define(op.getResult());
  if (a.isEmpty() || b.isEmpty() || c.isEmpty()) {
    if (!op.getSofar())
      lowering.fill(c, scalarAttr(c.type.getElementType(), 0));
    return;
  }
  if (givesMatrices && !op.getSofar())
    lowering.clearIfNoTerms(c, shapeOf(op.getLhs())[0]);
  if (givesMatrices && spec.result[1] != spec.lhs[1])
    std::swap(a, b);
  SmallVector<Value> reads{
      matricesIn(a, givesMatrices, lowering),
      matricesIn(b, !givesMatrices && spec.rhs[1] != spec.lhs[1], lowering),
      lowering.flatView(ends)};

  ImplicitLocOpBuilder &builder = lowering.builder();
  Size load = op.getLoad().value_or(shapeOf(op.getLhs())[0]);
  NamedAttrList settings;
  settings.set("accumulate", builder.getI64IntegerAttr(op.getSofar() ? 1 : 0));
  settings.set("load", dist::sizeAttr(builder.getContext(), load));
  Sizes matrices = shapeOf(givesMatrices ? op.getResult() : op.getRhs());
  exec::LibraryCallOp::create(
      builder, GroupedGemm::kName, settings.getDictionary(builder.getContext()),
      builder.getStrArrayAttr({"a", "b", "ends", "c"}), reads,
      matricesIn(c, /*transposes=*/false, lowering), /*workspace=*/Value(),
      ValueRange(), product(Sizes{2, load, matrices[1], matrices[2]}),
      dist::AxesAttr());
}

void attachGroupedMatmul(MLIRContext &context) {
  exec::attach<exec::AsBuffers, GroupedMatmulOp>(context);
}

} // namespace distopt::nn

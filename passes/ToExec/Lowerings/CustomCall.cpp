// Lowers a call of the host's routine to a library call on dense tensors.

#include "ExternalModels.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/Program/Routine.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::exec::Buffer;
using distopt::exec::Lowering;

namespace distopt::nn {

static void lowerOp(CustomCallOp op, Lowering &lowering) {
  SmallVector<Buffer> buffers;
  for (Value input : op.getInputs())
    buffers.push_back(lowering.bufferOf(input));
  for (Value result : op.getResults())
    buffers.push_back(lowering.define(result));
  ArrayRef<Buffer> results = ArrayRef(buffers).take_back(op.getNumResults());
  if (llvm::any_of(buffers, std::mem_fn(&Buffer::isEmpty))) {
    for (Buffer result : results)
      lowering.fill(result, scalarAttr(result.type.getElementType(), 0));
    return;
  }

  // A named size may be 0 on some rank, which then skips the call.
  Size least = 1;
  SmallVector<Value> views;
  SmallVector<Attribute> names;
  ImplicitLocOpBuilder &builder = lowering.builder();
  for (Buffer buffer : buffers) {
    Sizes sizes = shapeOf(buffer.type);
    for (const Size &size : sizes)
      least = minOf(least, size);
    names.push_back(builder.getStringAttr(Twine(views.size())));
    views.push_back(lowering.view(buffer, 0, sizes, rowMajorStrides(sizes)));
  }
  for (Buffer result : results)
    lowering.clearIfNoTerms(result, least);
  exec::LibraryCallOp::create(
      builder, std::string(Routine::kCustomPrefix) + op.getCallee().str(),
      builder.getDictionaryAttr({}), builder.getArrayAttr(names),
      ArrayRef(views).drop_back(results.size()),
      ArrayRef(views).take_back(results.size()), /*workspace=*/Value(),
      ValueRange(), /*flops=*/Size(), dist::AxesAttr());
}

void attachCustomCall(MLIRContext &context) {
  exec::attach<exec::AsBuffers, CustomCallOp>(context);
}

} // namespace distopt::nn

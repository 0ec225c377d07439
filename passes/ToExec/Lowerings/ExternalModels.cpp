#include "ExternalModels.h"

#include "distopt/Passes/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace distopt {

void registerLowerings(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, nn::NNDialect *) {
    nn::attachElementwise(*context);
    nn::attachShapeOps(*context);
    nn::attachIndexing(*context);
    nn::attachMatmul(*context);
    nn::attachGroupedMatmul(*context);
    nn::attachAttention(*context);
    nn::attachCustomCall(*context);
    nn::attachSort(*context);
    nn::attachControl(*context);
  });
  registry.addExtension(+[](MLIRContext *context, dist::DistDialect *) {
    dist::attachCollectives(*context);
  });
  registry.addExtension(+[](MLIRContext *context, linalg::LinalgDialect *) {
    structured::attachStructuredOps(*context);
  });
}

} // namespace distopt

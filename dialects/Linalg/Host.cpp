#include "distopt/Linalg/Host.h"

#include "Models.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FoldInterfaces.h"

using namespace mlir;

namespace distopt {
namespace {

/// The canonicaliser would move a body's constants out to the function, where
/// every value must be a tensor.
struct KeepConstantsInBodies : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;

  bool shouldMaterializeInto(Region *body) const override {
    auto op = dyn_cast<linalg::LinalgOp>(body->getParentOp());
    return op && op.hasPureTensorSemantics();
  }
};

} // namespace

void registerLinalgAsHost(DialectRegistry &registry) {
  using namespace structured;
  registry.insert<linalg::LinalgDialect, tensor::TensorDialect,
                  cf::ControlFlowDialect>();
  registry.addExtension(+[](MLIRContext *context,
                            linalg::LinalgDialect *dialect) {
    dialect->addInterfaces<KeepConstantsInBodies>();
    linalg::GenericOp::attachInterface<ShardableGeneric, GenericAsContraction>(
        *context);
  });
}

} // namespace distopt

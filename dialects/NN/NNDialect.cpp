#include "distopt/Exec/KernelBuilder.h"
#include "distopt/NN/NN.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "distopt/NN/Dialect.cpp.inc"
#include "distopt/NN/Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "distopt/NN/Attrs.cpp.inc"

#define GET_OP_CLASSES
#include "distopt/NN/Ops.cpp.inc"

namespace distopt::nn {

void NNDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "distopt/NN/Attrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "distopt/NN/Ops.cpp.inc"
      >();
}

LogicalResult NNDialect::verifyOperationAttribute(Operation *op,
                                                  NamedAttribute attr) {
  StringRef expected = isa<ModuleOp>(op) ? kOptimizer : kModule;
  if (attr.getName() != expected || !isa<StringAttr>(attr.getValue()))
    return op->emitError() << "the only attribute of nn for here is the string "
                           << expected;
  return success();
}

Operation *NNDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                          Type type, Location location) {
  return ConstantOp::create(builder, location, type, cast<ElementsAttr>(value));
}

} // namespace distopt::nn

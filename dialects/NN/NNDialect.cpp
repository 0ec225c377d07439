#include "AttentionSyntax.h"
#include "dialects/Dist/SettingsSyntax.h"
#include "distopt/NN/NN.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace distopt {

static llvm::hash_code hash_value(const OptimizerConfig &optimizer) {
  return llvm::hash_combine(optimizer.type, optimizer.groups.size());
}

} // namespace distopt

#include "distopt/NN/Dialect.cpp.inc"
#include "distopt/NN/Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "distopt/NN/Attrs.cpp.inc"

using distopt::dist::parseSize;
using distopt::dist::parseSizes;
using distopt::dist::printSize;
using distopt::dist::printSizes;

static ParseResult parseRepeated(OpAsmParser &parser, ElementsAttr value,
                                 Type &type) {
  type = value.getType();
  return succeeded(parser.parseOptionalKeyword("as")) ? parser.parseType(type)
                                                      : success();
}

static void printRepeated(OpAsmPrinter &printer, Operation *,
                          ElementsAttr value, Type type) {
  if (type != value.getType())
    printer << " as " << type;
}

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

Attribute OptimizerAttr::parse(AsmParser &parser, Type) {
  OptimizerConfig optimizer;
  if (dist::parseSettings(parser, [&](const std::string &json) {
        optimizer = OptimizerConfig::parse(json, kOptimizer.str());
      }))
    return {};
  return get(parser.getContext(), optimizer);
}

void OptimizerAttr::print(AsmPrinter &printer) const {
  dist::printSettings(printer, getValue().toJson());
}

std::optional<OptimizerConfig> getOptimizer(ModuleOp module) {
  Attribute given = module->getAttr(kOptimizer);
  if (auto json = dyn_cast_if_present<StringAttr>(given))
    return OptimizerConfig::parse(json.getValue(), kOptimizer.str());
  return given ? std::optional(cast<OptimizerAttr>(given).getValue())
               : std::nullopt;
}

LogicalResult NNDialect::verifyOperationAttribute(Operation *op,
                                                  NamedAttribute attr) {
  StringRef name = attr.getName();
  Attribute value = attr.getValue();
  auto require = [&](bool holds, const char *what) -> LogicalResult {
    if (holds)
      return success();
    return op->emitError() << name << " must be " << what;
  };
  if (!isa<ModuleOp>(op))
    return (name == kModule && isa<StringAttr>(value)) ||
                   (name == kFullPrecision && isa<UnitAttr>(value))
               ? success()
               : op->emitError()
                     << "the only attributes of nn for here are the string "
                     << kModule << " and the unit attribute " << kFullPrecision;
  if (name == kOptimizer && isa<StringAttr>(value))
    return dist::diagnoseCheck([&] { return op->emitError(); },
                               [&] { getOptimizer(cast<ModuleOp>(op)); });
  if (name == kOptimizer)
    return require(isa<OptimizerAttr>(value), "an #nn.optimizer");
  if (name == kOffload || name == kGeneratedAttention)
    return require(isa<UnitAttr>(value), "a unit attribute");
  if (name == kPrecision || name == kReductionType) {
    auto type = dyn_cast<TypeAttr>(value);
    return require(type && isa<BFloat16Type, Float16Type>(type.getValue()),
                   "bf16 or f16");
  }
  if (name == kLossScale || name == kClipNorm) {
    auto number = dyn_cast<FloatAttr>(value);
    return require(number && number.getValueAsDouble() > 0, "a float above 0");
  }
  return op->emitError() << name << " is not an attribute for a module";
}

LogicalResult NNDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                  unsigned,
                                                  NamedAttribute attr) {
  return op->emitError()
         << attr.getName()
         << " is not an attribute for here: attributes of arguments "
            "and results begin with \"dist.\"";
}

LogicalResult NNDialect::verifyRegionResultAttribute(Operation *op,
                                                     unsigned region,
                                                     unsigned index,
                                                     NamedAttribute attr) {
  return verifyRegionArgAttribute(op, region, index, attr);
}

Operation *NNDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                          Type type, Location location) {
  return ConstantOp::create(builder, location, type, cast<ElementsAttr>(value));
}

} // namespace distopt::nn

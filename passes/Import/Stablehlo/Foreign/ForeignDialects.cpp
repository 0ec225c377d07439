#include "distopt/Passes/Passes.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace distopt {
namespace {

ParseResult refusePrettyForm(OpAsmParser &parser, OperationState &) {
  InFlightDiagnostic error = parser.emitError(
      parser.getNameLoc(), "is in the pretty form, and only the generic one is "
                           "read here");
  error.attachNote() << "convert the file with `distopt-import FILE -o "
                        "model.mlir`, which comes with the Python package";
  return error;
}

/// A dialect whose ops parse in the generic form, and whose attributes and
/// types are kept as text. Other unknown dialects stay errors.
template <typename Self>
struct ForeignDialect : Dialect {
  explicit ForeignDialect(MLIRContext *context)
      : Dialect(Self::getDialectNamespace(), context, TypeID::get<Self>()) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  std::optional<ParseOpHook>
  getParseOperationHook(StringRef /*opName*/) const override {
    return ParseOpHook(refusePrettyForm);
  }

  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return OpaqueAttr::get(StringAttr::get(getContext(), getNamespace()),
                           parser.getFullSymbolSpec(),
                           NoneType::get(getContext()));
  }
};

#define FOREIGN_DIALECT(Name, text)                                            \
  struct Name : ForeignDialect<struct Name> {                                  \
    MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Name)                         \
    using ForeignDialect::ForeignDialect;                                      \
    static StringRef getDialectNamespace() { return text; }                    \
  }

FOREIGN_DIALECT(StablehloDialect, "stablehlo");
FOREIGN_DIALECT(ChloDialect, "chlo");
FOREIGN_DIALECT(SdyDialect, "sdy");

/// A host may have registered the real dialect, which then stays.
template <typename Foreign>
void insertIfMissing(DialectRegistry &registry) {
  if (!registry.getDialectAllocator(Foreign::getDialectNamespace()))
    registry.insert<Foreign>();
}

} // namespace

void registerForeignDialects(DialectRegistry &registry) {
  insertIfMissing<StablehloDialect>(registry);
  insertIfMissing<ChloDialect>(registry);
  insertIfMissing<SdyDialect>(registry);
}

} // namespace distopt

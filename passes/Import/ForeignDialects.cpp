#include "distopt/Passes/Passes.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace distopt {
namespace {

/// A dialect whose ops parse in the generic form, and whose attributes and
/// types are kept as text. Other unknown dialects stay errors.
template <typename Self>
struct ForeignDialect : Dialect {
  explicit ForeignDialect(MLIRContext *context)
      : Dialect(Self::getDialectNamespace(), context, TypeID::get<Self>()) {
    allowUnknownOperations();
    allowUnknownTypes();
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

} // namespace

void registerForeignDialects(DialectRegistry &registry) {
  registry.insert<StablehloDialect, ChloDialect, SdyDialect>();
}

} // namespace distopt

#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_CONVERTERS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_CONVERTERS_H

#include "ForeignOp.h"
#include "Ties.h"

#include "llvm/ADT/StringMap.h"

namespace distopt::stablehlo {

/// For each foreign op's name, the function that builds its replacement.
///
/// Such a function takes a `ForeignOp`, and returns one value or a list of
/// values, in a `FailureOr` if it can refuse the op. A name without a dialect
/// is one of StableHLO's.
class Converters {
public:
  /// Adds the converter of an op with at least `numOperands` operands.
  template <typename Build>
  void add(llvm::StringRef name, unsigned numOperands, Build build) {
    insert(name, numOperands, build);
  }

  /// Adds the converter of an op that may stand in a body of scalars. Whether
  /// it succeeds on operands of one shape must not depend on that shape.
  template <typename Build>
  void addElementwise(llvm::StringRef name, unsigned numOperands,
                      Elements elements, Build build) {
    Converter &converter = insert(name, numOperands, build);
    converter.elements = elements;
    converter.isElementwise = true;
  }

  /// Adds an elementwise op that is a function of one or two operands.
  template <typename... Second>
  void addFunction(llvm::StringRef name, Elements elements,
                   Expr (*function)(Expr, Second...)) {
    addElementwise(name, 1 + sizeof...(Second), elements,
                   [function](ForeignOp op) {
                     return function(op.operand(0), Second(op.operand(1))...);
                   });
  }

  /// A converter fails without a word if it finds that two symbols are one.
  mutable Ties ties;

  bool supports(mlir::Operation *op) const;
  bool isElementwise(mlir::Operation *op) const;

  /// Builds the replacement of an op that is supported, and checks its types.
  mlir::FailureOr<Values> convert(ForeignOp op) const;
  /// Does the same, but treats the op as if its full name were `name`.
  mlir::FailureOr<Values> convertAs(llvm::StringRef name, ForeignOp op) const;

private:
  struct Converter {
    std::function<mlir::FailureOr<Values>(ForeignOp)> build;
    unsigned numOperands = 0, numResults = 0;
    Elements elements = Elements::Any;
    bool isElementwise = false;
  };

  template <typename Built>
  static mlir::FailureOr<Values> toValues(const Built &built) {
    if constexpr (std::is_same_v<Built, Expr>)
      return Values{built};
    else
      return Values(built.begin(), built.end());
  }
  template <typename Built>
  static mlir::FailureOr<Values> toValues(const mlir::FailureOr<Built> &built) {
    if (failed(built))
      return mlir::failure();
    return toValues(*built);
  }

  template <typename Build>
  Converter &insert(llvm::StringRef name, unsigned numOperands, Build build) {
    bool buildsOne = llvm::is_one_of<std::invoke_result_t<Build, ForeignOp>,
                                     Expr, mlir::FailureOr<Expr>>::value;
    return table[((name.contains('.') ? "" : "stablehlo.") + name).str()] = {
               [build](ForeignOp op) { return toValues(build(op)); },
               numOperands, buildsOne ? 1U : 0U};
  }

  llvm::StringMap<Converter> table;
};

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_CONVERTERS_H

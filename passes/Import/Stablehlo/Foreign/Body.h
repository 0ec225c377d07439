#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_BODY_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_BODY_H

#include "Tuple.h"

#include "mlir/IR/IRMapping.h"

namespace distopt::stablehlo {

/// A region that StableHLO writes for scalars, such as that of a reduction.
class Body {
public:
  /// Reads a body that takes two scalars for each of the op's results. All of
  /// its ops are known to convert afterwards, so no evaluation can fail.
  static mlir::FailureOr<Body> read(ForeignOp owner, unsigned region = 0);
  /// Reads a body that makes one tuple like `x` of two.
  static mlir::FailureOr<Body> readCombiner(ForeignOp owner, const Tuple &x,
                                            unsigned region = 0);

  /// Requires that the body's arguments have these tensors' element types.
  mlir::ParseResult requireArguments(const Tuple &arguments) const;

  mlir::Block &block() const { return *code; }
  mlir::ValueRange results() const { return code->back().getOperands(); }

  /// Whether the body only applies the op `name` to its two arguments, in their
  /// order if that matters.
  bool is(llvm::StringRef name) const;
  std::optional<Reduction> reduction() const;
  /// Returns the body as text in which the values are numbered, such as
  /// `add(0,1) return(2)`, by which longer bodies are recognised.
  std::string text() const;

  /// Computes some values on which the body's results depend, for each position
  /// of the tensors `arguments`, which `requireArguments` has accepted.
  Tuple evaluate(mlir::ValueRange wanted, const Tuple &arguments) const;
  /// Applies a body that `readCombiner` has read.
  Tuple operator()(const Tuple &lhs, const Tuple &rhs) const;

private:
  Body(ForeignOp owner, mlir::Block &code) : owner(owner), code(&code) {}

  /// Converts the ops that `wanted` needs, as if their scalars were tensors of
  /// `shape`. `tensors` maps the body's values to their replacements.
  mlir::LogicalResult convert(mlir::ValueRange wanted, const Sizes &shape,
                              mlir::ImplicitLocOpBuilder &builder,
                              mlir::IRMapping &tensors) const;

  ForeignOp owner;
  mlir::Block *code;
};

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_FOREIGN_BODY_H

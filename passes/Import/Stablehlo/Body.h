#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_BODY_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_BODY_H

#include "Tuple.h"

#include "mlir/IR/IRMapping.h"

namespace distopt {

/// A region that StableHLO writes for scalars, such as that of a reduction. It
/// applies to whole tensors by converting its ops as if they had those types.
class Body {
public:
  Body(ForeignOp owner, const Converters &converters, unsigned region = 0);

  mlir::Block &block() const { return *code; }
  mlir::ValueRange results() const { return code->back().getOperands(); }

  /// Whether it returns just that op of its two arguments, in their order if
  /// that matters.
  bool is(llvm::StringRef name) const;
  std::optional<Reduction> reduction() const;

  /// Some of its values, if the arguments are the elements of these tensors.
  Tuple evaluate(mlir::ValueRange wanted, const Tuple &arguments) const;
  /// For a body that makes one tuple of two.
  Tuple operator()(const Tuple &lhs, const Tuple &rhs) const;

private:
  /// `trace` has the tensors of the values so far, or their scalars if they are
  /// the same everywhere.
  nn::Expr lookUp(const mlir::IRMapping &trace, mlir::Value scalar,
                  const Shape &shape) const;
  void convert(mlir::Operation &op, mlir::IRMapping &trace,
               const Shape &shape) const;

  ForeignOp owner;
  const Converters &converters;
  mlir::Block *code = nullptr;
};

/// Adds the converter of a StableHLO op whose body needs the table too, which
/// must therefore stay where it is.
inline void addConverterWithBody(Converters &converters, llvm::StringRef name,
                                 Tuple (*build)(ForeignOp,
                                                const Converters &)) {
  converters[("stablehlo." + name).str()] = [build, &converters](ForeignOp op) {
    return valuesOf(build(op, converters));
  };
}

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_BODY_H

#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_FORMULAS_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_FORMULAS_H

#include "ForeignOp.h"

/// The notation in which the elementwise ops that `nn` lacks are written.
namespace distopt::formulas {

using nn::Expr;

#define DISTOPT_COMPARISON(symbol, which)                                      \
  inline Expr operator symbol(Expr x, Expr y) {                                \
    return x.compare(nn::Comparison::which, y);                                \
  }                                                                            \
  inline Expr operator symbol(Expr x, double y) { return x symbol x.like(y); }

DISTOPT_COMPARISON(==, eq)
DISTOPT_COMPARISON(!=, ne)
DISTOPT_COMPARISON(<, lt)
DISTOPT_COMPARISON(<=, le)
DISTOPT_COMPARISON(>, gt)
DISTOPT_COMPARISON(>=, ge)
#undef DISTOPT_COMPARISON

inline Expr operator~(Expr x) { return x.apply<nn::NotOp>(); }
inline Expr operator&(Expr x, Expr y) { return x.apply<nn::AndOp>(y); }
inline Expr operator|(Expr x, Expr y) { return x.apply<nn::OrOp>(y); }
inline Expr operator^(Expr x, Expr y) { return x.apply<nn::XorOp>(y); }
inline Expr operator<<(Expr x, int y) { return x.apply<nn::ShlOp>(x.like(y)); }
/// Fills with zeros.
inline Expr operator>>(Expr x, int y) { return x.apply<nn::ShrOp>(x.like(y)); }

inline Expr abs(Expr x) { return x.apply<nn::AbsOp>(); }
inline Expr floor(Expr x) { return x.apply<nn::FloorOp>(); }
inline Expr sqrt(Expr x) { return x.apply<nn::SqrtOp>(); }
inline Expr exp(Expr x) { return x.apply<nn::ExpOp>(); }
inline Expr expm1(Expr x) { return x.apply<nn::Expm1Op>(); }
inline Expr log(Expr x) { return x.apply<nn::LogOp>(); }
inline Expr log1p(Expr x) { return x.apply<nn::Log1pOp>(); }
inline Expr sin(Expr x) { return x.apply<nn::SinOp>(); }
inline Expr tan(Expr x) { return sin(x) / x.apply<nn::CosOp>(); }
inline Expr atan2(Expr y, Expr x) { return y.apply<nn::Atan2Op>(x); }
inline Expr pow(Expr x, Expr y) { return x.apply<nn::PowOp>(y); }
inline Expr max(Expr x, Expr y) { return x.apply<nn::MaxOp>(y); }
inline Expr min(Expr x, Expr y) { return x.apply<nn::MinOp>(y); }

inline bool holdsFloats(Expr x) {
  return llvm::isa<mlir::FloatType>(x.elementType());
}
inline int widthOf(Expr x) {
  return static_cast<int>(x.elementType().getIntOrFloatBitWidth());
}

/// An operand that has the type of the op's first, and holds floats, or
/// integers wider than a bit.
Expr floatOperand(ForeignOp op, size_t number = 0);
Expr integerOperand(ForeignOp op, size_t number = 0);

/// As f32, if it is a 16-bit float. Each `nn` op rounds its result, which a
/// formula must do only once.
Expr widen(Expr x);
/// As integers of the same width.
Expr bitsOf(Expr x);
/// A constant like `integers` with the low bits of `pattern`.
Expr mask(Expr integers, uint64_t pattern);
/// A constant like `integers` with only the top bit set.
Expr signMask(Expr integers);
/// Converts integers as if they had no sign.
Expr zeroExtend(Expr x, mlir::Type element);

/// An odd function, from its form for arguments of at least 0. Zeros keep
/// their signs, and the gradient at 0 is the form's.
Expr odd(Expr x, llvm::function_ref<Expr(Expr)> form);
/// The coefficients start with the constant one.
Expr polynomial(Expr x, llvm::ArrayRef<double> coefficients);

/// Adds the converter of an op with one result, by its full name.
void addFormula(Converters &converters, llvm::StringRef name,
                const std::function<Expr(ForeignOp)> &build);

} // namespace distopt::formulas

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_FORMULAS_H

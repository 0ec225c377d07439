#ifndef DISTOPT_NN_NOTATION_H
#define DISTOPT_NN_NOTATION_H

#include "distopt/NN/Expr.h"

/// Operators and functions on `Expr`, with which elementwise formulas read as
/// mathematics. A file opts in, because they hide the functions of <cmath>.
namespace distopt::nn::notation {

#define DISTOPT_COMPARISON(symbol, which)                                      \
  inline Expr operator symbol(Expr x, Expr y) {                                \
    return x.compare(Comparison::which, y);                                    \
  }                                                                            \
  inline Expr operator symbol(Expr x, double y) { return x symbol x.like(y); }

DISTOPT_COMPARISON(==, eq)
DISTOPT_COMPARISON(!=, ne)
DISTOPT_COMPARISON(<, lt)
DISTOPT_COMPARISON(<=, le)
DISTOPT_COMPARISON(>, gt)
DISTOPT_COMPARISON(>=, ge)
#undef DISTOPT_COMPARISON

inline Expr operator~(Expr x) { return x.apply<NotOp>(); }
inline Expr operator&(Expr x, Expr y) { return x.apply<AndOp>(y); }
inline Expr operator|(Expr x, Expr y) { return x.apply<OrOp>(y); }
inline Expr operator^(Expr x, Expr y) { return x.apply<XorOp>(y); }
inline Expr operator<<(Expr x, int y) { return x.apply<ShlOp>(x.like(y)); }
/// The shift is logical, so it fills with zeros.
inline Expr operator>>(Expr x, int y) { return x.apply<ShrOp>(x.like(y)); }

inline Expr abs(Expr x) { return x.apply<AbsOp>(); }
inline Expr floor(Expr x) { return x.apply<FloorOp>(); }
inline Expr sqrt(Expr x) { return x.apply<SqrtOp>(); }
inline Expr exp(Expr x) { return x.apply<ExpOp>(); }
inline Expr expm1(Expr x) { return x.apply<Expm1Op>(); }
inline Expr log(Expr x) { return x.apply<LogOp>(); }
inline Expr log1p(Expr x) { return x.apply<Log1pOp>(); }
inline Expr sin(Expr x) { return x.apply<SinOp>(); }
inline Expr cos(Expr x) { return x.apply<CosOp>(); }
inline Expr tan(Expr x) { return x.apply<TanOp>(); }
inline Expr atan2(Expr y, Expr x) { return y.apply<Atan2Op>(x); }
inline Expr pow(Expr x, Expr y) { return x.apply<PowOp>(y); }
inline Expr max(Expr x, Expr y) { return x.apply<MaxOp>(y); }
inline Expr min(Expr x, Expr y) { return x.apply<MinOp>(y); }

inline bool holdsFloats(Expr x) {
  return llvm::isa<mlir::FloatType>(x.elementType());
}
inline int widthOf(Expr x) {
  return static_cast<int>(x.elementType().getIntOrFloatBitWidth());
}

/// Converts a 16-bit float to f32. Each `nn` op rounds its result, which a
/// formula must do only once.
Expr widen(Expr x);
/// Reinterprets the elements as integers of the same width.
Expr bitsOf(Expr x);

/// Extends `form`, which takes arguments of at least 0, to an odd function.
/// Zeros keep their signs, and the gradient at 0 is that of `form`.
Expr odd(Expr x, llvm::function_ref<Expr(Expr)> form);

} // namespace distopt::nn::notation

#endif // DISTOPT_NN_NOTATION_H

#ifndef DISTOPT_NN_EXPR_H
#define DISTOPT_NN_EXPR_H

#include "distopt/NN/NN.h"

namespace distopt::nn {

/// A tensor and a builder, so that gradients, decompositions and updates read
/// as formulas. A number in a formula becomes a constant of the other operand's
/// type.
class Expr {
public:
  Expr(mlir::ImplicitLocOpBuilder &builder, mlir::Value value)
      : builder(&builder), value(value) {}

  static Expr splat(mlir::ImplicitLocOpBuilder &builder, mlir::Type tensor,
                    mlir::TypedAttr element);
  static Expr splat(mlir::ImplicitLocOpBuilder &builder, mlir::Type tensor,
                    double element);
  /// Repeats a size, which may be a formula.
  static Expr splat(mlir::ImplicitLocOpBuilder &builder, mlir::Type tensor,
                    Size element);
  static Expr iota(mlir::ImplicitLocOpBuilder &builder, const Sizes &shape,
                   int64_t dim);

  operator mlir::Value() const { return value; }
  mlir::RankedTensorType type() const {
    return llvm::cast<mlir::RankedTensorType>(value.getType());
  }
  mlir::Type elementType() const { return type().getElementType(); }
  Sizes shape() const { return dist::shapeOf(value); }
  int64_t rank() const { return type().getRank(); }
  /// Returns null unless the tensor is a constant whose elements are all alike.
  mlir::TypedAttr splatValue() const;
  /// Whether each element is known to be its position along `dim`.
  bool isIotaAlong(int64_t dim) const;

  mlir::ImplicitLocOpBuilder &getBuilder() const { return *builder; }
  /// Another value with the same builder.
  Expr with(mlir::Value other) const { return {*builder, other}; }
  Expr like(double element) const { return splat(*builder, type(), element); }
  Expr like(Size element) const { return splat(*builder, type(), element); }
  /// Builds an op that has this tensor as its first operand, and infers its
  /// type.
  template <typename Op, typename... Rest>
  Expr apply(const Rest &...rest) const {
    return with(Op::create(*builder, value, rest...));
  }

  Expr convert(mlir::Type element) const;
  Expr bitcast(mlir::Type element) const;
  Expr compare(Comparison comparison, mlir::Value other) const;
  Expr compare(Comparison comparison, double other) const {
    return compare(comparison, like(other));
  }
  Expr compare(Comparison comparison, Size other) const {
    return compare(comparison, like(other));
  }
  /// Whether each element is from 0 up to `bound`, which is left out.
  Expr isIndexBelow(Size bound) const;
  /// Chooses elements by this tensor, which holds the conditions.
  Expr select(mlir::Value ifTrue, mlir::Value ifFalse) const {
    return apply<SelectOp>(ifTrue, ifFalse);
  }
  /// Zero wherever `condition` does not hold.
  Expr onlyWhere(Expr condition) const {
    return condition.select(*this, like(0));
  }

  /// The shape as a 1-D tensor, with the sizes that dynamic dims really have.
  Expr sizes() const;

  Expr reshape(const Sizes &shape) const;
  Expr transpose(llvm::ArrayRef<int64_t> permutation) const;
  Expr slice(const Sizes &shape, const Sizes &starts,
             llvm::ArrayRef<int64_t> steps) const;
  /// `count` elements along one dim, which lie `step` apart.
  Expr narrow(int64_t dim, Size first, Size count, int64_t step = 1) const;
  /// `count` elements along one dim, from a scalar `start` that is known only
  /// at run time.
  Expr narrowAt(int64_t dim, Expr start, Size count) const;
  /// Returns this tensor with `part` in place of those elements.
  Expr updateAt(int64_t dim, Expr start, mlir::Value part) const;
  /// Returns a tensor of `shape` with this tensor's elements at
  /// `starts + index * steps`. The other elements come from `rest`, which has
  /// that shape or is a scalar.
  Expr placeOver(Expr rest, const Sizes &shape, const Sizes &starts,
                 llvm::ArrayRef<int64_t> steps) const;
  Expr reverse(int64_t dim) const;
  /// The elements at some `indices`, a 1-D tensor, of one dim; see `nn.gather`.
  Expr take(int64_t dim, mlir::Value indices) const;
  Expr reduce(Reduction reduction, llvm::ArrayRef<int64_t> dims) const;
  Expr sum(llvm::ArrayRef<int64_t> dims) const {
    return reduce(Reduction::Sum, dims);
  }
  /// The inverse of `reduce`: repeats this tensor along `dims` of `shape`.
  Expr repeat(const Sizes &shape, llvm::ArrayRef<int64_t> dims) const;
  /// Repeats a scalar.
  Expr broadcast(const Sizes &shape) const;
  Expr matmul(const std::string &spec, mlir::Value other) const;

private:
  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value value;
};

/// The numbers below `rank` that are not in `dims`.
llvm::SmallVector<int64_t> otherDims(int64_t rank,
                                     llvm::ArrayRef<int64_t> dims);

using LoopBody =
    llvm::function_ref<llvm::SmallVector<mlir::Value>(mlir::ValueRange)>;

/// Builds an `nn.for`, and returns its results. `body` gets the carried values
/// and returns their next values. It may use any earlier value, which then
/// becomes an input of the loop.
llvm::SmallVector<mlir::Value> buildLoop(mlir::ImplicitLocOpBuilder &builder,
                                         Size count, mlir::ValueRange carried,
                                         LoopBody body);
/// Builds an `nn.while` in the same way, which is not expected to run.
llvm::SmallVector<mlir::Value>
buildUnlikelyLoop(mlir::ImplicitLocOpBuilder &builder, mlir::ValueRange carried,
                  LoopBody body);

/// The names of dims in the `spec` of an op.
std::string lettersOf(llvm::ArrayRef<int64_t> dims);

inline Expr operator-(Expr x) { return x.apply<NegOp>(); }

#define DISTOPT_EXPR_OPERATOR(symbol, Op)                                      \
  inline Expr operator symbol(Expr x, Expr y) {                                \
    return x.apply<Op>(mlir::Value(y));                                        \
  }                                                                            \
  inline Expr operator symbol(Expr x, double y) { return x symbol x.like(y); } \
  inline Expr operator symbol(Expr x, Size y) { return x symbol x.like(y); }   \
  inline Expr operator symbol(double x, Expr y) { return y.like(x) symbol y; }

DISTOPT_EXPR_OPERATOR(+, AddOp)
DISTOPT_EXPR_OPERATOR(-, SubOp)
DISTOPT_EXPR_OPERATOR(*, MulOp)
DISTOPT_EXPR_OPERATOR(/, DivOp)
DISTOPT_EXPR_OPERATOR(%, RemOp)
#undef DISTOPT_EXPR_OPERATOR

} // namespace distopt::nn

#endif // DISTOPT_NN_EXPR_H

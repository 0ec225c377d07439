// The gradients of `nn.scatter`. Several updates may meet in one element, and
// the kind of scatter decides how they share that element's gradient g. If the
// updates 2 and 5 both go to an element of the table that holds 5:
//
//   kind   result   table   update 2   update 5
//   set    5        0       0          g          the last update wins
//   max    5        g / 2   0          g / 2      equal winners share
//   mul    50       10 g    25 g       10 g       the other factors

#include "distopt/NN/Expr.h"

using namespace mlir;

namespace distopt::nn {
namespace {

/// The gradients of a scatter's table and updates.
class ScatterGradient {
public:
  ScatterGradient(ScatterOp op, ImplicitLocOpBuilder &builder, Value gradient)
      : op(op), builder(builder), table(builder, op.getTable()),
        updates(builder, op.getUpdates()), result(builder, op.getResult()),
        g(builder, gradient) {}

  Expr ofTable() {
    if (op.getKind() == ScatterKind::set)
      return scatter(g, updates.like(0));
    if (op.getKind() == ScatterKind::mul)
      return scatter(g, updates);
    return shares().onlyWhere(tableWins());
  }

  Expr ofUpdates() {
    if (op.getKind() == ScatterKind::set)
      return gather(g).onlyWhere(comesLast());
    if (op.getKind() == ScatterKind::mul)
      return gather(g) * otherFactors();
    return gather(shares()).onlyWhere(updateWins());
  }

private:
  Expr scatter(Expr into, Expr values) {
    return into.with(ScatterOp::create(builder, into.type(), op.getKind(),
                                       op.getSpec(), into, values,
                                       op.getIndices()));
  }

  Expr gather(Expr from) {
    return from.with(
        GatherOp::create(builder, dist::withShape(from.type(), updates.shape()),
                         op.getSpec(), from, op.getIndices()));
  }

  /// For each element of the table, how many of its updates are `selected`.
  Expr count(Expr selected) {
    return table.with(ScatterAddOp::create(
        builder, table.type(), op.getSpec(),
        selected.convert(table.elementType()), op.getIndices()));
  }

  /// Whether each update is the last that goes to its element.
  Expr comesLast() {
    Expr numbers =
        Expr::splat(builder, updates.type().clone(builder.getI64Type()), 0);
    for (auto [dim, size] : llvm::enumerate(updates.shape()))
      numbers = numbers * size + Expr::iota(builder, updates.shape(), dim);
    Expr none =
        Expr::splat(builder, dist::withShape(numbers.type(), table.shape()), 0);
    return gather(scatter(none, numbers)).compare(Comparison::eq, numbers);
  }

  /// For each update, returns the product of its element's other factors. Zeros
  /// are counted apart, as they cannot be divided out of a product.
  Expr otherFactors() {
    Expr isZero = updates.compare(Comparison::eq, 0);
    Expr factors = isZero.select(updates.like(1), updates);
    Expr restAreNonzero =
        gather(count(isZero))
            .compare(Comparison::eq, isZero.convert(updates.elementType()));
    return (gather(scatter(table, factors)) / factors)
        .onlyWhere(restAreNonzero);
  }

  Expr tableWins() { return table.compare(Comparison::eq, result); }
  Expr updateWins() { return updates.compare(Comparison::eq, gather(result)); }
  Expr shares() {
    return g / (count(updateWins()) + tableWins().convert(g.elementType()));
  }

  ScatterOp op;
  ImplicitLocOpBuilder &builder;
  Expr table, updates, result, g;
};

} // namespace

Value ScatterOp::buildGradient(ImplicitLocOpBuilder &builder, unsigned operand,
                               Value gradient) {
  ScatterGradient gradients(*this, builder, gradient);
  return operand == 0 ? gradients.ofTable() : gradients.ofUpdates();
}

} // namespace distopt::nn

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
    return from.with(GatherOp::create(builder,
                                      from.type().clone(updates.shape()),
                                      op.getSpec(), from, op.getIndices()));
  }

  /// For each element of the table, how many of its updates are `marked`.
  Expr count(Expr marked) {
    return table.with(ScatterAddOp::create(builder, table.type(), op.getSpec(),
                                           marked.convert(table.elementType()),
                                           op.getIndices()));
  }

  Expr comesLast() {
    Expr numbers =
        Expr::splat(builder, updates.type().clone(builder.getI64Type()), 0);
    for (auto [dim, size] : llvm::enumerate(updates.shape()))
      numbers = numbers * static_cast<double>(size) +
                Expr::iota(builder, updates.shape(), dim);
    Expr none = Expr::splat(builder, numbers.type().clone(table.shape()), 0);
    return gather(scatter(none, numbers)).compare(Comparison::eq, numbers);
  }

  /// Zeros are counted apart, as they cannot be divided out of a product.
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

#include "Body.h"
#include "Lookup.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {

static std::optional<ScatterKind> kindOf(const Body &body) {
  if (body.block().getNumArguments() == 2 &&
      llvm::equal(body.results(), body.block().getArguments().drop_front()))
    return ScatterKind::set;
  if (body.reduction() == Reduction::Max)
    return ScatterKind::max;
  if (body.reduction() == Reduction::Min)
    return ScatterKind::min;
  return body.is("multiply") ? std::optional(ScatterKind::mul) : std::nullopt;
}

/// Updates windows that do not overlap, by any body.
static Tuple updateApart(const Body &body, const Lookup &lookup, Tuple tables,
                         const Tuple &updates) {
  Tuple old = llvm::map_to_vector<2>(
      tables, [&](Expr table) { return lookup.gather(table); });
  for (auto [table, updated] : llvm::zip(tables, body(old, updates)))
    table = lookup.scatter(ScatterKind::set, table, updated);
  return tables;
}

static Tuple scatter(ForeignOp op, const Converters &converters) {
  Body body(op, converters);
  Tuple tables = operandTuple(op, 0);
  Tuple updates = operandTuple(op, tables.size() + 1);
  Lookup lookup =
      Lookup::ofScatter(op, op.operand(tables.size()), updates[0].shape());
  Expr table = tables[0];
  if (std::optional<ScatterKind> kind = kindOf(body))
    return {lookup.scatter(*kind, table, updates[0])};
  if (body.is("subtract"))
    return {table - lookup.sums(updates[0])};
  if (body.is("add")) {
    // Adding zeros would keep a partial sum from staying partial.
    Expr sums = lookup.sums(updates[0]);
    return {matchPattern(Value(table), m_AnyZeroFloat()) ? sums : table + sums};
  }

  if (op.op->getAttr("unique_indices") == op.builder.getBoolAttr(true))
    return updateApart(body, lookup, tables, updates);
  // Any other body need not be associative, so the windows go one by one.
  constexpr int64_t kMostRivals = 128;
  if (lookup.numRivals() > kMostRivals)
    throw Error("is supported with this body only for up to ", kMostRivals,
                " indices, not ", lookup.numRivals(),
                "; if they are distinct, pass unique_indices=True");
  for (int64_t number = 0; number < lookup.numRivals(); ++number)
    tables = updateApart(body, lookup.onlyRival(number), tables, updates);
  return tables;
}

void addIndexingConverters(Converters &converters) {
  addConverter(converters, "gather", [](ForeignOp op) {
    for (int64_t dim :
         op.dims("dimension_numbers", "offset_dims", op.type().getRank()))
      if (op.isDynamic(op.shape()[dim]))
        throw Error("needs windows of static shape");
    return Lookup::ofGather(op).gather(op.operand(0));
  });
  addConverterWithBody(converters, "scatter", scatter);
  addSortingConverters(converters);
}

} // namespace distopt

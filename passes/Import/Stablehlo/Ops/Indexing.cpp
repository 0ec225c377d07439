// Converts `gather` and `scatter`. `Lookup` computes their indices.

#include "Families.h"
#include "Lookup.h"
#include "passes/Import/Stablehlo/Foreign/Body.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {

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

static FailureOr<Tuple> scatter(ForeignOp op) {
  Tuple tables, updates;
  if (readTuple(op, 0, tables) || readTuple(op, tables.size() + 1, updates))
    return failure();
  FailureOr<Body> body = Body::readCombiner(op, tables);
  if (failed(body))
    return failure();
  FailureOr<Lookup> lookup =
      Lookup::ofScatter(op, op.operand(tables.size()), updates[0].shape());
  if (failed(lookup))
    return failure();

  Expr table = tables[0];
  if (std::optional<ScatterKind> kind = kindOf(*body))
    return Tuple{lookup->scatter(*kind, table, updates[0])};
  if (body->is("subtract"))
    return Tuple{table - lookup->sums(updates[0])};
  if (body->is("add")) {
    // Adding zeros would keep a partial sum from staying partial.
    Expr sums = lookup->sums(updates[0]);
    return Tuple{matchPattern(Value(table), m_AnyZeroFloat()) ? sums
                                                              : table + sums};
  }

  if (op.op->getAttr("unique_indices") == op.builder.getBoolAttr(true))
    return updateApart(*body, *lookup, tables, updates);
  // Any other body need not be associative, so the windows go one by one.
  constexpr int64_t kMostOverlapping = 128;
  if (lookup->numOverlapping() > kMostOverlapping)
    return op.refuse("is supported with this body only for up to ",
                     kMostOverlapping, " indices, not ",
                     lookup->numOverlapping(),
                     "; if they are distinct, pass unique_indices=True");
  for (int64_t number = 0; number < lookup->numOverlapping(); ++number)
    tables = updateApart(*body, lookup->onlyWindow(number), tables, updates);
  return tables;
}

static FailureOr<Expr> gather(ForeignOp op) {
  Shape window;
  if (dist::hasUnnamedDim(op.type()) &&
      op.readIntegers("slice_sizes", op.operand(0).rank(), window))
    return failure();
  FailureOr<Lookup> lookup = Lookup::ofGather(op, window);
  if (failed(lookup))
    return failure();
  return lookup->gather(op.operand(0));
}

void addIndexingConverters(Converters &converters) {
  converters.add("gather", 2, gather);
  converters.add("scatter", 3, scatter);
}

} // namespace distopt::stablehlo

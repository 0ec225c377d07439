#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_LOOKUP_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_LOOKUP_H

#include "ForeignOp.h"

namespace distopt {

/// Where the windows of a StableHLO gather or scatter lie in its table. They
/// are looked up as single elements, with an index for each dim of the table
/// that a window does not span.
class Lookup {
public:
  /// A window that does not fit the table is moved until it does.
  static Lookup ofGather(ForeignOp op);
  /// A window that does not fit the table is dropped, all of it.
  static Lookup ofScatter(ForeignOp op, nn::Expr starts, const Shape &updates);

  nn::Expr gather(nn::Expr table) const;
  nn::Expr scatter(nn::ScatterKind kind, nn::Expr table,
                   nn::Expr updates) const;
  /// For each element of the table, the sum of its updates.
  nn::Expr sums(nn::Expr updates) const;

  /// How many windows may overlap.
  int64_t numRivals() const { return product(shapeOf(rivalDims)); }
  /// Drops all of those windows but one.
  Lookup onlyRival(int64_t number) const;

private:
  struct Names;
  struct Indexed;

  Lookup(ForeignOp op, const Names &names, nn::Expr starts, Shape elements,
         bool clamps);

  Shape shapeOf(llvm::ArrayRef<int64_t> dims) const;
  nn::Expr componentOf(size_t number) const;
  nn::Expr buildIndex(const Indexed &entry, bool clamps) const;

  ForeignOp op;
  nn::Expr starts;
  int64_t vectorDim = 0;
  /// The shape of a gather's result, or of a scatter's updates.
  Shape elements;
  /// The dims of the elements that the starts have, those of them that the
  /// table lacks, and those that the indices have.
  Shape batchDims, rivalDims, indexDims;

  /// The table's own shape, and the one that `spec` speaks of.
  Shape table, indexedTable;
  std::string spec;
  llvm::SmallVector<mlir::Value> indices;
};

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_LOOKUP_H

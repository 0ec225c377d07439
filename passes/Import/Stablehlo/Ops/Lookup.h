#ifndef DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_LOOKUP_H
#define DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_LOOKUP_H

#include "passes/Import/Stablehlo/Foreign/ForeignOp.h"

namespace distopt::stablehlo {

/// Where the windows of a StableHLO gather or scatter lie in its table. They
/// are looked up as single elements, with an index for each dim of the table
/// that a window does not span.
class Lookup {
public:
  /// A window that does not fit the table is moved until it does.
  /// `window` has its shape, which only a dynamic result needs.
  static mlir::FailureOr<Lookup> ofGather(ForeignOp op, const Sizes &window);
  /// A window that does not fit the table is dropped, all of it.
  static mlir::FailureOr<Lookup> ofScatter(ForeignOp op, Expr starts,
                                           const Sizes &updates);

  Expr gather(Expr table) const;
  Expr scatter(nn::ScatterKind kind, Expr table, Expr updates) const;
  /// Returns the sum of the updates for each element of the table.
  Expr sums(Expr updates) const;

  /// Returns how many windows may overlap one another.
  int64_t numOverlapping() const { return product(shapeOf(overlapDims)); }
  /// Returns the lookup that drops all of those windows but one.
  Lookup onlyWindow(int64_t number) const;

private:
  struct Names;
  struct Dims;
  struct Indexed;

  Lookup(ForeignOp op, Expr starts, Sizes elements);
  static mlir::FailureOr<Lookup> read(ForeignOp op, const Names &names,
                                      Expr starts, Sizes elements, bool clamps);
  mlir::ParseResult readDims(const Names &names, Dims &dims);
  mlir::ParseResult buildIndices(const Dims &dims, bool clamps);

  Sizes shapeOf(llvm::ArrayRef<int64_t> dims) const;
  Expr componentOf(size_t number) const;
  Expr buildIndex(const Indexed &entry, bool clamps) const;

  ForeignOp op;
  Expr starts;
  int64_t vectorDim = 0;
  /// The shape of a gather's result, or of a scatter's updates.
  Sizes elements;
  /// Dims of `elements`. The starts have `batchDims`, of which the table lacks
  /// `overlapDims`, and the indices have `indexDims`.
  Shape batchDims, overlapDims, indexDims;

  /// The table's own shape, and the one that `spec` speaks of.
  Sizes table, indexedTable;
  std::string spec;
  llvm::SmallVector<mlir::Value> indices;
};

} // namespace distopt::stablehlo

#endif // DISTOPT_PASSES_IMPORT_STABLEHLO_OPS_LOOKUP_H

#ifndef DISTOPT_PASSES_ANALYSIS_LOCALITY_H
#define DISTOPT_PASSES_ANALYSIS_LOCALITY_H

#include "distopt/Dist/Annotations.h"

namespace distopt {

/// Finds the local regions of a function: the axes along which each value
/// differs from rank to rank, because it comes from a `dist.to_local`.
class Locality {
public:
  explicit Locality(mlir::func::FuncOp function);

  Axes of(mlir::Value value) const { return values.lookup(value); }
  /// The axes along which each rank runs the op for itself.
  Axes of(mlir::Operation *op) const { return ops.lookup(op); }

  /// Refuses what would mix the ranks' own values, or could hang.
  mlir::LogicalResult verify() const;
  /// Gives each op in a local region its `dist.local`.
  void annotate() const;

private:
  /// `deciding` are the axes along which ranks may disagree on whether the
  /// block runs.
  void visit(mlir::Block &block, const Axes &deciding);
  void visit(ControlOpInterface op, const Axes &deciding);
  void add(mlir::Value value, const Axes &axes);

  mlir::func::FuncOp function;
  llvm::DenseMap<mlir::Value, Axes> values;
  llvm::DenseMap<mlir::Operation *, Axes> ops;
  llvm::DenseMap<mlir::Block *, Axes> decidedAlong;
  bool changed = false;
};

bool hasLocalRegions(mlir::ModuleOp module);

/// The sum of the ranks' values along `axes`.
mlir::Value buildSumOverRanks(mlir::ImplicitLocOpBuilder &builder,
                              dist::MeshAttr mesh, mlir::Value value,
                              const Axes &axes);

/// Turns each result that is still local into the stack of the ranks' values.
mlir::LogicalResult stackLocalResults(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_LOCALITY_H

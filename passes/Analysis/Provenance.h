#ifndef DISTOPT_PASSES_ANALYSIS_PROVENANCE_H
#define DISTOPT_PASSES_ANALYSIS_PROVENANCE_H

#include "OpRules.h"

#include <bitset>

namespace distopt {

/// What each value of a function is computed from.
class Provenance {
public:
  explicit Provenance(mlir::func::FuncOp function);

  bool dependsOn(mlir::Value value, Role role) const {
    return sources.lookup(value)[static_cast<size_t>(role)];
  }
  /// Whether the value needs neither a parameter nor any heavy work, as is so
  /// for masks, positions and the count of labels.
  bool isCheap(mlir::Value value) const {
    return !dependsOn(value, Role::Parameter) && !sources.lookup(value)[kHeavy];
  }

  /// Whether the value is made of the model's tensors, and of nothing from the
  /// batch.
  bool isWeight(mlir::Value value) const {
    return (dependsOn(value, Role::Parameter) ||
            dependsOn(value, Role::Frozen)) &&
           !dependsOn(value, Role::Input);
  }

private:
  /// This bit says that a value needs heavy work. Each lower bit is a `Role`.
  static constexpr size_t kHeavy = 15;

  llvm::DenseMap<mlir::Value, std::bitset<kHeavy + 1>> sources;
};

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_PROVENANCE_H

#ifndef DISTOPT_PASSES_ANALYSIS_PROVENANCE_H
#define DISTOPT_PASSES_ANALYSIS_PROVENANCE_H

#include "distopt/Dist/Annotations.h"

#include <bitset>

namespace distopt {

/// The op's rule, or a rule that replicates the op if it has none. In a local
/// region the rule leaves that region's axes alone. Equal rules have one
/// address, which is valid as long as the context.
const Rule &ruleOf(mlir::Operation *op);

/// Whether the op has a rule, in code or as its `dist.rule`.
inline bool hasRule(mlir::Operation *op) {
  return llvm::isa<ShardableOpInterface>(op) || op->hasAttr(dist::kRule);
}

/// Whether the op sums the products of its first two operands, as a matmul
/// does.
bool isContraction(mlir::Operation *op);

/// Whether the op adds or subtracts two tensors, element by element.
bool isSum(mlir::Operation *op);

std::vector<Layout> layoutsOf(mlir::ValueRange values);

/// The op's name, types and attributes, as a key for memos. Of the attributes
/// of `dist`, only `dist.local` and `dist.rule` count.
MemoKey signatureOf(mlir::Operation *op);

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

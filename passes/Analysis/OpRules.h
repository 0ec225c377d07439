#ifndef DISTOPT_PASSES_ANALYSIS_OPRULES_H
#define DISTOPT_PASSES_ANALYSIS_OPRULES_H

#include "distopt/Dist/Annotations.h"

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

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_OPRULES_H

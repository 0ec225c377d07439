#ifndef DISTOPT_PASSES_ANALYSIS_CAUSES_H
#define DISTOPT_PASSES_ANALYSIS_CAUSES_H

#include "distopt/Dist/Annotations.h"
#include "distopt/Program/Manifest.h"

/// Why ranks communicate. That is kept in locations, which every inserted op
/// inherits and no pass compares.
namespace distopt {

/// An entry of a plan, in words such as `mesh.dp splits the batch`.
struct PlanEntry {
  /// What may move for it with no conflict. Each includes those before it.
  enum Implies : uint8_t { Nothing, Fetches, MovesHere, MovesAnywhere };

  std::string text;
  Axes axes;
  Implies implies = Nothing;

  /// Of an argument or a constraint.
  void markOn(mlir::Value value) const;
};

/// The marks of one kind on a location, the latest first.
template <typename Mark>
llvm::SmallVector<Mark> marksOn(mlir::Location location) {
  llvm::SmallVector<Mark> marks;
  for (mlir::FusedLoc fused;
       (fused = llvm::dyn_cast<mlir::FusedLoc>(location)) &&
       fused.getLocations().size() == 1;
       location = fused.getLocations()[0])
    if (auto mark = llvm::dyn_cast_if_present<Mark>(fused.getMetadata()))
      marks.push_back(mark);
  return marks;
}

mlir::Location withMark(mlir::Location location, mlir::Attribute mark);
mlir::Location withoutMarks(mlir::Location location);

/// The path of the module that a location lies in, or "".
llvm::StringRef moduleAt(mlir::Location location);

/// For a collective that stands for `members`, of those sizes.
mlir::Location locationOfBucket(llvm::ArrayRef<mlir::Operation *> members,
                                llvm::ArrayRef<int64_t> sizes);

/// The causes of an op of `dist` or `exec` that sends data, each with its share
/// of the bytes. Other ops have none.
llvm::SmallVector<std::pair<Cause, double>> causesOf(mlir::Operation *op);

/// A location only explains. What a strict plan refuses is decided by the
/// attribute `dist.conflicts`, which IR keeps however it is printed.

/// Gives a new reshard, or an op that fetches, the attribute for its conflicts.
void recordConflicts(mlir::Operation *op);
/// Gives a bucket's collective the conflicts of all its members.
void mergeConflicts(mlir::Operation *bucket,
                    llvm::ArrayRef<mlir::Operation *> members);
/// The recorded conflicts for which the op really sends data.
llvm::SmallVector<Cause> conflictsOf(mlir::Operation *op);

/// A diagnostic's location, and the words that begin it.
mlir::Location locationOf(const Cause &cause, mlir::MLIRContext *context);
std::string describe(const Cause &cause);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_CAUSES_H

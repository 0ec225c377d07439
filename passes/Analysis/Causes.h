#ifndef DISTOPT_PASSES_ANALYSIS_CAUSES_H
#define DISTOPT_PASSES_ANALYSIS_CAUSES_H

#include "distopt/Dist/Annotations.h"
#include "distopt/Program/Manifest.h"

/// The reasons why ranks communicate are kept as the metadata of locations,
/// which every inserted op inherits and no pass compares.
namespace distopt {

/// An entry of a plan, in words such as `mesh.dp splits the batch`.
struct PlanEntry {
  /// Which data may move because of the entry, without counting as a conflict.
  /// Each level includes the levels before it.
  enum Implies : uint8_t { Nothing, Fetches, MovesHere, MovesAnywhere };

  std::string text;
  Axes axes;
  Implies implies = Nothing;

  /// Records the entry in the location of an argument or a constraint.
  void attachTo(mlir::Value value) const;
};

/// Returns a location's metadata of one kind, the latest first.
template <typename Attr>
llvm::SmallVector<Attr> metadataOn(mlir::Location location) {
  llvm::SmallVector<Attr> found;
  for (mlir::FusedLoc fused;
       (fused = llvm::dyn_cast<mlir::FusedLoc>(location)) &&
       fused.getLocations().size() == 1;
       location = fused.getLocations()[0])
    if (auto attr = llvm::dyn_cast_if_present<Attr>(fused.getMetadata()))
      found.push_back(attr);
  return found;
}

mlir::Location withMetadata(mlir::Location location, mlir::Attribute attr);
mlir::Location withoutMetadata(mlir::Location location);

/// The path of the module that a location lies in, or "".
llvm::StringRef moduleAt(mlir::Location location);

/// Returns the location for a bucket's collective, which replaces `members`.
/// `sizes` has the size of each member.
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

/// These two give the location and the first words of a diagnostic about a
/// cause.
mlir::Location locationOf(const Cause &cause, mlir::MLIRContext *context);
std::string describe(const Cause &cause);

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_CAUSES_H

// Records why ranks communicate, and reads the record back for explanations and
// for the errors of a strict plan.
//
// A pass attaches an attribute to a location by wrapping the location in a
// `FusedLoc` that has the attribute as its metadata. A `#dist.entry` names the
// plan's entry behind an annotation, and a `#dist.cause` says why data moves
// along one mesh axis. A reshard that moves data along two axes has the
// location
//
//   fused<cause for mp>[fused<cause for dp>["model.mlir":12:8]]
//
// Each collective that the reshard becomes inherits that location, and reports
// the causes for the axes that it spans. A bucket's location lists its members'
// locations and sizes, so that its bytes can be shared out among their causes.

#include "Causes.h"

#include "distopt/Exec/Exec.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include <numeric>

using namespace mlir;
using namespace distopt::dist;

namespace distopt {

void PlanEntry::attachTo(Value value) const {
  for (const Axis &axis : axes)
    value.setLoc(withMetadata(
        value.getLoc(),
        EntryAttr::get(value.getContext(), axis.index, text, implies)));
}

Location withMetadata(Location location, Attribute attr) {
  return FusedLoc::get(location.getContext(), location, attr);
}

Location withoutMetadata(Location location) {
  for (FusedLoc fused; (fused = dyn_cast<FusedLoc>(location)) &&
                       fused.getMetadata() && fused.getLocations().size() == 1;)
    location = fused.getLocations()[0];
  return location;
}

StringRef moduleAt(Location location) {
  auto named = dyn_cast<NameLoc>(withoutMetadata(location));
  return named ? named.getName().getValue() : "";
}

Location locationOfBucket(ArrayRef<Operation *> members,
                          ArrayRef<int64_t> sizes) {
  MLIRContext *context = members.front()->getContext();
  // MLIR's parser drops a repeated location, so equal ones share an entry.
  llvm::MapVector<Location, int64_t> totals;
  for (auto [member, size] : llvm::zip_equal(members, sizes))
    totals[member->getLoc()] += size;
  return FusedLoc::get(
      context, llvm::to_vector(totals.keys()),
      DenseI64ArrayAttr::get(context, llvm::to_vector(totals.values())));
}

static Cause causeAt(Location place, StringRef op, StringRef reason) {
  Cause cause{
      .op = op.str(), .module = moduleAt(place).str(), .reason = reason.str()};
  if (auto source = place->findInstanceOf<FileLineColLoc>()) {
    cause.file = source.getFilename().str();
    cause.line = source.getLine();
    cause.column = source.getColumn();
  }
  return cause;
}

/// Whether `op` can move data along the mesh axis of that number.
static bool spans(Operation *op, int axis) {
  const std::vector<MeshAxis> &all = getMesh(op).getValue().axes;
  if (auto group = op->getAttrOfType<AxesAttr>("axes"))
    return llvm::is_contained(
        llvm::map_range(group.getValue(), std::mem_fn(&Axis::index)), axis);
  return axis >= 0 && axis < std::ssize(all) &&
         (all[axis].kind == AxisKind::Stages) == isa<SendOp, exec::SendOp>(op);
}

/// Where several axes move at once, the earliest conflict names the op, or else
/// the earliest cause does. The other causes add their reasons.
static Cause causeOfMember(Operation *op, Location location,
                           SmallVector<CauseAttr> causes) {
  auto isElsewhere = [&](CauseAttr attr) { return !spans(op, attr.getAxis()); };
  // A reshard may start from another layout of its value than the causes were
  // found for. If none of them fits the op's axes, all are kept.
  if (!llvm::all_of(causes, isElsewhere))
    llvm::erase_if(causes, isElsewhere);
  if (causes.empty())
    return causeAt(location, "the program", "its own annotations ask for this");
  std::ranges::reverse(causes);
  std::ranges::stable_partition(causes, &CauseAttr::getConflict);
  SetVector<StringRef> reasons(
      llvm::from_range,
      llvm::map_range(causes, std::mem_fn(&CauseAttr::getReason)));
  Cause cause = causeAt(causes[0].getPlace(), causes[0].getOp(),
                        llvm::join(reasons, "; "));
  cause.isConflict = causes[0].getConflict();
  return cause;
}

static Cause causeOfMember(Operation *op, Location location) {
  return causeOfMember(op, location, metadataOn<CauseAttr>(location));
}

static bool sendsData(Operation *op) {
  return op->hasTrait<IsCollective>() || isa<SendOp, exec::SendOp>(op);
}

void recordConflicts(Operation *op) {
  SmallVector<CauseAttr> causes = metadataOn<CauseAttr>(op->getLoc());
  Builder builder(op);
  if (llvm::any_of(causes, std::mem_fn(&CauseAttr::getConflict)))
    op->setDiscardableAttr(kConflicts,
                           builder.getArrayAttr({builder.getArrayAttr(
                               llvm::to_vector_of<Attribute>(causes))}));
}

void mergeConflicts(Operation *bucket, ArrayRef<Operation *> members) {
  SmallVector<Attribute> all;
  for (Operation *member : members)
    if (auto own = member->getAttrOfType<ArrayAttr>(kConflicts))
      llvm::append_range(all, own);
  if (!all.empty())
    bucket->setDiscardableAttr(kConflicts, Builder(bucket).getArrayAttr(all));
}

SmallVector<Cause> conflictsOf(Operation *op) {
  SmallVector<Cause> conflicts;
  auto members = op->getAttrOfType<ArrayAttr>(kConflicts);
  if (!members || !sendsData(op))
    return conflicts;
  for (ArrayAttr causes : members.getAsRange<ArrayAttr>())
    if (Cause cause = causeOfMember(
            op, op->getLoc(), llvm::to_vector(causes.getAsRange<CauseAttr>()));
        cause.isConflict)
      conflicts.push_back(cause);
  return conflicts;
}

SmallVector<std::pair<Cause, double>> causesOf(Operation *op) {
  if (!sendsData(op))
    return {};
  auto bucket = dyn_cast<FusedLocWith<DenseI64ArrayAttr>>(op->getLoc());
  if (!bucket)
    return {{causeOfMember(op, op->getLoc()), 1}};
  ArrayRef<int64_t> sizes = bucket.getMetadata();
  double total = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  SmallVector<std::pair<Cause, double>> causes;
  for (auto [member, size] : llvm::zip(bucket.getLocations(), sizes))
    causes.emplace_back(causeOfMember(op, member), size / std::max(total, 1.0));
  return causes;
}

Location locationOf(const Cause &cause, MLIRContext *context) {
  if (cause.file.empty())
    return UnknownLoc::get(context);
  return FileLineColLoc::get(context, cause.file, cause.line, cause.column);
}

std::string describe(const Cause &cause) {
  return cause.module.empty()
             ? cause.op
             : concat(cause.op, " of module ", inQuotes(cause.module));
}

} // namespace distopt

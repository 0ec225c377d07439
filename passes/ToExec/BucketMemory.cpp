// Removes the copies into and out of a bucket, by placing the bucket and its
// tensors in the same memory. For example, a `dist.pack` of two gradients of
// 100 and 50 floats is lowered to two copies into a bucket of 600 bytes.
//
// - If the gradients lie side by side in a frame, in that order, then those 600
//   bytes of the frame become the bucket. Frames.cpp arranges for this.
// - Otherwise each gradient that is a temporary of its own moves into the
//   bucket, at byte 0 or 400, and its producer writes it there.

#include "BucketMemory.h"

#include "passes/ToExec/Kernels/BucketCopies.h"

using namespace mlir;
using namespace distopt::dist;

namespace distopt {
namespace {

/// A copy between a tensor's own memory and its part of a bucket.
struct BucketMember {
  exec::CopyOp copy;
  exec::ViewOp own, part;

  Size bytes() { return exec::bytesOf(own.getType()); }
  /// Where the bucket would begin in the tensor's buffer.
  Size shift() { return own.getOffset() - part.getOffset(); }
  void eraseCopy() {
    copy.erase();
    own.erase();
    part.erase();
  }
};

/// Places the temporary `inner` at `offset` in `outer`. If `outer` is allocated
/// in the function too, it is hoisted above the uses of both.
void moveInto(exec::AllocOp inner, Value outer, Size offset) {
  for (Operation *user : llvm::make_early_inc_range(inner->getUsers())) {
    auto view = cast<exec::ViewOp>(user);
    view.getBufferMutable().assign(outer);
    view.setOffset(view.getOffset() + offset);
  }
  if (Operation *maker = outer.getDefiningOp())
    maker->moveBefore(&maker->getBlock()->front());
  inner.erase();
}

/// Whether the tensors are a gapless run of a frame, in the bucket's order.
bool lieInAFrame(MutableArrayRef<BucketMember> members, exec::AllocOp bucket) {
  BucketMember &first = members.front();
  Size bytes = 0;
  for (BucketMember &member : members) {
    if (member.own.getBuffer() != first.own.getBuffer() ||
        member.shift() != first.shift())
      return false;
    bytes += member.bytes();
  }
  return isa<BlockArgument>(first.own.getBuffer()) &&
         bytes == exec::bytesOf(bucket.getType());
}

void share(MutableArrayRef<BucketMember> members) {
  auto bucket = members.front().part.getBuffer().getDefiningOp<exec::AllocOp>();
  if (bucket && lieInAFrame(members, bucket)) {
    moveInto(bucket, members.front().own.getBuffer(), members.front().shift());
    for (BucketMember &member : members)
      member.eraseCopy();
    return;
  }
  for (BucketMember &member : members) {
    auto own = member.own.getBuffer().getDefiningOp<exec::AllocOp>();
    if (!own || exec::bytesOf(own.getType()) != member.bytes())
      continue;
    moveInto(own, member.part.getBuffer(), member.part.getOffset());
    member.eraseCopy();
  }
}

} // namespace

SmallVector<SmallVector<Value>> findPassedBuckets(TaskOp task,
                                                  func::FuncOp function) {
  DenseMap<Value, Value> inMain;
  for (auto [own, passed] :
       llvm::zip(function.getArguments(), task.getInputs()))
    inMain[own] = passed;
  for (auto [own, passed] : llvm::zip(
           function.front().getTerminator()->getOperands(), task.getResults()))
    inMain.try_emplace(originOf(own), passed);

  llvm::MapVector<Value, std::map<double, Value>> members;
  for (auto pack : function.getOps<PackOp>())
    for (auto [number, input] : llvm::enumerate(pack.getInputs()))
      members[pack][static_cast<double>(number)] =
          inMain.lookup(originOf(input));
  for (auto unpack : function.getOps<UnpackOp>())
    members[unpack.getInput()][unpack.getFirst().magnitude()] =
        inMain.lookup(unpack);

  SmallVector<SmallVector<Value>> buckets;
  for (const auto &[bucket, inOrder] : members)
    if (auto values = llvm::to_vector(llvm::make_second_range(inOrder));
        !llvm::is_contained(values, Value()))
      buckets.push_back(values);
  return buckets;
}

void shareBucketMemory(func::FuncOp function) {
  llvm::MapVector<Value, SmallVector<BucketMember>> buckets;
  for (auto copy : function.getOps<exec::CopyOp>()) {
    Attribute mark = copy->removeDiscardableAttr(kIntoBucket);
    if (!mark)
      continue;
    BucketMember member{copy, copy.getFrom().getDefiningOp<exec::ViewOp>(),
                        copy.getTo().getDefiningOp<exec::ViewOp>()};
    if (!cast<BoolAttr>(mark).getValue())
      std::swap(member.own, member.part);
    buckets[member.part.getBuffer()].push_back(member);
  }
  for (auto &[bucket, members] : buckets)
    share(members);
}

} // namespace distopt

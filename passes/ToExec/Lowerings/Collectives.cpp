// The lowerings of `dist`'s collectives, buckets, exchanges and transfers.

#include "ExternalModels.h"
#include "distopt/Dist/Annotations.h"
#include "passes/ToExec/Kernels/BucketCopies.h"

using namespace mlir;

namespace distopt::dist {

/// All members of a group have pieces of one size, so all or none are empty.
template <typename ExecOp, typename Op, typename... Extra>
static void lowerCollective(Op op, exec::Lowering &lowering, Extra... extra) {
  exec::Buffer from = lowering.bufferOf(op.getInput());
  exec::Buffer to = lowering.define(op.getResult());
  if (!from.isEmpty())
    ExecOp::create(lowering.builder(), lowering.flatView(from),
                   lowering.flatView(to), op.getAxes(), extra...);
}

static void lowerOp(AllReduceOp op, exec::Lowering &lowering) {
  lowerCollective<exec::AllReduceOp>(op, lowering, op.getReduction());
}

static void lowerOp(ReduceScatterOp op, exec::Lowering &lowering) {
  lowerCollective<exec::ReduceScatterOp>(op, lowering, op.getReduction());
}

static void lowerOp(AllGatherOp op, exec::Lowering &lowering) {
  lowerCollective<exec::AllGatherOp>(op, lowering);
}

static void lowerOp(AllToAllOp op, exec::Lowering &lowering) {
  lowerCollective<exec::AllToAllOp>(op, lowering);
}

static void lowerOp(PermuteOp op, exec::Lowering &lowering) {
  lowerCollective<exec::PermuteOp>(op, lowering, op.getSources());
}

/// A member that has no rows still takes part, unless the rows are empty.
static void lowerRagged(auto op, exec::Buffer from, exec::Buffer to,
                        exec::Lowering &lowering) {
  auto matrixOf = [&](exec::Buffer buffer) {
    Sizes shape = dist::shapeOf(buffer.type);
    Size width = product(ArrayRef(shape).drop_front());
    return lowering.view(buffer, 0, {shape[0], width}, {width, 1});
  };
  if (product(ArrayRef(dist::shapeOf(from.type)).drop_front()) == 0)
    return;
  Value counts = matrixOf(lowering.bufferOf(op.getCounts()));
  Value round = op.getRound()
                    ? lowering.flatView(lowering.bufferOf(op.getRound()))
                    : Value();
  Value source = matrixOf(from);
  exec::RaggedAllToAllOp::create(
      lowering.builder(), source, matrixOf(to), counts, round,
      isa<CombineOp>(op.getOperation()), op.getAxes(), op.getLoad());
}

static void lowerOp(DispatchOp op, exec::Lowering &lowering) {
  exec::Buffer from = lowering.bufferOf(op.getInput());
  lowerRagged(op, from, lowering.define(op.getResult()), lowering);
}

static void lowerOp(CombineOp op, exec::Lowering &lowering) {
  exec::Buffer from = lowering.bufferOf(op.getInput());
  lowerRagged(op, from,
              op.getSofar() ? lowering.defineFrom(op.getResult(), op.getSofar())
                            : lowering.define(op.getResult()),
              lowering);
}

static void lowerOp(CoalescedOp op, exec::Lowering &lowering) {
  SmallVector<Value> from, to;
  for (Value input : op.getInputs())
    from.push_back(lowering.flatView(lowering.bufferOf(input)));
  for (Value output : op.getOutputs())
    to.push_back(lowering.flatView(lowering.define(output)));
  exec::CoalescedOp::create(lowering.builder(), from, to, op.getScatter(),
                            op.getAxes());
}

/// Copies between a tensor and the elements of a bucket from `first` on.
static void copyMember(exec::Lowering &lowering, exec::Buffer member,
                       exec::Buffer bucket, Size first, bool intoBucket) {
  if (member.isEmpty())
    return;
  Value own = lowering.flatView(member);
  Value part =
      lowering.view(bucket, first, numElementsOf(member.type), Size(1));
  exec::CopyOp::create(lowering.builder(), intoBucket ? own : part,
                       intoBucket ? part : own)
      ->setDiscardableAttr(kIntoBucket,
                           lowering.builder().getBoolAttr(intoBucket));
}

static void lowerOp(PackOp op, exec::Lowering &lowering) {
  auto members = llvm::map_to_vector(
      op.getInputs(), [&](Value input) { return lowering.bufferOf(input); });
  exec::Buffer bucket = lowering.define(op.getResult());
  Size first = 0;
  for (exec::Buffer member : members) {
    copyMember(lowering, member, bucket, first, /*intoBucket=*/true);
    first += numElementsOf(member.type);
  }
}

static void lowerOp(UnpackOp op, exec::Lowering &lowering) {
  exec::Buffer bucket = lowering.bufferOf(op.getInput());
  copyMember(lowering, lowering.define(op.getResult()), bucket, op.getFirst(),
             /*intoBucket=*/false);
}

/// The running micro-batch, if `axes` include the time axis.
static Value microBatchFor(exec::Lowering &lowering, MeshAttr mesh,
                           const Axes &axes) {
  return overlaps(axes, mesh.getValue().timeAxes()) ? lowering.microBatch()
                                                    : Value();
}

static bool fuses(ExchangeOp, unsigned operand) { return operand == 1; }

static void lowerOp(ExchangeOp op, exec::Lowering &lowering) {
  MeshAttr mesh = getMesh(op);
  Exchange exchange = op.describe();
  exec::Buffer from = lowering.bufferOf(op.getInput());
  exec::Buffer to = op.getAround()
                        ? lowering.defineFrom(op.getResult(), op.getAround())
                        : lowering.define(op.getResult());
  exec::Buffer scratch = lowering.allocate(withShape(
      to.type,
      {numElementsOf(from.type) * exchange.largestOverlap(mesh.getValue()) +
       numElementsOf(to.type)}));
  Value microBatch =
      exchange.targetMesh
          ? Value()
          : microBatchFor(lowering, mesh, exchange.target.shardingAxes());
  exec::ExchangeOp::create(lowering.builder(), lowering.flatView(from),
                           lowering.flatView(to), lowering.flatView(scratch),
                           microBatch, op.getSource(), op.getSharding(),
                           op.getShape(), op.getMapAttr());
}

// Peers on different stages have shards of one shape, so both ends skip an
// empty transfer.

static void lowerOp(SendOp op, exec::Lowering &lowering) {
  exec::Buffer buffer = lowering.bufferOf(op.getInput());
  if (!buffer.isEmpty())
    exec::SendOp::create(lowering.builder(), lowering.flatView(buffer),
                         op.getStage(), op.getMessage(),
                         sizesAttr(op.getContext(), shapeOf(buffer.type)));
}

static void lowerOp(RecvOp op, exec::Lowering &lowering) {
  exec::Buffer buffer = lowering.define(op.getResult());
  if (!buffer.isEmpty())
    exec::RecvOp::create(lowering.builder(), lowering.flatView(buffer),
                         op.getStage(), op.getMessage(),
                         sizesAttr(op.getContext(), shapeOf(buffer.type)));
}

static Value elementOf(BlockOffsetOp op, exec::KernelBuilder &kernel,
                       const exec::Indices &) {
  exec::Lowering &lowering = kernel.lowering();
  return kernel.scalarArgument(exec::BlockOffsetOp::create(
      lowering.builder(), op.getType().getElementType(), op.getSize(),
      op.getAxes(),
      microBatchFor(lowering, op.getAxes().getMeshAttr(),
                    op.getAxes().getValue())));
}

void attachCollectives(MLIRContext &context) {
  exec::attach<exec::AsBuffers, AllReduceOp, ReduceScatterOp, AllGatherOp,
               AllToAllOp, PermuteOp, DispatchOp, CombineOp, CoalescedOp,
               PackOp, UnpackOp, ExchangeOp, SendOp, RecvOp>(context);
  exec::attach<exec::AsElements, BlockOffsetOp>(context);
}

} // namespace distopt::dist

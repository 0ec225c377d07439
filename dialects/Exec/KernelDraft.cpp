#include "distopt/Exec/KernelBuilder.h"
#include "distopt/Exec/Scalars.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace distopt::exec {
namespace {

/// A loop of the finished kernel. It stands for some neighbouring loops of the
/// draft, and steps as the innermost of them does.
struct Loop {
  int innermost = 0;
  int64_t size = 1;
  bool sequential = false;
};

class Assembler {
public:
  Assembler(KernelDraft &draft, Lowering &lowering)
      : draft(draft), lowering(lowering),
        ops(lowering.builder().getLoc(), lowering.builder().getContext()) {}

  void launch(int64_t flops) {
    orderLoops();
    addOperands();
    for (const KernelDraft::Table &table : draft.tables)
      arguments.push_back(lowering.flatView(table.buffer));
    for (auto [scalar, standIn] : draft.scalars)
      arguments.push_back(scalar);
    func::FuncOp kernel = lowering.symbols().addKernel(buildKernel());
    LaunchOp::create(lowering.builder(), kernel.getName(), arguments, flops);
  }

private:
  /// Puts the loops in the order of the memory that they touch most, and joins
  /// neighbours that every index treats as one.
  void orderLoops() {
    SmallVector<Index *> indices;
    for (KernelDraft::Write &write : draft.writes)
      indices.push_back(&write.access.position);
    for (KernelDraft::Read &read : draft.reads)
      indices.push_back(&read.access.position);
    size_t numAccesses = indices.size();
    for (auto &[index, standIn] : draft.positions)
      indices.push_back(&index);
    for (Index *index : indices)
      *index = draft.space.resolve(*index);

    SmallVector<int> order = draft.space.leaves();
    auto *lead = llvm::find_if(
        ArrayRef(indices).take_front(draft.writes.empty() ? 0 : numAccesses),
        [&](Index *index) { return index->loops.size() == order.size(); });
    if (!draft.writes.empty() && lead != indices.begin() + numAccesses)
      std::ranges::stable_sort(order, std::greater<>(), [&](int loop) {
        return std::abs((*lead)->scaleOf(loop));
      });

    for (int leaf : order) {
      Loop next{leaf, draft.space[leaf].size, draft.space[leaf].sequential};
      if (!loops.empty() && loops.back().sequential == next.sequential &&
          llvm::all_of(indices, [&](Index *index) {
            return index->scaleOf(loops.back().innermost) ==
                   index->scaleOf(leaf) * next.size;
          }))
        next.size *= loops.pop_back_val().size;
      loops.push_back(next);
    }
  }

  /// Adds a view over the loops that move the access, or over all of them.
  void addView(const Access &access, bool overAllLoops = false) {
    SmallVector<int64_t> sizes, strides;
    SmallVector<AffineExpr> dims;
    for (auto [dim, loop] : llvm::enumerate(loops)) {
      int64_t stride = access.position.scaleOf(loop.innermost);
      if (stride == 0 && !overAllLoops)
        continue;
      sizes.push_back(loop.size);
      strides.push_back(stride);
      dims.push_back(ops.getAffineDimExpr(dim));
    }
    arguments.push_back(
        lowering.view(access.buffer, access.position.constant, sizes, strides));
    maps.push_back(AffineMap::get(loops.size(), 0, dims, ops.getContext()));
  }

  const KernelDraft::Write *writeTo(const Buffer &buffer) const {
    auto found = llvm::find_if(draft.writes, [&](const auto &write) {
      return write.access.buffer.isAt(buffer);
    });
    return found == draft.writes.end() ? nullptr : &*found;
  }

  bool someAccessMoves(const Loop &loop) const {
    auto moves = [&](const auto &each) {
      return each.access.position.scaleOf(loop.innermost) != 0;
    };
    return llvm::any_of(draft.reads, moves) ||
           llvm::any_of(draft.writes, moves);
  }

  void addOperands() {
    // A buffer that is updated in place is an output only.
    for (const KernelDraft::Read &read : draft.reads)
      if (!writeTo(read.access.buffer))
        addView(read.access);
    // `linalg` takes the loops' sizes from its operands, so if no operand has
    // some loop, the kernel gets one that it does not read.
    if (loops.empty() ? draft.writes.empty()
                      : !llvm::all_of(loops, [&](const Loop &loop) {
                          return someAccessMoves(loop);
                        }))
      addView({draft.writes.empty() ? draft.tables.front().buffer
                                    : draft.writes.front().access.buffer,
               {}},
              /*overAllLoops=*/true);
    numInputs = arguments.size();
    for (const KernelDraft::Write &write : draft.writes)
      addView(write.access);
  }

  func::FuncOp buildKernel() {
    auto kernel = func::FuncOp::create(
        ops.getLoc(), lowering.current()->getName().stripDialect(),
        ops.getFunctionType(ValueRange(arguments).getTypes(), {}));
    kernel.setPrivate();
    kernel->setAttr(kKernel, ops.getUnitAttr());
    ops.setInsertionPointToEnd(kernel.addEntryBlock());
    ValueRange operands = kernel.getArguments().take_front(maps.size());
    ValueRange outputs = operands.drop_front(numInputs);

    unsigned next = maps.size();
    for (KernelDraft::Table &table : draft.tables)
      table.standIn.replaceAllUsesWith(kernel.getArgument(next++));
    for (auto [scalar, standIn] : draft.scalars)
      standIn.replaceAllUsesWith(kernel.getArgument(next++));
    if (draft.reduction)
      linalg::FillOp::create(
          ops,
          buildConstant(ops, identityOf(*draft.reduction,
                                        getElementTypeOrSelf(outputs[0]))),
          outputs);

    auto iterators = llvm::map_to_vector(loops, [](const Loop &loop) {
      return loop.sequential ? utils::IteratorType::reduction
                             : utils::IteratorType::parallel;
    });
    linalg::GenericOp::create(
        ops, operands.take_front(numInputs), outputs, maps, iterators,
        [&](OpBuilder &builder, Location location, ValueRange elements) {
          ImplicitLocOpBuilder body(location, builder);
          buildBody(body, elements);
        });
    func::ReturnOp::create(ops);
    return kernel;
  }

  Value buildPosition(ImplicitLocOpBuilder &body, const Index &index) {
    Value sum = buildInteger(body, index.constant);
    for (auto [dim, loop] : llvm::enumerate(loops)) {
      int64_t scale = index.scaleOf(loop.innermost);
      if (scale == 0)
        continue;
      Value counter = arith::IndexCastOp::create(
          body, body.getI64Type(), linalg::IndexOp::create(body, dim));
      sum = body.createOrFold<arith::AddIOp>(
          body.createOrFold<arith::MulIOp>(counter, buildInteger(body, scale)),
          sum);
    }
    return sum;
  }

  void buildBody(ImplicitLocOpBuilder &body, ValueRange elements) {
    ValueRange outputs = elements.drop_front(numInputs);
    SmallVector<Value> results;
    for (const KernelDraft::Write &write : draft.writes)
      results.push_back(write.value);
    auto yield = linalg::YieldOp::create(body, results);
    body.setInsertionPoint(yield);

    unsigned next = 0;
    for (KernelDraft::Read &read : draft.reads) {
      const KernelDraft::Write *write = writeTo(read.access.buffer);
      read.standIn.replaceAllUsesWith(
          write ? outputs[write - draft.writes.data()] : elements[next++]);
    }
    for (auto &[index, standIn] : draft.positions)
      standIn.replaceAllUsesWith(buildPosition(body, index));
    Block *block = yield->getBlock();
    block->getOperations().splice(Block::iterator(yield),
                                  draft.body.getOperations());
    if (draft.reduction)
      yield->setOperand(0, buildCombine(body, *draft.reduction, outputs[0],
                                        yield->getOperand(0)));
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
      if (isOpTriviallyDead(&op))
        op.erase();
  }

  KernelDraft &draft;
  Lowering &lowering;
  ImplicitLocOpBuilder ops;
  SmallVector<Loop> loops;
  /// The launch's operands: inputs, outputs, tables and scalars.
  SmallVector<Value> arguments;
  size_t numInputs = 0;
  /// For the inputs and outputs.
  SmallVector<AffineMap> maps;
};

} // namespace

void KernelDraft::launch(Lowering &lowering, int64_t flops) {
  if (!space.isEmpty())
    Assembler(*this, lowering).launch(flops);
}

} // namespace distopt::exec

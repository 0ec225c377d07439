// `nn-block-head` runs a head's region on one block of rows at a time, so that
// only a block's logits are ever stored. For 4096 rows and blocks of 2048:
//
//   nn.for 2, carrying losses, dh and dw:
//     z = h[i : i + 2048] @ w^T
//     losses[i : i + 2048], dz = cross entropy of z, and its gradient
//     dh[i : i + 2048] = dz @ w
//     dw += dz^T @ h[i : i + 2048]
//
// Rows that do not fill a block come first, in a loop of one round, which keeps
// the sums in place too. A sum that is only added to an accumulator starts from
// that accumulator.
//
// With 16-bit operands, the classes are padded to a multiple of 8, since tensor
// cores are several times slower on rows that are not aligned to 16 bytes.

#include "HeadRegion.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/Expr.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/Diagnostics.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Verify/States.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using distopt::dist::numElementsOf;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_BLOCKHEAD
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Pads or shortens one dim.
Expr resized(Expr tensor, int64_t dim, Size size) {
  Sizes shape = tensor.shape();
  if (isKnownAtMost(size, std::exchange(shape[dim], size)))
    return tensor.shape() == shape ? tensor : tensor.narrow(dim, 0, size);
  return tensor.placeOver(tensor.like(0), shape, Sizes(shape.size(), 0),
                          Shape(shape.size(), 1));
}

class HeadBlocker {
public:
  explicit HeadBlocker(const HeadRegion &region)
      : region(region), head(region.head),
        builder(head.product->getLoc(), region.members.back()->getNextNode()),
        padded(getElementTypeOrSelf(head.product->getOperand(0))
                           .getIntOrFloatBitWidth() == 16
                   ? roundUp(head.classes, 8)
                   : head.classes) {}

  bool isWorthwhile() const {
    return !head.rows.isStatic() || head.rows > head.blockRows ||
           padded != head.classes;
  }

  /// Returns the number of blocks in the loop, and the rows of each.
  std::pair<Size, Size> chooseBlocks() const {
    // A batch of one block or less leaves the loop out, and has no memory for
    // it. The example's rows are spread evenly over their blocks.
    if (!head.rows.isStatic()) {
      int64_t typical = std::max(head.rows.typical(), head.blockRows);
      int64_t height = ceilDiv(typical, ceilDiv(typical, head.blockRows));
      Size count = maxOf(head.rows - 1, 0) / height;
      return {count, height * minOf(count, 1)};
    }
    int64_t rows = head.rows, count = ceilDiv(rows, head.blockRows);
    for (int64_t more = count; more < 2 * count; ++more)
      if (rows % more == 0)
        return {more, rows / more};
    return {count, rows / count};
  }

  void run() {
    auto [count, height] = chooseBlocks();
    Size rest = head.rows - count * height;
    padMatrices();

    SmallVector<Value> carried;
    SmallVector<Operation *> replaced;
    for (Operation *op : region.outputs) {
      nn::AddOp sum = padded == head.classes ? accumulationOf(op) : nullptr;
      replaced.push_back(sum ? sum : op);
      carried.push_back(sum ? sum.getLhs()
                            : Value(Expr::splat(builder, wholeTypeOf(op), 0)));
    }
    Expr zero = Expr::splat(builder,
                            RankedTensorType::get({}, builder.getI64Type()), 0);
    carried.push_back(zero);
    if (rest != 0)
      carried = nn::buildLoop(builder, 1, carried, [&](ValueRange soFar) {
        return addBlock(soFar, rest);
      });
    SmallVector<Value> results =
        nn::buildLoop(builder, count, carried, [&](ValueRange soFar) {
          return addBlock(soFar, height);
        });

    for (auto [op, old, result] :
         llvm::zip(region.outputs, replaced, results)) {
      Expr whole(builder, result);
      if (std::optional<int64_t> dim = classesOfSum(op))
        whole = resized(whole, *dim, head.classes);
      old->getResult(0).replaceAllUsesWith(
          whole.reshape(shapeOf(old->getResult(0))));
    }
    for (Operation *op : region.dependents)
      op->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
    for (auto [op, old] : llvm::zip(region.outputs, replaced))
      if (old != op)
        old->erase();
    for (Operation *op : llvm::reverse(region.members))
      if (op->use_empty())
        op->erase();
  }

private:
  nn::AddOp accumulationOf(Operation *op) const {
    auto sum =
        op->hasOneUse() ? dyn_cast<nn::AddOp>(*op->user_begin()) : nullptr;
    return sum && isa<nn::MatmulOp>(op) && region.sumsRows(op) &&
                   isa<BlockArgument>(sum.getLhs())
               ? sum
               : nullptr;
  }

  /// The dim of a matmul's sum over the rows that counts the classes.
  std::optional<int64_t> classesOfSum(Operation *op) const {
    auto matmul = dyn_cast<nn::MatmulOp>(op);
    if (!matmul || !region.sumsRows(op))
      return std::nullopt;
    nn::EinsumSpec spec(matmul.getSpec());
    return spec.result.find(
        (head.isWide(matmul.getLhs()) ? spec.lhs : spec.rhs).back());
  }

  /// The shape of `rows` rows of a tensor, with the rows as one dim.
  Sizes blockShapeOf(Value tensor, Size rows) const {
    return numElementsOf(tensor) == head.rows
               ? Sizes{rows}
               : Sizes{rows, shapeOf(tensor).back()};
  }

  RankedTensorType wholeTypeOf(Operation *op) const {
    Value result = op->getResult(0);
    Sizes shape =
        region.sumsRows(op) ? shapeOf(result) : blockShapeOf(result, head.rows);
    if (std::optional<int64_t> dim = classesOfSum(op))
      shape[*dim] = padded;
    return dist::withShape(result.getType(), shape);
  }

  /// The operand of a matmul that has the rows, and the matrix's dim of
  /// classes.
  std::pair<unsigned, int64_t> sidesOf(nn::MatmulOp op) const {
    nn::EinsumSpec spec(op.getSpec());
    bool isProduct = region.products.contains(op);
    unsigned rows = (isProduct ? spec.rhs.contains(spec.result.back())
                               : head.isWide(op.getLhs()))
                        ? 0
                        : 1;
    std::array letters{spec.lhs, spec.rhs};
    return {rows, letters[1 - rows].find(
                      (isProduct ? spec.result : letters[rows]).back())};
  }

  void padMatrices() {
    for (Operation *op : region.members)
      if (auto matmul = dyn_cast<nn::MatmulOp>(op);
          matmul && !region.sumsRows(op)) {
        auto [rows, classes] = sidesOf(matmul);
        Value matrix = op->getOperand(1 - rows);
        if (!matrices.contains(matrix))
          matrices[matrix] = resized({builder, matrix}, classes, padded);
      }
  }

  /// Copies the members for the next `rows` rows. `soFar` has the outputs, and
  /// then the block's first row.
  SmallVector<Value> addBlock(ValueRange soFar, Size rows) {
    blocks.clear();
    paddedBlocks.clear();
    start = soFar.back();
    blockRows = rows;
    SmallVector<Value> next(soFar.drop_back());
    for (Operation *op : region.members) {
      builder.setLoc(op->getLoc());
      Expr part(builder, copy(op));
      blocks[op->getResult(0)] = part;
      // An output is written at once, so that nothing reads the logits after
      // their gradient, which can then overwrite them.
      for (auto [output, whole] : llvm::zip(region.outputs, next))
        if (output == op)
          whole = region.sumsRows(op)
                      ? part.with(whole) + part.reshape(shapeOf(whole))
                      : part.with(whole).updateAt(0, part.with(start), part);
    }
    next.push_back(Expr(builder, start) + rows);
    return next;
  }

  Expr blockOf(Value tensor) {
    if (Value known = blocks.lookup(tensor))
      return {builder, known};
    Expr all = Expr(builder, tensor).reshape(blockShapeOf(tensor, head.rows));
    return all.narrowAt(0, all.with(start), blockRows);
  }

  /// A block of rows as a matmul reads it.
  Expr operandOf(Value tensor, bool isWide) {
    Value &known = paddedBlocks[tensor];
    if (!known)
      known =
          isWide ? resized(blockOf(tensor), 1, padded)
                 : blockOf(tensor).reshape({blockRows, shapeOf(tensor).back()});
    return {builder, known};
  }

  Value copy(nn::MatmulOp op) {
    nn::EinsumSpec spec(op.getSpec());
    std::array<std::string, 3> letters{spec.lhs.str(), spec.rhs.str(),
                                       spec.result.str()};
    std::array<Value, 2> operands;
    bool isSum = region.sumsRows(op);
    unsigned rows = isSum ? 0 : sidesOf(op).first;
    char row = letters[rows].front();
    for (unsigned side : {0, 1, 2}) {
      bool hasRows = side == 2 ? !isSum : isSum || side == rows;
      if (hasRows)
        letters[side] = {row, letters[side].back()};
      if (side < 2)
        operands[side] = hasRows
                             ? operandOf(op->getOperand(side),
                                         !region.products.contains(op) &&
                                             head.isWide(op->getOperand(side)))
                             : matrices.at(op->getOperand(side));
    }
    Expr product =
        Expr(builder, operands[0])
            .matmul(nn::EinsumSpec::join(letters[0], letters[1], letters[2]),
                    operands[1]);
    Value(product).setType(product.type().clone(getElementTypeOrSelf(op)));
    if (!region.products.contains(op))
      return isSum ? product : product.reshape(blockShapeOf(op, blockRows));
    paddedProducts[op] = product;
    return resized(product, 1, head.classes);
  }

  Value copy(Operation *op) {
    Value result = op->getResult(0);
    auto type = cast<RankedTensorType>(result.getType());
    if (auto matmul = dyn_cast<nn::MatmulOp>(op))
      return copy(matmul);
    if (auto reduce = dyn_cast<nn::ReduceOp>(op)) {
      Expr input = blockOf(reduce.getInput());
      if (input.rank() == 2 && numElementsOf(result) == 1 &&
          region.sumsRows(op))
        return input.sum({0, 1});
      return input.rank() == 1 ? input
                               : input.reduce(reduce.getReduction(),
                                              region.sumsRows(op) ? 0 : 1);
    }
    type = dist::withShape(type, blockShapeOf(result, blockRows));
    return TypeSwitch<Operation *, Value>(op)
        .Case(
            [&](nn::ReshapeOp reshape) { return blockOf(reshape.getInput()); })
        .Case([&](nn::IotaOp) { return Expr::iota(builder, shapeOf(type), 1); })
        .Case([&](nn::ConstantOp) {
          return Expr::splat(builder, type, Expr(builder, result).splatValue());
        })
        .Case([&](nn::GatherOp gather) {
          return nn::GatherOp::create(builder, type, "r*,r->r",
                                      blockOf(gather.getInput()),
                                      Value(blockOf(gather.getIndices()[0])));
        })
        .Case([&](nn::ScatterAddOp scatter) {
          Expr chosen = blockOf(scatter.getIndices()[0])
                            .convert(builder.getI64Type())
                            .repeat(shapeOf(type), 1);
          return blockOf(scatter.getInput())
              .repeat(shapeOf(type), 1)
              .onlyWhere(Expr::iota(builder, shapeOf(type), 1)
                             .compare(nn::Comparison::eq, chosen));
        })
        .Case([&](nn::BroadcastOp broadcast) {
          return copy(broadcast, shapeOf(type));
        })
        .Default([&](Operation *) {
          // The logits are rounded while they are padded, so that their GEMM
          // can do it.
          if (op->hasTrait<CastsElements>() &&
              paddedProducts.contains(op->getOperand(0)))
            return Value(
                resized(Expr(builder, paddedProducts.at(op->getOperand(0)))
                            .convert(type.getElementType()),
                        1, head.classes));
          SmallVector<Value> operands;
          for (Value operand : op->getOperands())
            operands.push_back(blockOf(operand));
          Operation *same = builder.clone(*op);
          same->setOperands(operands);
          same->getResult(0).setType(type);
          return Value(same->getResult(0));
        });
  }

  Expr copy(nn::BroadcastOp op, const Sizes &shape) {
    Expr input(builder, op.getInput());
    if (numElementsOf(input) == 1)
      return input.reshape({}).broadcast(shape);
    if (numElementsOf(input) == numElementsOf(op))
      return blockOf(input);
    if (op.getDims().back() + 1 == op.getType().getRank())
      return input.reshape({head.classes}).repeat(shape, 0);
    return blockOf(input).repeat(shape, 1);
  }

  const HeadRegion &region;
  const Head &head;
  ImplicitLocOpBuilder builder;
  /// The classes that the matmuls see, and their matrices with so many.
  int64_t padded;
  DenseMap<Value, Value> matrices;
  /// The block in hand: its first row, its rows, and its part of each tensor.
  Value start;
  Size blockRows;
  DenseMap<Value, Value> blocks, paddedBlocks, paddedProducts;
};

void blockHeadsIn(Block &body) {
  SmallVector<Head> heads;
  for (auto op : body.getOps<nn::MatmulOp>())
    if (std::optional<Head> head = op->removeDiscardableAttr(kHead)
                                       ? Head::of(op, shapeOf(op))
                                       : std::nullopt)
      heads.push_back(*head);
  DenseSet<Operation *> done;
  for (const Head &head : llvm::reverse(heads)) {
    if (done.contains(head.product))
      continue;
    std::optional<HeadRegion> region = HeadRegion::find(head);
    if (!region) {
      remarkMissed(head.product, "nn-block-head")
          << remark::reason("the logits are stored in full, since an op that "
                            "uses them cannot work on a block of rows");
    } else if (HeadBlocker blocker(*region); blocker.isWorthwhile()) {
      remarkDone(head.product, "nn-block-head")
          << remark::add("the logits are computed in blocks of rows");
      done.insert_range(region->members);
      blocker.run();
    }
  }
  if (!heads.empty())
    eraseUnused(body, wouldOpBeTriviallyDead);
}

struct BlockHeadPass : ModulePass<impl::BlockHeadBase<BlockHeadPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<func::FuncOp>> functions =
        requireLocalFunctions(module);
    if (failed(functions))
      return failure();

    for (func::FuncOp function : *functions)
      blockHeadsIn(function.front());
    return success();
  }
};

} // namespace
} // namespace distopt

// `nn-prepare-fusion` rewrites local programs so that `nn-fuse` has less to
// store.
//
// - A reduction over dims of size 1, as from grouped heads, is a reshape.
// - Rounding what was only widened and rearranged changes nothing.
// - An op that is only transposed for a matmul is computed in the matmul's
//   order, so that the GEMM can read it where it lies.
// - A concatenation or a padding that only rearranges the halves of a last dim,
//   as RoPE and its gradient do, is a selection. With `flip` for the view that
//   swaps the halves:
//
//     concat(-x[4:], x[:4])    =>    select(iota < 4, -flip(x), flip(x))
//
// - The sum of two paddings that fill each other's gaps, as in the gradient of
//   a packed SwiGLU, is a concatenation.
// - A long running sum of integers is taken in short blocks, since each step of
//   it waits for memory.

#include "distopt/NN/Expr.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/Cloner.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/TensorExpression.h"
#include "passes/Verify/States.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using distopt::dist::numElementsOf;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_PREPAREFUSION
#include "distopt/Passes/Passes.h.inc"

namespace {

/// Copies a pointwise op, onto operands that `change` gives another shape.
Expr withOperands(ImplicitLocOpBuilder &builder, Operation *op,
                  function_ref<Value(Value)> change) {
  SmallVector<Value> operands = llvm::map_to_vector(op->getOperands(), change);
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  Expr result(builder, copy->getResult(0));
  copy->getResult(0).setType(
      dist::withShape(result.type(), shapeOf(operands[0])));
  return result;
}

/// Builds tensors whose last dim is twice as long as that of some halves.
class Halves {
public:
  explicit Halves(ImplicitLocOpBuilder &builder) : builder(builder) {}

  /// Whether a few pointwise ops make `part` from halves of other tensors, and
  /// from tensors that are repeated anyway.
  static bool canWiden(Value part, int depth = 4) {
    Operation *op = part.getDefiningOp();
    if (halfOf(part) || isa_and_present<nn::BroadcastOp, nn::ConstantOp>(op))
      return true;
    return depth > 0 && isPointwise(op) && part.hasOneUse() &&
           llvm::all_of(op->getOperands(), [&](Value operand) {
             return canWiden(operand, depth - 1);
           });
  }

  /// Returns a tensor that has `part` as the given half.
  Expr widen(Value part, int64_t half) {
    Operation *op = part.getDefiningOp();
    if (std::optional<int64_t> own = halfOf(part))
      return own == half ? Expr(builder, op->getOperand(0))
                         : flip(op->getOperand(0));
    if (isPointwise(op))
      return withOperands(builder, op,
                          [&](Value operand) { return widen(operand, half); });
    Sizes shape = shapeOf(part);
    shape.back() *= 2;
    return Expr(builder, part)
        .repeat(inHalves(shape), std::ssize(shape) - 1)
        .reshape(shape);
  }

  Expr join(Expr first, Expr second) const {
    Sizes shape = first.shape();
    return Expr::iota(builder, shape, first.rank() - 1)
        .compare(nn::Comparison::lt, shape.back() / 2)
        .select(first, second);
  }

  /// If `part` is one half of the last dim of `whole` and all of its other
  /// dims, says which.
  static std::optional<int64_t> halfAt(Value part, Value whole,
                                       ArrayRef<Size> starts,
                                       ArrayRef<int64_t> steps) {
    Sizes shape = shapeOf(part);
    if (shape.empty() || product(shape) == 0 ||
        llvm::count(steps, 1) != std::ssize(steps))
      return std::nullopt;
    Size size = std::exchange(shape.back(), 2 * shape.back());
    bool isHalf = shape == shapeOf(whole) &&
                  (starts.back() == 0 || starts.back() == size) &&
                  llvm::count(starts.drop_back(), 0) + 1 == std::ssize(starts);
    return isHalf ? std::optional<int64_t>(starts.back() == 0 ? 0 : 1)
                  : std::nullopt;
  }

private:
  static std::optional<int64_t> halfOf(Value part) {
    auto slice = part.getDefiningOp<nn::SliceOp>();
    return slice ? halfAt(part, slice.getInput(), slice.getStarts(),
                          slice.getSteps())
                 : std::nullopt;
  }

  static Sizes inHalves(Sizes shape) {
    shape.push_back(std::exchange(shape.back(), 2) / 2);
    return shape;
  }

  /// A tensor is flipped once, so that its readers ask for one position of it.
  Expr flip(Value whole) {
    Value &flipped = flips[whole];
    if (Expr tensor(builder, whole); !flipped)
      flipped = tensor.reshape(inHalves(tensor.shape()))
                    .reverse(tensor.rank() - 1)
                    .reshape(tensor.shape());
    return {builder, flipped};
  }

  ImplicitLocOpBuilder &builder;
  DenseMap<Value, Value> flips;
};

class FusionPreparer {
public:
  explicit FusionPreparer(Block &body)
      : body(body), builder(body.getParentOp()->getLoc(), body.getParentOp()),
        halves(builder) {}

  void run() {
    SmallVector<Operation *> replaced;
    for (Operation &op : body) {
      builder.setInsertionPoint(&op);
      builder.setLoc(op.getLoc());
      Value same = TypeSwitch<Operation *, Value>(&op)
                       .Case<nn::ReduceOp, nn::ConvertOp, nn::TransposeOp,
                             nn::ConcatOp, nn::PadOp, nn::AddOp, nn::CumsumOp>(
                           [&](auto each) { return rewrite(each); })
                       .Default(Value());
      if (!same)
        continue;
      op.getResult(0).replaceAllUsesWith(same);
      // What is left over would count as a use of its operands.
      op.dropAllReferences();
      replaced.push_back(&op);
    }
    for (Operation *op : replaced)
      op->erase();
    eraseUnused(body, wouldOpBeTriviallyDead);
  }

private:
  Value rewrite(nn::ReduceOp op) {
    if (numElementsOf(op.getInput()) != numElementsOf(op) ||
        op.getInput().getType().getElementType() !=
            op.getType().getElementType())
      return {};
    return Expr(builder, op.getInput()).reshape(shapeOf(op));
  }

  Value rewrite(nn::TransposeOp op) {
    Operation *source = op.getInput().getDefiningOp();
    ArrayRef<int64_t> order = op.getPermutation();
    auto isMultiplied = [](Operation *user) {
      return isa<nn::ReshapeOp>(user) &&
             llvm::any_of(user->getUsers(), llvm::IsaPred<nn::MatmulOp>);
    };
    if (!isPointwise(source) || !source->hasOneUse() || order.empty() ||
        order.back() + 1 != std::ssize(order) ||
        llvm::none_of(op->getUsers(), isMultiplied))
      return {};
    builder.setInsertionPoint(source);
    DenseMap<Value, Value> known;
    return transposed(op.getInput(), order, known);
  }

  /// Transposes what a pointwise expression starts from, each tensor once.
  Value transposed(Value tensor, ArrayRef<int64_t> order,
                   DenseMap<Value, Value> &known, int depth = 8) {
    if (Value same = known.lookup(tensor))
      return same;
    Value same =
        depth > 0 && isPointwise(tensor.getDefiningOp()) && tensor.hasOneUse()
            ? withOperands(builder, tensor.getDefiningOp(),
                           [&](Value operand) {
                             return transposed(operand, order, known,
                                               depth - 1);
                           })
            : Expr(builder, tensor).transpose(order);
    return known[tensor] = same;
  }

  Value rewrite(nn::ConvertOp op) {
    SmallVector<Operation *> views;
    Value source = op.getInput();
    for (; source.getDefiningOp<ViewOpInterface>();
         source = views.back()->getOperand(0))
      views.push_back(source.getDefiningOp());
    auto widening = source.getDefiningOp<nn::ConvertOp>();
    Type narrow = op.getType().getElementType();
    if (!widening || getElementTypeOrSelf(widening.getInput()) != narrow ||
        !getElementTypeOrSelf(source).isF32() ||
        !(narrow.isBF16() || narrow.isF16()))
      return {};
    source = widening.getInput();
    for (Operation *view : llvm::reverse(views)) {
      Operation *copy = builder.clone(*view);
      copy->setOperand(0, source);
      source = copy->getResult(0);
      source.setType(cast<RankedTensorType>(source.getType()).clone(narrow));
    }
    return source;
  }

  Value rewrite(nn::ConcatOp op) {
    auto isHalf = [&](Value part) {
      Sizes starts(shapeOf(part).size(), 0);
      Shape steps(starts.size(), 1);
      return Halves::halfAt(part, op, starts, steps) && Halves::canWiden(part);
    };
    if (op->getNumOperands() != 2 || !llvm::all_of(op->getOperands(), isHalf))
      return {};
    Expr first = halves.widen(op->getOperand(0), 0);
    return halves.join(first, halves.widen(op->getOperand(1), 1));
  }

  Value rewrite(nn::PadOp op) {
    std::optional<int64_t> half =
        Halves::halfAt(op.getInput(), op, op.getStarts(), op.getSteps());
    if (!half || !Halves::canWiden(op.getInput()))
      return {};
    Expr part = halves.widen(op.getInput(), *half),
         rest = Expr::splat(builder, op.getType(), op.getValue());
    return half == 0 ? halves.join(part, rest) : halves.join(rest, part);
  }

  Value rewrite(nn::AddOp op) {
    auto first = op.getLhs().getDefiningOp<nn::PadOp>(),
         second = op.getRhs().getDefiningOp<nn::PadOp>();
    auto isAlternate = [&](nn::PadOp pad) {
      Sizes shape = shapeOf(pad.getInput());
      shape.back() *= 2;
      return shape == shapeOf(op) && pad.getSteps().back() == 2 &&
             llvm::all_of(pad.getSteps().drop_back(),
                          [](int64_t step) { return step == 1; });
    };
    auto isHalf = [&](nn::PadOp pad) {
      return Halves::halfAt(pad.getInput(), op, pad.getStarts(),
                            pad.getSteps());
    };
    for (nn::PadOp pad : {first, second})
      if (!pad || !pad->hasOneUse() || shapeOf(op).empty() ||
          pad.getValue() != builder.getZeroAttr(pad.getValue().getType()))
        return {};
    bool alternates = isAlternate(first) && isAlternate(second);
    if ((!alternates && !(isHalf(first) && isHalf(second))) ||
        first.getStarts() == second.getStarts())
      return {};
    if (first.getStarts().back() != 0)
      std::swap(first, second);

    // The parts are rounded before they are joined, if the sum is only rounded.
    auto cast =
        op->hasOneUse() ? dyn_cast<nn::ConvertOp>(*op->user_begin()) : nullptr;
    Type wide = getElementTypeOrSelf(op),
         stored = cast ? getElementTypeOrSelf(cast) : wide;
    stored =
        wide.isF32() && (stored.isBF16() || stored.isF16()) ? stored : wide;
    Sizes shape = shapeOf(first.getInput());
    if (alternates)
      shape.push_back(1);
    SmallVector<Value> parts;
    for (nn::PadOp pad : {first, second}) {
      DenseMap<Value, Value> copies;
      parts.push_back(Expr(builder, ownCopyOf(pad.getInput(), copies))
                          .convert(stored)
                          .reshape(shape));
    }
    shape.back() *= 2;
    return Expr(builder,
                nn::ConcatOp::create(builder, dist::tensorType(shape, stored),
                                     parts, shape.size() - 1))
        .reshape(shapeOf(op))
        .convert(wide);
  }

  /// Copies a short pointwise expression, so that no part of it has to be
  /// stored for the sake of its other readers.
  Value ownCopyOf(Value tensor, DenseMap<Value, Value> &copies, int depth = 8) {
    Operation *op = tensor.getDefiningOp();
    if (depth == 0 || !isPointwise(op))
      return tensor;
    if (Value known = copies.lookup(tensor))
      return known;
    Value copy = withOperands(builder, op, [&](Value operand) {
      return ownCopyOf(operand, copies, depth - 1);
    });
    return copies[tensor] = copy;
  }

  Value rewrite(nn::CumsumOp op) {
    constexpr int64_t kManyRows = 1 << 14;
    Size length = shapeOf(op).back();
    if (!getElementTypeOrSelf(op).isInteger() ||
        length.typical() <= kLongestSum ||
        op.getDim() + 1 != shapeOf(op).size() || numElementsOf(op) == 0 ||
        (numElementsOf(op) / length).typical() >= kManyRows)
      return {};
    return runningSum(Expr(builder, op.getInput())
                          .reshape({numElementsOf(op) / length, length}))
        .reshape(shapeOf(op));
  }

  static Expr runningSum(Expr rows) {
    constexpr int64_t kBlock = 16;
    Size count = rows.shape()[0], length = rows.shape()[1],
         blocks = ceilDiv(length, kBlock);
    if (length.typical() <= kLongestSum)
      return rows.apply<nn::CumsumOp>(uint64_t{1});
    Sizes padded{count, blocks * kBlock}, blocked{count, blocks, kBlock};
    if (padded != rows.shape())
      rows =
          rows.placeOver(Expr::splat(rows.getBuilder(),
                                     dist::withShape(rows.type(), Sizes()), 0),
                         padded, {0, 0}, {1, 1});
    Expr within = rows.reshape(blocked).apply<nn::CumsumOp>(uint64_t{2}),
         totals = within.narrow(2, kBlock - 1, 1).reshape({count, blocks});
    return (within + (runningSum(totals) - totals).repeat(blocked, 2))
        .reshape(padded)
        .narrow(1, 0, length);
  }

  static constexpr int64_t kLongestSum = 64;

  Block &body;
  ImplicitLocOpBuilder builder;
  Halves halves;
};

struct PrepareFusionPass
    : ModulePass<impl::PrepareFusionBase<PrepareFusionPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<func::FuncOp>> functions =
        requireLocalFunctions(module);
    if (failed(functions))
      return failure();

    for (func::FuncOp function : *functions)
      for (Block *body : bodiesOf(function))
        FusionPreparer(*body).run();
    return success();
  }
};

} // namespace
} // namespace distopt

// Blocked attention computes the scores for one block of queries at a time, so
// that the full matrix is never stored. Unlike FlashAttention it does not tile
// the keys, so each row's softmax is unchanged and a block is ordinary GEMMs
// and kernels. The scores' *rows* are the queries, and their *columns* the
// keys.
//
// 1. ScoreRegion.cpp finds the ops that make and consume the scores.
// 2. The rows are split into blocks, and neighbouring blocks are grouped into
//    up to 8 *bands*, and one more for leftover rows.
// 3. Masking.cpp finds the columns that each band can see.
// 4. The ops are copied for each band, on slices of their inputs. A band of
//    several blocks is an `nn.for`.
// 5. The bands' outputs are concatenated if they have rows, and otherwise
//    summed, as the gradients of keys and values are.
//
// For example, causal attention on q, k, v: [1024, d] has 8 bands, each one
// block of 128 rows. Band i computes, with end = 128 * (i + 1):
//
//   s = q[end - 128 : end] @ k[0 : end]^T        // [128, end]
//   o[end - 128 : end] = softmax(mask(s)) @ v[0 : end]
//
// That is 36 of the 64 tiles of 128x128 scores. With 4096 queries, each band is
// a loop over two blocks of 256 rows.

#include "Masking.h"
#include "distopt/NN/Expr.h"
#include "passes/Analysis/Bodies.h"
#include "passes/Analysis/ModulePass.h"
#include "passes/Analysis/PlaceholderSizes.h"
#include "passes/Verify/States.h"

using namespace mlir;
using distopt::nn::Expr;

namespace distopt {

#define GEN_PASS_DEF_BLOCKATTENTION
#include "distopt/Passes/Passes.h.inc"

namespace {

using Member = ScoreRegion::Member;

/// Neighbouring blocks of queries that see the same columns, and so share their
/// code.
struct QueryBand {
  Interval rows, columns;
  int64_t blocks = 1;
  /// The band's part of each of the region's outputs.
  SmallVector<Value> parts;

  int64_t height() const { return rows.size / blocks; }
};

/// Makes each block tall enough for a fast GEMM. More bands would skip more of
/// a causal mask, but each band has kernels of its own.
std::vector<QueryBand> splitIntoBands(const ScoreRegion &region,
                                      BoundsAnalysis &bounds) {
  constexpr int64_t kMostBands = 8, kLeastHeight = 64, kMostHeight = 256;
  int64_t height =
      std::min(roundUp(region.rows / kMostBands, kLeastHeight), kMostHeight);
  int64_t blocks = region.rows / height, perBand = ceilDiv(blocks, kMostBands);
  std::vector<QueryBand> bands;
  for (int64_t first = 0; first < blocks; first += perBand) {
    int64_t count = std::min(perBand, blocks - first);
    bands.push_back(
        {.rows = {first * height, count * height}, .blocks = count});
  }
  if (int64_t rest = region.rows % height)
    bands.push_back({.rows = {region.rows - rest, rest}});
  for (QueryBand &band : bands)
    band.columns = visibleColumns(region, band.rows, perBand * height, bounds);
  return bands;
}

RankedTensorType resized(Value tensor, ScoreDims dims, int64_t rows,
                         int64_t columns) {
  Shape shape = dist::shapeOf(tensor);
  if (dims.row)
    shape[*dims.row] = rows;
  if (dims.column)
    shape[*dims.column] = columns;
  return cast<RankedTensorType>(tensor.getType()).clone(shape);
}

Expr narrowed(Expr x, std::optional<size_t> dim, Interval indices) {
  if (!dim || indices.size == x.shape()[*dim])
    return x;
  return x.narrow(static_cast<int64_t>(*dim), indices.offset, indices.size);
}

SmallVector<Value> startsAt(Expr start, Value tensor, size_t dim) {
  SmallVector<Value> starts(dist::shapeOf(tensor).size(), start.like(0));
  starts[dim] = start;
  return starts;
}

class BlockedAttentionBuilder {
public:
  explicit BlockedAttentionBuilder(const ScoreRegion &region)
      : region(region), last(region.members.back().op),
        builder(last->getLoc(), last->getNextNode()) {
    DenseSet<Operation *> members;
    for (const Member &member : region.members) {
      for (Value operand : member.op->getOperands())
        if (!members.contains(operand.getDefiningOp()))
          inputs.insert(operand);
      members.insert(member.op);
    }
  }

  void run(std::vector<QueryBand> bands) {
    for (QueryBand &band : bands)
      band.parts = band.blocks == 1 ? buildBlock(band, IRMapping(), Value())
                                    : buildLoop(band);
    for (auto [number, output] : llvm::enumerate(region.outputs))
      output.op->getResult(0).replaceAllUsesWith(combineBands(number, bands));
    for (Operation *op : region.dependents)
      op->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
    for (const Member &member : llvm::reverse(region.members))
      if (member.op->use_empty())
        member.op->erase();
  }

private:
  /// Copies the members for one block, and returns the block's part of each
  /// output. In a loop, `start` is the block's first row within the band.
  SmallVector<Value> buildBlock(const QueryBand &band, const IRMapping &inLoop,
                                Value start) {
    auto blockOf = [&](Value input, ScoreDims dims) -> Value {
      Expr x(builder, inLoop.lookupOrDefault(input));
      x = narrowed(narrowed(x, dims.column, band.columns), dims.row, band.rows);
      if (!start || !dims.row)
        return x;
      return nn::DynamicSliceOp::create(
          builder, resized(x, dims, band.height(), band.columns.size), x,
          startsAt(x.with(start), x, *dims.row));
    };
    IRMapping copies;
    for (const Member &member : region.members) {
      builder.setLoc(member.op->getLoc());
      Operation *copy = member.op->clone();
      for (auto [operand, dims] :
           llvm::zip(copy->getOpOperands(), member.operands))
        operand.set(inputs.contains(operand.get())
                        ? blockOf(operand.get(), dims)
                        : copies.lookup(operand.get()));
      Value result = builder.insert(copy)->getResult(0);
      result.setType(
          resized(result, member.result, band.height(), band.columns.size));
      copies.map(member.op->getResult(0), result);
    }
    return llvm::map_to_vector(region.outputs, [&](const Member &output) {
      return copies.lookup(output.op->getResult(0));
    });
  }

  /// Builds the loop over a band's blocks. It carries the outputs so far,
  /// followed by the first row of the next block.
  SmallVector<Value> buildLoop(const QueryBand &band) {
    SmallVector<Value> operands;
    for (const Member &output : region.outputs)
      operands.push_back(
          Expr::splat(builder,
                      resized(output.op->getResult(0), output.result,
                              band.rows.size, band.columns.size),
                      0));
    operands.push_back(Expr::splat(
        builder, RankedTensorType::get({}, builder.getI64Type()), 0));
    size_t carried = operands.size();
    auto isClonedIntoLoop = [](Value input) {
      return input.getDefiningOp<nn::IotaOp>() ||
             input.getDefiningOp<nn::ConstantOp>();
    };
    llvm::copy_if(inputs, std::back_inserter(operands),
                  std::not_fn(isClonedIntoLoop));
    auto loop = nn::ForOp::create(
        builder, ValueRange(operands).take_front(carried).getTypes(),
        band.blocks, operands);

    OpBuilder::InsertionGuard guard(builder);
    Block *body = builder.createBlock(&loop.getRegion());
    IRMapping inLoop;
    for (Value operand : operands)
      inLoop.map(operand, body->addArgument(operand.getType(), loop.getLoc()));
    for (Value input : llvm::make_filter_range(inputs, isClonedIntoLoop))
      builder.clone(*input.getDefiningOp(), inLoop);
    Expr start(builder, body->getArgument(carried - 1));
    SmallVector<Value> next = buildBlock(band, inLoop, start);
    for (auto [part, soFar, output] :
         llvm::zip(next, body->getArguments(), region.outputs)) {
      if (std::optional<size_t> row = output.result.row)
        part = nn::UpdateSliceOp::create(builder, soFar, part,
                                         startsAt(start, part, *row));
      else
        part = start.with(soFar) + start.with(part);
    }
    next.push_back(start + static_cast<double>(band.height()));
    nn::YieldOp::create(builder, next);
    return loop.getResults().drop_back();
  }

  /// Combines the bands' parts of the output `number`.
  Value combineBands(size_t number, ArrayRef<QueryBand> bands) {
    const Member &output = region.outputs[number];
    Type type = output.op->getResult(0).getType();
    if (std::optional<size_t> row = output.result.row)
      return nn::ConcatOp::create(
          builder, type,
          llvm::map_to_vector(
              bands, [&](const QueryBand &band) { return band.parts[number]; }),
          *row);

    // Each range of columns is the sum of the bands that see it, so each part
    // is read once.
    std::optional<size_t> column = output.result.column;
    std::set<int64_t> edges{0, region.columns};
    for (const QueryBand &band : column ? bands : ArrayRef<QueryBand>())
      edges.insert({band.columns.offset, band.columns.end()});
    SmallVector<Value> ranges;
    for (auto [begin, end] : llvm::zip(edges, llvm::drop_begin(edges))) {
      std::optional<Expr> total;
      for (const QueryBand &band : bands) {
        if (column && (begin < band.columns.offset || end > band.columns.end()))
          continue;
        Expr term = narrowed({builder, band.parts[number]}, column,
                             {begin - band.columns.offset, end - begin});
        total = total ? *total + term : term;
      }
      ranges.push_back(total
                           ? *total
                           : Expr::splat(builder,
                                         resized(output.op->getResult(0),
                                                 output.result, 0, end - begin),
                                         0));
    }
    if (!column || ranges.size() == 1)
      return ranges.front();
    return nn::ConcatOp::create(builder, type, ranges, *column);
  }

  const ScoreRegion &region;
  Operation *last;
  ImplicitLocOpBuilder builder;
  SetVector<Value> inputs;
};

std::optional<ScoreRegion> findAttention(Operation *op) {
  std::optional<FreeDims> dims =
      matchScores(op, dist::shapeOf(op->getResult(0)));
  if (!dims)
    return std::nullopt;
  // Either operand may be the queries.
  for (auto [row, column] : {*dims, FreeDims{(*dims)[1], (*dims)[0]}})
    if (auto region = ScoreRegion::find(op, {row, column});
        region && llvm::any_of(region->members, [](const Member &member) {
          return isa<nn::ExpOp>(member.op);
        }))
      return region;
  return std::nullopt;
}

void blockAttentionsIn(Block &body, BoundsAnalysis &bounds) {
  DenseSet<Operation *> taken;
  for (nn::MatmulOp op : llvm::to_vector(body.getOps<nn::MatmulOp>())) {
    std::optional<ScoreRegion> region =
        taken.contains(op) ? std::nullopt : findAttention(op);
    if (!region)
      continue;
    for (const Member &member : region->members)
      taken.insert(member.op);
    remarkDone(op, "nn-block-attention") << remark::add(
        "the scores are computed for one block of queries at a time");
    BlockedAttentionBuilder(*region).run(splitIntoBands(*region, bounds));
  }
}

struct BlockAttentionPass
    : ModulePass<impl::BlockAttentionBase<BlockAttentionPass>> {
  LogicalResult run(ModuleOp module) override {
    FailureOr<SmallVector<ModuleOp>> programs =
        requirePrograms(module, /*pruned=*/true);
    if (failed(programs))
      return failure();
    BoundsAnalysis bounds;
    for (ModuleOp program : *programs)
      if (!hasDynamicDims(program))
        for (auto function : program.getOps<func::FuncOp>())
          for (Block *body : bodiesOf(function))
            blockAttentionsIn(*body, bounds);
    return success();
  }
};

} // namespace
} // namespace distopt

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

/// Some blocks of rows that see the same columns, and so have the same code.
struct Band {
  Interval rows, columns;
  int64_t blocks = 1;
  /// Its part of each of the region's outputs.
  SmallVector<Value> parts;

  int64_t height() const { return rows.size / blocks; }
};

/// A block is tall enough for a fast GEMM. More bands would skip more of a
/// causal mask, but each has kernels of its own.
std::vector<Band> cutIntoBands(const ScoreRegion &region,
                               BoundsAnalysis &bounds) {
  constexpr int64_t kMostBands = 8, kLeastHeight = 64, kMostHeight = 256;
  int64_t height =
      std::min(roundUp(region.rows / kMostBands, kLeastHeight), kMostHeight);
  int64_t blocks = region.rows / height, perBand = ceilDiv(blocks, kMostBands);
  std::vector<Band> bands;
  for (int64_t first = 0; first < blocks; first += perBand) {
    int64_t count = std::min(perBand, blocks - first);
    bands.push_back(
        {.rows = {first * height, count * height}, .blocks = count});
  }
  if (int64_t rest = region.rows % height)
    bands.push_back({.rows = {region.rows - rest, rest}});
  for (Band &band : bands)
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

class Blocker {
public:
  explicit Blocker(const ScoreRegion &region)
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

  void run(std::vector<Band> bands) {
    for (Band &band : bands)
      band.parts = band.blocks == 1 ? buildBlock(band, IRMapping(), Value())
                                    : buildLoop(band);
    for (auto [number, output] : llvm::enumerate(region.outputs))
      output.op->getResult(0).replaceAllUsesWith(join(number, bands));
    for (Operation *op : region.dependents)
      op->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
    for (const Member &member : llvm::reverse(region.members))
      if (member.op->use_empty())
        member.op->erase();
  }

private:
  /// Copies the members for one block, and returns its part of each output. In
  /// a loop, `start` is its first row within the band.
  SmallVector<Value> buildBlock(const Band &band, const IRMapping &inLoop,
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

  /// Carries the outputs so far, and then the first row.
  SmallVector<Value> buildLoop(const Band &band) {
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
    auto isFree = [](Value input) {
      return input.getDefiningOp<nn::IotaOp>() ||
             input.getDefiningOp<nn::ConstantOp>();
    };
    llvm::copy_if(inputs, std::back_inserter(operands), std::not_fn(isFree));
    auto loop = nn::ForOp::create(
        builder, ValueRange(operands).take_front(carried).getTypes(),
        band.blocks, operands);

    OpBuilder::InsertionGuard guard(builder);
    Block *body = builder.createBlock(&loop.getRegion());
    IRMapping inLoop;
    for (Value operand : operands)
      inLoop.map(operand, body->addArgument(operand.getType(), loop.getLoc()));
    for (Value input : llvm::make_filter_range(inputs, isFree))
      builder.clone(*input.getDefiningOp(), inLoop);
    Expr start(builder, body->getArgument(carried - 1));
    SmallVector<Value> next = buildBlock(band, inLoop, start);
    for (auto [part, sofar, output] :
         llvm::zip(next, body->getArguments(), region.outputs)) {
      if (std::optional<size_t> row = output.result.row)
        part = nn::UpdateSliceOp::create(builder, sofar, part,
                                         startsAt(start, part, *row));
      else
        part = start.with(sofar) + start.with(part);
    }
    next.push_back(start + static_cast<double>(band.height()));
    nn::YieldOp::create(builder, next);
    return loop.getResults().drop_back();
  }

  Value join(size_t number, ArrayRef<Band> bands) {
    const Member &output = region.outputs[number];
    Type type = output.op->getResult(0).getType();
    if (std::optional<size_t> row = output.result.row)
      return nn::ConcatOp::create(
          builder, type,
          llvm::map_to_vector(
              bands, [&](const Band &band) { return band.parts[number]; }),
          *row);

    // Each stretch of columns is the sum of the bands that see it, so each part
    // is read once.
    std::optional<size_t> column = output.result.column;
    std::set<int64_t> edges{0, region.columns};
    for (const Band &band : column ? bands : ArrayRef<Band>())
      edges.insert({band.columns.offset, band.columns.end()});
    SmallVector<Value> stretches;
    for (auto [begin, end] : llvm::zip(edges, llvm::drop_begin(edges))) {
      std::optional<Expr> total;
      for (const Band &band : bands) {
        if (column && (begin < band.columns.offset || end > band.columns.end()))
          continue;
        Expr term = narrowed({builder, band.parts[number]}, column,
                             {begin - band.columns.offset, end - begin});
        total = total ? *total + term : term;
      }
      stretches.push_back(
          total ? *total
                : Expr::splat(builder,
                              resized(output.op->getResult(0), output.result, 0,
                                      end - begin),
                              0));
    }
    if (!column || stretches.size() == 1)
      return stretches.front();
    return nn::ConcatOp::create(builder, type, stretches, *column);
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
    Blocker(*region).run(cutIntoBands(*region, bounds));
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

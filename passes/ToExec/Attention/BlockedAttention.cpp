// Attention without a library: the scores are computed for one block of queries
// at a time, so that the whole matrix is never stored. The keys are not tiled,
// so a block is ordinary GEMMs and kernels.
//
// Neighbouring blocks are grouped into up to 8 *strips*, and one more for
// leftover rows. A strip leaves out the keys that the band hides from all of
// its queries, and a strip of several blocks is an `nn.for`. For example,
// causal attention on 1024 queries has 8 strips, each one block of 128 rows.
// Strip i computes, with end = 128 * (i + 1):
//
//   s = q[end - 128 : end] @ k[0 : end]^T        // [128, end]
//   o[end - 128 : end] = softmax(mask(s)) @ v[0 : end]
//
// That is 36 of the 64 squares of 128 x 128 scores. Each block gets its own
// copy of the masks' expressions, on slices of what they start from.

#include "BlockedAttention.h"

#include "distopt/NN/EinsumSpec.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using distopt::nn::Attention;
using distopt::nn::Expr;

namespace distopt {
namespace {

/// The formulas of an attention whose scores are small enough to be stored.
class DenseAttention {
public:
  /// `positions` are those of the queries among the keys.
  DenseAttention(const Attention &parts, Expr positions)
      : parts(parts), builder(positions.getBuilder()), rows(parts.batchRank()),
        products(inScores(grouped(Attention::Query), Attention::Key) *
                 parts.scale),
        capped(parts.cap ? (products * (1 / *parts.cap)).apply<nn::TanhOp>() *
                               *parts.cap
                         : products),
        scores(times(capped, Attention::Gain)) {
    if (parts[Attention::Bias])
      scores = scores + wide(Attention::Bias);
    if (parts[Attention::Shift])
      scores = scores - perRow(wide(Attention::Shift));
    if (Value visible = parts.buildVisibility(builder, positions))
      scores = scores.with(visible).select(scores, scores.like(-HUGE_VAL));
  }

  SmallVector<Value> forward() const {
    Expr largest = finite(scores.reduce(Reduction::Max, rows + 2));
    Expr exponentials = (scores - perRow(largest)).apply<nn::ExpOp>();
    Expr total = exponentials.sum(rows + 2);
    Expr share = (1 / total).onlyWhere(total.compare(nn::Comparison::ne, 0));
    return {
        overKeys(times(exponentials * perRow(share), Attention::DropoutMask),
                 Attention::Value),
        largest + total.apply<nn::LogOp>()};
  }

  SmallVector<Value> backward(Expr deltas) const {
    Expr weights =
        (scores - perRow(finite(wide(Attention::Lse)))).apply<nn::ExpOp>();
    Expr gradient = grouped(Attention::OutputGradient);
    Expr ofDropped = inScores(gradient, Attention::Value);
    Expr ofScores =
        weights * (times(ofDropped, Attention::DropoutMask) - perRow(deltas));
    Expr ofProducts = times(ofScores, Attention::Gain) * parts.scale;
    if (parts.cap)
      ofProducts = ofProducts * (1 - (capped * (1 / *parts.cap)) *
                                         (capped * (1 / *parts.cap)));
    SmallVector<Value> results{
        overKeys(ofProducts, Attention::Key),
        overQueries(ofProducts, grouped(Attention::Query)),
        overQueries(times(weights, Attention::DropoutMask), gradient)};
    for (Attention::Role role : parts.wanted)
      results.push_back(role == Attention::Bias   ? ofScores
                        : role == Attention::Gain ? ofScores * capped
                                                  : ofDropped * weights);
    return results;
  }

private:
  Expr wide(Attention::Role role) const {
    return Expr(builder, parts[role]).convert(parts.computeType());
  }
  Expr times(Expr tensor, Attention::Role role) const {
    return parts[role] ? tensor * wide(role) : tensor;
  }
  Expr perRow(Expr statistic) const {
    return statistic.repeat(parts.shapeOf(Attention::Mask), rows + 2);
  }
  static Expr finite(Expr statistic) {
    return statistic.onlyWhere(
        statistic.compare(nn::Comparison::ne, -HUGE_VAL));
  }

  /// Turns `[B..., H, S, N]` into `[B..., G, H / G * S, N]`, so that the
  /// queries of a key head are one matrix.
  Expr group(Expr tensor) const {
    Sizes shape = tensor.shape();
    shape[rows + 1] *= shape[rows] / parts.sizeOf('g');
    shape[rows] = parts.sizeOf('g');
    return tensor.convert(getElementTypeOrSelf(parts[Attention::Query]))
        .reshape(shape);
  }
  Expr grouped(Attention::Role role) const {
    return group(nn::swapDims({builder, parts[role]}, rows));
  }
  Expr ungroup(Expr tensor) const {
    Sizes shape = parts.shapeOf(Attention::Lse);
    shape.push_back(tensor.shape().back());
    return tensor.reshape(shape);
  }

  /// A product takes 16-bit operands as they are, for tensor cores.
  Expr multiply(Expr left, StringRef lhs, Value right, StringRef rhs,
                StringRef result) const {
    std::string batch = nn::EinsumSpec::leadingLetters(rows);
    Expr product = left.matmul(
        nn::EinsumSpec::join(batch + lhs, batch + rhs, batch + result), right);
    Value(product).setType(product.type().clone(parts.computeType()));
    return product;
  }
  Expr inScores(Expr ofQueries, Attention::Role ofKeys) const {
    return ungroup(multiply(ofQueries, "gsd", parts[ofKeys], "tgd", "gst"));
  }
  Expr overKeys(Expr weights, Attention::Role ofKeys) const {
    return nn::swapDims(
        ungroup(multiply(group(weights), "gst", parts[ofKeys], "tgd", "gsd")),
        rows);
  }
  Expr overQueries(Expr weights, Expr ofQueries) const {
    return multiply(group(weights), "gst", ofQueries, "gsd", "tgd");
  }

  const Attention &parts;
  ImplicitLocOpBuilder &builder;
  int64_t rows;
  Expr products, capped, scores;
};

/// Neighbouring blocks of queries that see the same keys, and so share their
/// code.
struct Strip {
  struct Range {
    Size offset, size;
  } rows, columns;
  Size blocks = 1, height;
  /// The strip's part of each result.
  SmallVector<Value> parts;
};

class BlockedAttentionBuilder {
public:
  BlockedAttentionBuilder(const Attention &whole, ImplicitLocOpBuilder &builder)
      : whole(whole), builder(builder), roles(whole.resultRoles()),
        offsets(whole.offsets.empty() ? Sizes{0} : whole.offsets),
        offset(nn::entryOfRank(builder, whole.axes, offsets)),
        deltas(whole.isBackward() ? Value(whole.buildDeltas(builder))
                                  : Value()) {}

  SmallVector<Value> run() {
    std::vector<Strip> strips = splitIntoStrips();
    for (Strip &strip : strips)
      strip.parts =
          strip.blocks == 1 ? buildBlock(strip, Value()) : buildLoop(strip);
    return llvm::map_to_vector(llvm::seq(roles.size()), [&](size_t number) {
      return combine(number, strips);
    });
  }

private:
  /// Makes each block tall enough for a fast GEMM. More strips would skip more
  /// of a causal mask, but each strip has kernels of its own.
  std::vector<Strip> splitIntoStrips() const {
    constexpr int64_t kMostStrips = 8, kLeastHeight = 64, kMostHeight = 256;
    Size rows = whole.sizeOf('s');
    int64_t height =
        std::clamp(roundUp(rows.typical() / kMostStrips, kLeastHeight),
                   kLeastHeight, kMostHeight);
    int64_t blocks = rows.typical() < kMostHeight ? 0 : rows.typical() / height,
            perStrip = ceilDiv(blocks, kMostStrips);
    std::vector<Strip> strips;
    Size done;
    auto addStrip = [&](Size count) {
      strips.push_back({.rows = {done, count * height},
                        .blocks = count,
                        .height = height * minOf(count, 1)});
      done += count * height;
    };
    if (rows.isStatic()) {
      for (int64_t first = 0; first < blocks; first += perStrip)
        addStrip(std::min(perStrip, blocks - first));
    } else {
      // There are as many strips as suit the example, and they grow alike.
      int64_t count = blocks == 0 ? 1 : std::min(blocks, kMostStrips / 2);
      height = blocks == 0 ? kMostHeight : height;
      for (int64_t strip = 0; strip < count; ++strip)
        addStrip(rows / height * (strip + 1) / count -
                 rows / height * strip / count);
    }
    if (Size rest = rows.isStatic() ? rows - done : rows % height;
        rest != 0 || strips.empty())
      strips.push_back({.rows = {rows - rest, rest}, .height = rest});
    Size least =
             std::accumulate(offsets.begin(), offsets.end(), offsets[0], minOf),
         most =
             std::accumulate(offsets.begin(), offsets.end(), offsets[0], maxOf);
    const Band &band = whole.band;
    for (Strip &strip : strips) {
      // Whole multiples of this many keys keep the GEMMs aligned.
      constexpr int64_t kGrain = 8;
      Size keys = whole.sizeOf('t'), begin, end = keys;
      if (band.least != Band().least)
        begin = clamped(strip.rows.offset + least + band.least, 0, keys);
      if (band.most != Band().most)
        end = clamped(strip.rows.offset + strip.rows.size + most + band.most,
                      begin, keys);
      if (strip.rows.size == 0 ||
          isKnownLess(most + band.most, least + band.least))
        end = begin;
      begin = begin / kGrain * kGrain;
      strip.columns = {begin, minOf(roundUp(end, kGrain), keys) - begin};
    }
    return strips;
  }

  std::optional<int64_t> columnDimOf(Attention::Role role) const {
    return whole.dimOf(role, whole.dimOf(role, 't') ? 't' : 'u');
  }

  Sizes shapeOfPart(Attention::Role role, Size rows, Size columns) const {
    Sizes shape = whole.shapeOf(role);
    if (std::optional<int64_t> dim = whole.dimOf(role, 's'))
      shape[*dim] = rows;
    if (std::optional<int64_t> dim = columnDimOf(role))
      shape[*dim] = columns;
    return shape;
  }

  /// Returns one block's part of each result. In a loop, `start` is the block's
  /// first row within the strip.
  SmallVector<Value> buildBlock(const Strip &strip, Value start) const {
    Expr first = offset.like(strip.rows.offset);
    first = start ? first + first.with(start) : first;
    auto takeRows = [&](Expr tensor, int64_t dim) {
      return start ? tensor.narrowAt(dim, first, strip.height)
                   : tensor.narrow(dim, strip.rows.offset, strip.rows.size);
    };
    auto takeColumns = [&](Expr tensor, int64_t dim) {
      return tensor.narrow(dim, strip.columns.offset, strip.columns.size);
    };
    Attention block = whole;
    for (Attention::Role role : whole.roles()) {
      Expr tensor(builder, whole[role]);
      std::optional<int64_t> rows = whole.dimOf(role, 's'),
                             columns = columnDimOf(role);
      if (rows && columns) {
        tensor = changeAlong(tensor, *rows, strip.height, matrixSizeOf(tensor),
                             takeRows);
        block[role] = changeAlong(tensor, *columns, strip.columns.size,
                                  matrixSizeOf(tensor), takeColumns);
      } else {
        block[role] =
            rows ? takeRows(tensor, *rows) : takeColumns(tensor, *columns);
      }
    }
    Sizes height{strip.height};
    Expr shift = first + offset - strip.columns.offset;
    DenseAttention dense(block, Expr::iota(builder, height, 0) +
                                    shift.broadcast(height));
    return deltas ? dense.backward(
                        takeRows({builder, deltas}, whole.batchRank() + 1))
                  : dense.forward();
  }

  /// Builds the loop over a strip's blocks. It carries the results so far,
  /// followed by the first row of the next block.
  SmallVector<Value> buildLoop(const Strip &strip) const {
    SmallVector<Value> carried;
    for (Attention::Role role : roles)
      carried.push_back(
          Expr::splat(builder,
                      dist::tensorType(shapeOfPart(role, strip.rows.size,
                                                   strip.columns.size),
                                       whole.computeType()),
                      0));
    carried.push_back(offset.like(0));
    return nn::buildLoop(builder, strip.blocks, carried, [&](ValueRange soFar) {
      Expr start(builder, soFar.back());
      SmallVector<Value> next = buildBlock(strip, start);
      for (auto [part, before, role] : llvm::zip(next, soFar, roles)) {
        if (std::optional<int64_t> rows = whole.dimOf(role, 's'))
          part = start.with(before).updateAt(*rows, start, part);
        else
          part = start.with(before) + start.with(part);
      }
      next.push_back(start + strip.height);
      return next;
    });
  }

  /// Joins the strips' parts of a result along the queries, or else adds them
  /// up.
  Value combine(size_t number, ArrayRef<Strip> strips) const {
    Attention::Role role = roles[number];
    SmallVector<Value> parts;
    for (const Strip &strip : strips) {
      Expr part(builder, strip.parts[number]);
      Sizes shape = shapeOfPart(role, strip.rows.size, whole.sizeOf('t')),
            starts(shape.size(), 0);
      if (shape != part.shape()) {
        starts[*columnDimOf(role)] = strip.columns.offset;
        part =
            part.placeOver(part.like(0), shape, starts, Shape(shape.size(), 1));
      }
      parts.push_back(part);
    }
    Expr total(builder, parts.front());
    if (std::optional<int64_t> rows = whole.dimOf(role, 's');
        rows && parts.size() > 1)
      return nn::ConcatOp::create(
          builder, dist::withShape(total.type(), whole.shapeOf(role)), parts,
          *rows);
    for (Value part : llvm::drop_begin(parts))
      total = total + total.with(part);
    return total;
  }

  const Attention &whole;
  ImplicitLocOpBuilder &builder;
  SmallVector<Attention::Role> roles;
  /// Each rank's position of its first query among the keys, and this rank's.
  Sizes offsets;
  Expr offset;
  Value deltas;
};

} // namespace

SmallVector<Value> buildBlockedAttention(const Attention &attention,
                                         ImplicitLocOpBuilder &builder) {
  return BlockedAttentionBuilder(attention, builder).run();
}

} // namespace distopt

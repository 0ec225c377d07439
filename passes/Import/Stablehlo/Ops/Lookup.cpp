// Turns the windows of StableHLO's gather and scatter into the single elements
// that `nn.gather` and `nn.scatter` address.
//
// A dim that every window spans needs no index, and so can stay sharded. Any
// other dim gets the index `start + offset in the window`. For example, windows
// of shape [2, 8] from a table of shape [5, 8], at the rows `starts` of shape
// [3], are the gather "*c,ab->abc" with the index `starts[a] + b`.

#include "Lookup.h"

#include "distopt/NN/Notation.h"
#include "passes/Import/Stablehlo/Foreign/Converters.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt::stablehlo {
using namespace nn::notation;

/// The names of the dimension numbers, which differ between gather and scatter.
struct Lookup::Names {
  StringRef attribute, windowDims, collapsedDims, tableBatchDims,
      indicesBatchDims, indexMap;
};

/// The lists of dims that those fields hold.
struct Lookup::Dims {
  Shape window, collapsed, tableBatch, indicesBatch, indexMap;
};

/// A dim of the table that needs an index.
struct Lookup::Indexed {
  /// The position of the dim's start in an index vector. Without one, windows
  /// start at 0.
  std::optional<size_t> component;
  /// The dim of the elements that runs along this dim, if any.
  std::optional<int64_t> window;
  Size lastStart = 0;
};

static std::optional<size_t> positionIn(ArrayRef<int64_t> list, int64_t value) {
  const auto *found = llvm::find(list, value);
  return found == list.end() ? std::nullopt
                             : std::optional<size_t>(found - list.begin());
}

FailureOr<Lookup> Lookup::ofGather(ForeignOp op, const Sizes &window) {
  constexpr Names kNames{"dimension_numbers",           "offset_dims",
                         "collapsed_slice_dims",        "operand_batching_dims",
                         "start_indices_batching_dims", "start_index_map"};
  if (dist::hasUnnamedDim(op.type())) {
    auto field = [&](StringRef name, int64_t rank, Shape &dims) {
      return op.readDims(kNames.attribute, name, rank, dims);
    };
    Sizes shape = op.operand(1).shape();
    Shape offsets, dropped, batching, vector;
    if (field(kNames.windowDims, op.type().getRank(), offsets) ||
        field(kNames.collapsedDims, std::ssize(window), dropped) ||
        field(kNames.tableBatchDims, std::ssize(window), batching) ||
        field("index_vector_dim", std::ssize(shape) + 1, vector))
      return failure();
    // The result has the starts' dims, and the window's in between.
    if (int64_t dim = vector.empty() ? 0 : vector[0]; dim < std::ssize(shape))
      shape.erase(shape.begin() + dim);
    llvm::append_range(dropped, batching);
    for (auto [place, dim] :
         llvm::zip(offsets, otherDims(std::ssize(window), dropped)))
      shape.insert(shape.begin() + std::min(place, std::ssize(shape)),
                   window[dim]);
    op.refine(shape);
    if (op.requireShape())
      return failure();
  }
  return read(op, kNames, op.operand(1), op.shape(), /*clamps=*/true);
}

FailureOr<Lookup> Lookup::ofScatter(ForeignOp op, Expr starts,
                                    const Sizes &updates) {
  constexpr Names kNames{
      "scatter_dimension_numbers",     "update_window_dims",
      "inserted_window_dims",          "input_batching_dims",
      "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};
  return read(op, kNames, starts, updates, /*clamps=*/false);
}

Lookup::Lookup(ForeignOp op, Expr starts, Sizes elements)
    : op(op), starts(starts), elements(std::move(elements)),
      table(op.operand(0).shape()), indexedTable(table) {}

FailureOr<Lookup> Lookup::read(ForeignOp op, const Names &names, Expr starts,
                               Sizes elements, bool clamps) {
  Lookup lookup(op, starts, std::move(elements));
  Dims dims;
  if (lookup.readDims(names, dims) || lookup.buildIndices(dims, clamps))
    return failure();
  return lookup;
}

ParseResult Lookup::readDims(const Names &names, Dims &dims) {
  auto field = [&](StringRef name, int64_t rank, Shape &list) {
    return op.readDims(names.attribute, name, rank, list);
  };
  Shape vector;
  if (field(names.windowDims, std::ssize(elements), dims.window) ||
      field(names.collapsedDims, std::ssize(table), dims.collapsed) ||
      field(names.tableBatchDims, std::ssize(table), dims.tableBatch) ||
      field(names.indicesBatchDims, starts.rank(), dims.indicesBatch) ||
      field(names.indexMap, std::ssize(table), dims.indexMap) ||
      field("index_vector_dim", starts.rank() + 1, vector))
    return failure();
  vectorDim = vector.empty() ? 0 : vector[0];
  llvm::append_range(batchDims, otherDims(std::ssize(elements), dims.window));
  overlapDims = indexDims = batchDims;

  Sizes expected = shapeOf(batchDims);
  if (vectorDim < starts.rank() && vectorDim <= std::ssize(expected))
    expected.insert(expected.begin() + vectorDim, std::ssize(dims.indexMap));
  if (op.converters.ties.require(starts.shape(), expected))
    return failure();
  if (starts.shape() != expected || !starts.elementType().isInteger())
    return op.refuse("needs integer indices of shape ", toString(expected));
  if (dims.window.size() + dims.collapsed.size() + dims.tableBatch.size() !=
          table.size() ||
      llvm::any_of(dims.collapsed, [&](int64_t dim) {
        return llvm::is_contained(dims.tableBatch, dim);
      }))
    return op.refuse("needs each dim of its table to be a window's, a "
                     "collapsed or a batching dim");
  if (vectorDim == starts.rank() && dims.indexMap.size() > 1)
    return op.refuse("needs an index for each dim in its map");
  if (dims.indicesBatch.size() != dims.tableBatch.size() ||
      llvm::is_contained(dims.indicesBatch, vectorDim))
    return op.refuseAttributes();
  return success();
}

ParseResult Lookup::buildIndices(const Dims &dims, bool clamps) {
  starts = starts.convert(op.builder.getI64Type());
  std::string tableLetters;
  std::vector<Indexed> indexed;
  size_t nextWindow = 0;
  for (auto [dim, size] : llvm::enumerate(table)) {
    if (std::optional<size_t> pair = positionIn(dims.tableBatch, dim)) {
      int64_t own = dims.indicesBatch[*pair];
      int64_t shared = batchDims[own - (own > vectorDim ? 1 : 0)];
      tableLetters += lettersOf(shared);
      std::erase(overlapDims, shared);
      continue;
    }
    Indexed entry{positionIn(dims.indexMap, dim), std::nullopt, size - 1};
    if (!positionIn(dims.collapsed, dim)) {
      entry.window = dims.window[nextWindow++];
      entry.lastStart = size - elements[*entry.window];
      if (entry.lastStart < 0)
        return op.refuse("has a window that is larger than dim ", dim);
    }
    if (entry.window && entry.lastStart == 0 && (!entry.component || clamps)) {
      tableLetters += lettersOf(*entry.window);
      continue;
    }
    tableLetters += '*';
    indexed.push_back(entry);
    if (entry.window)
      indexDims.push_back(*entry.window);
  }
  // The ops of `nn` index at least one dim.
  if (indexed.empty()) {
    tableLetters += '*';
    indexedTable.push_back(1);
    indexed.emplace_back();
  }

  std::ranges::sort(indexDims);
  for (const Indexed &entry : indexed)
    indices.push_back(buildIndex(entry, clamps));
  spec = concat(tableLetters, ",", lettersOf(indexDims), "->",
                lettersOf(otherDims(std::ssize(elements), {})));
  return success();
}

Sizes Lookup::shapeOf(ArrayRef<int64_t> dims) const {
  Sizes shape;
  for (int64_t dim : dims)
    shape.push_back(elements[dim]);
  return shape;
}

Expr Lookup::componentOf(size_t number) const {
  if (vectorDim == starts.rank())
    return starts;
  Sizes shape = starts.shape(), first(starts.rank(), 0);
  shape[vectorDim] = 1;
  first[vectorDim] = number;
  return starts.slice(shape, first, Shape(starts.rank(), 1))
      .reshape(shapeOf(batchDims));
}

Expr Lookup::buildIndex(const Indexed &entry, bool clamps) const {
  Sizes shape = shapeOf(indexDims);
  Expr index =
      Expr::splat(op.builder, dist::withShape(starts.type(), shape), 0);
  if (entry.component) {
    Expr start = componentOf(*entry.component);
    Expr nearest = max(min(start, start.like(entry.lastStart)), start.like(0));
    if (clamps)
      start = nearest;
    else if (entry.window)
      start = (start == nearest)
                  .select(start, start.like(-elements[*entry.window]));
    index = start.repeat(
        shape,
        llvm::filter_to_vector(llvm::seq(std::ssize(shape)), [&](int64_t dim) {
          return !positionIn(batchDims, indexDims[dim]);
        }));
  }
  if (entry.window)
    index = index + Expr::iota(op.builder, shape,
                               *positionIn(indexDims, *entry.window));
  return index;
}

Lookup Lookup::onlyWindow(int64_t number) const {
  Expr first(op.builder, indices[0]), numbers = first.like(0);
  for (int64_t dim : overlapDims)
    numbers = numbers * elements[dim] + Expr::iota(op.builder, first.shape(),
                                                   *positionIn(indexDims, dim));
  Lookup only = *this;
  only.indices[0] = (numbers == number).select(first, first.like(-1));
  return only;
}

Expr Lookup::gather(Expr from) const {
  return from.with(GatherOp::create(op.builder,
                                    dist::withShape(from.type(), elements),
                                    spec, from.reshape(indexedTable), indices));
}

Expr Lookup::scatter(ScatterKind kind, Expr into, Expr updates) const {
  into = into.reshape(indexedTable);
  return into
      .with(ScatterOp::create(op.builder, into.type(), kind, spec, into,
                              updates, indices))
      .reshape(table);
}

Expr Lookup::sums(Expr updates) const {
  return updates
      .with(ScatterAddOp::create(op.builder,
                                 dist::withShape(updates.type(), indexedTable),
                                 spec, updates, indices))
      .reshape(table);
}

} // namespace distopt::stablehlo

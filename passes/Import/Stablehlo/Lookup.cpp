#include "Lookup.h"

#include "Formulas.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {
using namespace formulas;

/// What gather and scatter call the same things.
struct Lookup::Names {
  StringRef attribute, windowDims, collapsedDims, tableBatchDims,
      indicesBatchDims, indexMap;
};

/// A dim of the table that needs an index.
struct Lookup::Indexed {
  /// Which number of an index vector is its start, if not 0.
  std::optional<size_t> component;
  /// The dim of the elements that runs along it, if any.
  std::optional<int64_t> window;
  int64_t lastStart = 0;
};

static std::optional<size_t> positionIn(ArrayRef<int64_t> list, int64_t value) {
  const auto *found = llvm::find(list, value);
  return found == list.end() ? std::nullopt
                             : std::optional<size_t>(found - list.begin());
}

Lookup Lookup::ofGather(ForeignOp op) {
  constexpr Names kNames{"dimension_numbers",           "offset_dims",
                         "collapsed_slice_dims",        "operand_batching_dims",
                         "start_indices_batching_dims", "start_index_map"};
  return {op, kNames, op.operand(1), op.shape(), /*clamps=*/true};
}

Lookup Lookup::ofScatter(ForeignOp op, Expr starts, const Shape &updates) {
  constexpr Names kNames{
      "scatter_dimension_numbers",     "update_window_dims",
      "inserted_window_dims",          "input_batching_dims",
      "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};
  return {op, kNames, starts, updates, /*clamps=*/false};
}

Lookup::Lookup(ForeignOp op, const Names &names, Expr given, Shape shape,
               bool clamps)
    : op(op), starts(given.convert(op.builder.getI64Type())),
      elements(std::move(shape)), table(op.operand(0).shape()),
      indexedTable(table) {
  auto field = [&](StringRef name, int64_t rank) {
    return op.dims(names.attribute, name, rank);
  };
  Shape windowDims = field(names.windowDims, std::ssize(elements));
  Shape collapsed = field(names.collapsedDims, std::ssize(table));
  Shape tableBatch = field(names.tableBatchDims, std::ssize(table));
  Shape indicesBatch = field(names.indicesBatchDims, starts.rank());
  Shape indexMap = field(names.indexMap, std::ssize(table));
  Shape vector = field("index_vector_dim", starts.rank() + 1);
  vectorDim = vector.empty() ? 0 : vector[0];
  llvm::append_range(batchDims, otherDims(std::ssize(elements), windowDims));
  rivalDims = indexDims = batchDims;

  Shape expected = shapeOf(batchDims);
  if (vectorDim < starts.rank() && vectorDim <= std::ssize(expected))
    expected.insert(expected.begin() + vectorDim, std::ssize(indexMap));
  if (starts.shape() != expected || !given.elementType().isInteger())
    throw Error("needs integer indices of shape ", toString(expected));
  if (windowDims.size() + collapsed.size() + tableBatch.size() != table.size())
    throw Error("needs each dim of its table to be a window's, a collapsed or "
                "a batching dim");

  std::string tableLetters;
  std::vector<Indexed> indexed;
  size_t nextWindow = 0;
  for (auto [dim, size] : llvm::enumerate(table)) {
    if (std::optional<size_t> pair = positionIn(tableBatch, dim)) {
      int64_t own = indicesBatch.at(*pair);
      int64_t shared = batchDims.at(own - (own > vectorDim ? 1 : 0));
      tableLetters += lettersOf(shared);
      std::erase(rivalDims, shared);
      continue;
    }
    Indexed entry{positionIn(indexMap, dim), std::nullopt, size - 1};
    if (!positionIn(collapsed, dim)) {
      entry.window = windowDims.at(nextWindow++);
      entry.lastStart = size - elements[*entry.window];
      if (entry.lastStart < 0)
        throw Error("has a window that is larger than dim ", dim);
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
}

Shape Lookup::shapeOf(ArrayRef<int64_t> dims) const {
  Shape shape;
  for (int64_t dim : dims)
    shape.push_back(elements[dim]);
  return shape;
}

Expr Lookup::componentOf(size_t number) const {
  if (vectorDim == starts.rank() && number > 0)
    throw Error("needs an index for each dim in its map");
  if (vectorDim == starts.rank())
    return starts;
  Shape shape = starts.shape(), first(starts.rank(), 0);
  shape[vectorDim] = 1;
  first[vectorDim] = number;
  return starts.slice(shape, first, Shape(starts.rank(), 1))
      .reshape(shapeOf(batchDims));
}

Expr Lookup::buildIndex(const Indexed &entry, bool clamps) const {
  Shape shape = shapeOf(indexDims);
  Expr index = Expr::splat(op.builder, starts.type().clone(shape), 0);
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

Lookup Lookup::onlyRival(int64_t number) const {
  Expr first(op.builder, indices[0]), numbers = first.like(0);
  for (int64_t dim : rivalDims)
    numbers = numbers * elements[dim] + Expr::iota(op.builder, first.shape(),
                                                   *positionIn(indexDims, dim));
  Lookup only = *this;
  only.indices[0] = (numbers == number).select(first, first.like(-1));
  return only;
}

Expr Lookup::gather(Expr from) const {
  return from.with(GatherOp::create(op.builder, from.type().clone(elements),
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
      .with(ScatterAddOp::create(op.builder, updates.type().clone(indexedTable),
                                 spec, updates, indices))
      .reshape(table);
}

} // namespace distopt

// A gather or a scatter of windows becomes one of single elements, with an
// index for each dim of the table that a window does not span.

#include "ForeignOp.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace distopt::nn;

namespace distopt {
namespace {

/// What gather and scatter call the same things.
struct Names {
  StringRef attribute, windowDims, collapsedDims, tableBatchDims,
      indicesBatchDims, indexMap;
};

constexpr Names kGather{"dimension_numbers",           "offset_dims",
                        "collapsed_slice_dims",        "operand_batching_dims",
                        "start_indices_batching_dims", "start_index_map"};
constexpr Names kScatter{
    "scatter_dimension_numbers",     "update_window_dims",
    "inserted_window_dims",          "input_batching_dims",
    "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};

/// The `spec` and the indices of an `nn.gather` or an `nn.scatter_add`.
class Lookup {
public:
  /// `elements` is the shape of a gather's result, or of a scatter's updates.
  /// A gather clamps each start so that its window fits.
  Lookup(ForeignOp op, const Names &names, const Shape &elements, bool clamps)
      : op(op), starts(op.operand(1).convert(op.builder.getI64Type())),
        elements(elements) {
    Shape table = op.operand(0).shape();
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
    indexDims = batchDims;

    std::string tableLetters;
    std::vector<Indexed> indexed;
    size_t nextWindow = 0;
    for (auto [dim, size] : llvm::enumerate(table)) {
      if (std::optional<size_t> pair = positionIn(tableBatch, dim)) {
        int64_t own = indicesBatch.at(*pair);
        tableLetters += letterOf(batchDims.at(own - (own > vectorDim ? 1 : 0)));
        continue;
      }
      Indexed entry{positionIn(indexMap, dim), std::nullopt, size - 1};
      if (!positionIn(collapsed, dim)) {
        entry.window = windowDims.at(nextWindow++);
        entry.lastStart = size - elements[*entry.window];
      }
      if (entry.window && entry.lastStart == 0 &&
          (!entry.component || (clamps && !indexed.empty()))) {
        tableLetters += letterOf(*entry.window);
        continue;
      }
      tableLetters += '*';
      indexed.push_back(entry);
      if (entry.window)
        indexDims.push_back(*entry.window);
    }

    std::ranges::sort(indexDims);
    for (const Indexed &entry : indexed)
      indices.push_back(buildIndex(entry, clamps));
    spec = concat(tableLetters, ",", lettersOf(indexDims), "->",
                  lettersOf(otherDims(std::ssize(elements), {})));
  }

  std::string spec;
  SmallVector<Value> indices;

private:
  /// A dim of the table that needs an index.
  struct Indexed {
    /// Which number of an index vector is its start, if not 0.
    std::optional<size_t> component;
    /// The dim of the elements that runs along it, if any.
    std::optional<int64_t> window;
    int64_t lastStart = 0;
  };

  static std::optional<size_t> positionIn(ArrayRef<int64_t> list,
                                          int64_t value) {
    const auto *found = llvm::find(list, value);
    return found == list.end() ? std::nullopt
                               : std::optional<size_t>(found - list.begin());
  }
  static char letterOf(int64_t dim) { return static_cast<char>('a' + dim); }
  static std::string lettersOf(ArrayRef<int64_t> dims) {
    std::string letters;
    llvm::transform(dims, std::back_inserter(letters), letterOf);
    return letters;
  }

  Shape shapeOf(ArrayRef<int64_t> dims) const {
    Shape shape;
    for (int64_t dim : dims)
      shape.push_back(elements[dim]);
    return shape;
  }

  Expr componentOf(size_t number) const {
    if (vectorDim == starts.rank())
      return starts;
    Shape shape = starts.shape(), first(starts.rank(), 0);
    shape[vectorDim] = 1;
    first[vectorDim] = number;
    return starts.slice(shape, first, Shape(starts.rank(), 1))
        .reshape(shapeOf(batchDims));
  }

  Value buildIndex(const Indexed &entry, bool clamps) const {
    Shape shape = shapeOf(indexDims);
    Expr index = Expr::splat(op.builder, starts.type().clone(shape), 0);
    if (entry.component) {
      Expr start = componentOf(*entry.component);
      if (clamps)
        start = start.apply<MinOp>(Value(start.like(entry.lastStart)))
                    .apply<MaxOp>(Value(start.like(0)));
      index = start.repeat(shape,
                           llvm::filter_to_vector(
                               llvm::seq(std::ssize(shape)), [&](int64_t dim) {
                                 return !positionIn(batchDims, indexDims[dim]);
                               }));
    }
    if (entry.window)
      index = index + Expr::iota(op.builder, shape,
                                 *positionIn(indexDims, *entry.window));
    return index;
  }

  ForeignOp op;
  Expr starts;
  Shape elements;
  int64_t vectorDim = 0;
  /// The dims of the elements that the starts have, and those that the indices
  /// have.
  Shape batchDims, indexDims;
};

Value gather(ForeignOp op) {
  Lookup lookup(op, kGather, op.shape(), /*clamps=*/true);
  return GatherOp::create(op.builder, op.type(), lookup.spec, op.operand(0),
                          lookup.indices);
}

Expr scatter(ForeignOp op) {
  if (op.body() != "add(0,1) return(2)")
    throw Error("is supported only where it adds");
  Expr table = op.operand(0), updates = op.operand(2);
  Lookup lookup(op, kScatter, updates.shape(), /*clamps=*/false);
  Expr sums = table.with(ScatterAddOp::create(
      op.builder, table.type(), lookup.spec, updates, lookup.indices));
  // Adding zeros would keep a partial sum from staying partial.
  return matchPattern(Value(table), m_AnyZeroFloat()) ? sums : table + sums;
}

} // namespace

void addIndexingConverters(Converters &converters) {
  addConverter(converters, "gather", gather);
  addConverter(converters, "scatter", scatter);
}

} // namespace distopt

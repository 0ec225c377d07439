// A parallel scatter that needs no atomics, and so gives the same bits each
// time.
//
// 1. The updates are sorted by their row of the table, so each row's updates
//    are one run.
// 2. They are split into chunks, and each chunk makes running sums within its
//    runs.
// 3. The chunks' last sums are a shorter list of the same kind, which goes
//    through step 2 again, until one chunk is left.
// 4. Each row of the table adds up one sum from each level that its run
//    reaches.
//
// With chunks of 2, and rows 5, 7, 7, 7, 7, 9 for the updates a to f:
//
//   level 0    a, b | c, c+d | e, f
//   level 1    b, b+c+d | f
//
// Row 7 is e from level 0, plus b+c+d from level 1, since its run began before
// e's chunk.

#include "SortedScatter.h"

#include "Sort.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/EinsumSpec.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::exec::Buffer;
using distopt::exec::Index;
using distopt::exec::Indices;
using distopt::exec::KernelBuilder;
using distopt::exec::Lowering;

namespace distopt::nn {
namespace {

constexpr int64_t kChunk = 64;

/// Integer arithmetic in a kernel's body.
struct Integers {
  ImplicitLocOpBuilder &body;

  Value of(Size number) const { return exec::buildInteger(body, number); }
  Value add(Value x, Size y) const {
    return arith::AddIOp::create(body, x, of(y));
  }
  Value add(Value x, Value y) const {
    return arith::AddIOp::create(body, x, y);
  }
  Value times(Value x, Size y) const {
    return arith::MulIOp::create(body, x, of(y));
  }
  Value compare(arith::CmpIPredicate predicate, Value x, Value y) const {
    return arith::CmpIOp::create(body, predicate, x, y);
  }
  Value both(Value x, Value y) const {
    return arith::AndIOp::create(body, x, y);
  }
  Value select(Value condition, Value x, Value y) const {
    return arith::SelectOp::create(body, condition, x, y);
  }
  Index clamp(Value x, Size size) const {
    return Index::of(exec::buildClamp(body, x, size - 1));
  }
};

class SortedScatter {
public:
  SortedScatter(ScatterAddOp op, Buffer table, Lowering &lowering)
      : op(op), spec(op.getSpec()), table(table), lowering(lowering),
        updates(dist::numElementsOf(op.getIndices()[0])) {
    for (auto [letter, size] : llvm::zip(spec.lhs, shapeOf(op)))
      (letter == '*' ? indexed : columns).push_back(size);
  }

  void run() {
    sort();
    int64_t capacity = capacityFor(updates);
    for (int64_t span = 1;; span *= kChunk) {
      addLevel(updates / span, span);
      if (capacity / span <= kChunk)
        break;
    }
    findEnds();
    writeTable();
  }

private:
  struct Level {
    /// Entry `i` is a sum that ends with sorted update `(i + 1) * span - 1`.
    Size count;
    int64_t span;
    Buffer sums;
    /// For each row of the table, the entry that it adds, or -1.
    Buffer ends;
  };

  Buffer allocateIntegers(Size count) {
    return lowering.allocate(
        dist::tensorType({count}, lowering.builder().getI64Type()));
  }

  /// Fills `order` and `rows`. An update that is out of range gets a row past
  /// the table.
  void sort() {
    Buffer unsorted = allocateIntegers(updates);
    {
      KernelBuilder kernel(lowering);
      Integers math{kernel.body()};
      Indices at = kernel.addLoops(shapeOf(op.getIndices()[0]));
      Value row = math.of(0), inRange = exec::buildConstant(
                                  kernel.body(), kernel.body().getI1Type(), 1);
      for (auto [tensor, size] : llvm::zip(op.getIndices(), indexed)) {
        Value index = kernel.element(tensor, at);
        row = math.add(math.times(row, size),
                       exec::buildClamp(kernel.body(), index, size - 1));
        inRange = math.both(inRange, math.compare(arith::CmpIPredicate::ult,
                                                  index, math.of(size)));
      }
      kernel.store(unsorted.as(op.getIndices()[0].getType()), at,
                   math.select(inRange, row, math.of(product(indexed))));
      kernel.launch();
    }
    order = allocateIntegers(updates);
    auto keysAt = [&](KernelBuilder &kernel, const Indices &at) {
      return SmallVector{kernel.load(unsorted, at)};
    };
    sortInto(order, {order.type, 0, keysAt}, lowering);
    // A search reads the first entry even if there are no updates.
    rows = allocateIntegers(maxOf(updates, 1));
    KernelBuilder kernel(lowering);
    Indices at = kernel.addLoops(updates);
    kernel.store(rows, at,
                 kernel.load(unsorted, {Index::of(kernel.load(order, at))}));
    kernel.launch();
  }

  /// The table's row of a level's entry.
  Value rowOf(KernelBuilder &kernel, Value entry, int64_t span) const {
    Integers math{kernel.body()};
    return kernel.load(
        rows,
        {math.clamp(math.add(math.times(entry, span), span - 1), updates)});
  }

  static Indices inRow(const Index &row, ArrayRef<Index> columns) {
    Indices at{row};
    at.append(columns.begin(), columns.end());
    return at;
  }

  Value updateAt(KernelBuilder &kernel, const Index &sorted,
                 ArrayRef<Index> at) {
    Indices ofIndices = kernel.unflatten(
        Index::of(kernel.load(order, {sorted})), shapeOf(op.getIndices()[0]));
    std::string ofTable = spec.lhs.str();
    std::erase(ofTable, '*');
    Indices own;
    for (char letter : spec.result)
      own.push_back(spec.rhs.contains(letter) ? ofIndices[spec.rhs.find(letter)]
                                              : at[ofTable.find(letter)]);
    return kernel.element(op.getInput(), own);
  }

  void addLevel(Size count, int64_t span) {
    Sizes loops{ceilDiv(count, kChunk), minOf(count, kChunk)},
        shape{maxOf(loops[0] * loops[1], 1)};
    llvm::append_range(loops, columns);
    llvm::append_range(shape, columns);
    Buffer sums = lowering.allocate(dist::withShape(table.type, shape));
    KernelBuilder kernel(lowering);
    Integers math{kernel.body()};
    Indices all = kernel.addLoops(loops, 1);
    ArrayRef<Index> at = ArrayRef(all).drop_front(2);
    Index entry = all[0] * loops[1] + all[1];
    Value number = kernel.valueOf(entry), step = kernel.valueOf(all[1]);
    Value term =
        levels.empty()
            ? updateAt(kernel, math.clamp(number, count), at)
            : kernel.load(levels.back().sums,
                          inRow(math.clamp(math.add(math.times(number, kChunk),
                                                    kChunk - 1),
                                           count * kChunk),
                                at));
    // A chunk's first entry reads its own place, which no other thread writes.
    Value goesOn = math.compare(arith::CmpIPredicate::sgt, step, math.of(0));
    Value previous = math.select(goesOn, math.add(number, -1), number);
    goesOn = math.both(goesOn, math.compare(arith::CmpIPredicate::eq,
                                            rowOf(kernel, previous, span),
                                            rowOf(kernel, number, span)));
    Value before = kernel.loadInOrder(sums, inRow(Index::of(previous), at));
    kernel.storeInOrder(
        sums, inRow(entry, at),
        math.select(
            goesOn,
            exec::buildCombine(kernel.body(), Reduction::Sum, before, term),
            term));
    kernel.launch();
    levels.push_back({count, span, sums, allocateIntegers(product(indexed))});
  }

  void findEnds() {
    KernelBuilder kernel(lowering);
    Integers math{kernel.body()};
    Indices at = kernel.addLoops(product(indexed));
    Value row = kernel.valueOf(at[0]), entry = math.of(-1);
    // A binary search finds the last update whose row is at most this one.
    for (auto distance = static_cast<int64_t>(
             std::bit_floor<uint64_t>(capacityFor(updates)));
         distance > 0; distance /= 2) {
      Value probe = math.add(entry, distance);
      entry = math.select(math.both(math.compare(arith::CmpIPredicate::slt,
                                                 probe, math.of(updates)),
                                    math.compare(arith::CmpIPredicate::sle,
                                                 rowOf(kernel, probe, 1), row)),
                          probe, entry);
    }
    for (const Level &level : levels) {
      Value isOwn =
          math.both(math.compare(arith::CmpIPredicate::sge, entry, math.of(0)),
                    math.compare(arith::CmpIPredicate::eq,
                                 rowOf(kernel, entry, level.span), row));
      kernel.store(level.ends, at, math.select(isOwn, entry, math.of(-1)));
      Value chunk =
          arith::DivSIOp::create(kernel.body(), entry, math.of(kChunk));
      entry = math.select(isOwn, math.add(chunk, -1), math.of(-1));
    }
    kernel.launch();
  }

  void writeTable() {
    KernelBuilder kernel(lowering);
    Integers math{kernel.body()};
    Indices all = kernel.addLoops(shapeOf(table.type)), ofRow, at;
    for (auto [letter, index] : llvm::zip(spec.lhs, all))
      (letter == '*' ? ofRow : at).push_back(index);
    Value zero = exec::buildConstant(kernel.body(), table.type.getElementType(),
                                     0),
          total = zero;
    for (const Level &level : llvm::reverse(levels)) {
      Value entry = kernel.load(level.ends, {exec::flatten(ofRow, indexed)});
      Value sum =
          kernel.load(level.sums, inRow(math.clamp(entry, level.count), at));
      total =
          exec::buildCombine(kernel.body(), Reduction::Sum, total,
                             math.select(math.compare(arith::CmpIPredicate::sge,
                                                      entry, math.of(0)),
                                         sum, zero));
    }
    kernel.store(table, all, total);
    kernel.launch();
  }

  ScatterAddOp op;
  EinsumSpec spec;
  Buffer table;
  Lowering &lowering;
  Size updates;
  /// The sizes of the table's dims that are indexed, and of its other dims.
  Sizes indexed, columns;
  /// The updates' positions in sorted order, and their rows of the table.
  Buffer order, rows;
  std::vector<Level> levels;
};

} // namespace

bool scattersManyRows(ScatterAddOp op) {
  EinsumSpec spec(op.getSpec());
  return dist::numElementsOf(op.getIndices()[0]).magnitude() > 4 * kChunk &&
         dist::numElementsOf(op) != 0 &&
         llvm::none_of(spec.rhs,
                       [&](char letter) { return spec.lhs.contains(letter); });
}

void scatterBySorting(ScatterAddOp op, Buffer table, Lowering &lowering) {
  SortedScatter(op, table, lowering).run();
}

} // namespace distopt::nn

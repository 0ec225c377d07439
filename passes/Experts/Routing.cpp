// Each member of the group that tokens move in has equally many slots for its
// experts. A last slot takes the pairs that have no expert in the group. With 3
// experts on 2 ranks, the slots are [0, 1 | 2, unused | none]:
//
//   ids of rank 0    2 0 1 2      order  1 2 0 3      counts  1 1 2 0 0
//   ids of rank 1    1 1 7 2      order  0 1 3 2      counts  0 2 1 0 1
//
// Rank 0 receives 4 rows, and its experts end at [1, 4]. Rank 1 receives 3 rows
// for its expert, and keeps the row whose id is 7 behind them.

#include "Routing.h"

using namespace mlir;
using namespace distopt::dist;
using distopt::nn::Expr;

namespace distopt {
namespace {

class Slots {
public:
  Slots(nn::AtExpertsOp visit, const Coordinates &at)
      : meshAttr(getMesh(visit)), mesh(meshAttr.getValue()),
        experts(visit.getExperts()
                    .getValue()
                    .layout(Sizes{static_cast<int64_t>(visit.getCount())})
                    .dims[0]),
        group(visit.getAxes() ? visit.getAxes()->getValue() : Axes()),
        others(subtract(experts.axes(), group)), at(at),
        perMember(experts.localSize(
            mesh, group.empty() ? at : Coordinates(at.size()))) {}

  int64_t none() const { return sizeOf(group) * perMember; }

  /// Returns the rank's coordinate on `axes`.
  Expr coordinateOn(const Axes &axes, ImplicitLocOpBuilder &builder) const {
    auto type = RankedTensorType::get({}, builder.getI64Type());
    if (axes.empty())
      return Expr::splat(builder, type, 0);
    return {builder, BlockOffsetOp::create(builder, type, sizeOf(axes),
                                           AxesAttr::get(meshAttr, axes))};
  }

  Expr of(Expr ids) const {
    Shape table = slotsOfExperts();
    Expr slots = ids;
    if (!llvm::equal(table, llvm::seq(experts.size().value()))) {
      ImplicitLocOpBuilder &builder = ids.getBuilder();
      Expr all(builder, nn::ConstantOp::create(
                            builder, builder.getI64TensorAttr(table)));
      slots = all.take(0, ids + (coordinateOn(others, builder) * experts.size())
                                    .broadcast(ids.shape()));
    }
    return ids.isIndexBelow(experts.size()).select(slots, ids.like(none()));
  }

  MeshAttr meshAttr;
  const Mesh &mesh;
  DimLayout experts;
  /// The axes of the experts that also shard the tokens, and those that do not.
  Axes group, others;
  Coordinates at;
  int64_t perMember;

private:
  /// Returns each expert's slot, for each coordinate of the other axes in turn.
  Shape slotsOfExperts() const {
    Shape table;
    for (const Coordinates &first : mesh.group(at, others)) {
      Shape slots(experts.size().value(), none());
      for (auto [number, member] : llvm::enumerate(mesh.group(first, group))) {
        int64_t slot = static_cast<int64_t>(number) * perMember;
        for (Interval run : experts.shardAt(mesh, member))
          for (int64_t expert = run.offset; expert < run.end(); ++expert)
            slots[expert] = std::min(slot++, none());
      }
      llvm::append_range(table, slots);
    }
    return table;
  }
};

} // namespace

Routing::Routing(ImplicitLocOpBuilder &builder, nn::AtExpertsOp visit,
                 const Coordinates &at) {
  Expr ids(builder, visit.getInputs()[0]);
  pairs = product(ids.shape());
  choices = ids.shape()[1];
  Slots slots(visit, at);
  Expr own = slots.of(ids.reshape({pairs}));
  order = nn::ArgsortOp::create(builder, own.type(), Value(own), 0);
  places = nn::ScatterOp::create(
      builder, own.type(), nn::ScatterKind::set, "*,a->a", own.like(0),
      Expr::iota(builder, {pairs}, 0), order, /*unique=*/true);

  auto countWhere = [&](nn::Comparison comparison, int64_t columns) {
    Sizes shape{columns, pairs};
    return own.repeat(shape, 0)
        .compare(comparison, Expr::iota(builder, shape, 0))
        .convert(own.elementType())
        .sum(1);
  };
  if (slots.group.empty()) {
    ends = countWhere(nn::Comparison::le, slots.perMember);
    return;
  }
  int64_t members = sizeOf(slots.group), none = slots.none();
  Sizes shape{members, none + 1};
  counts = AllGatherOp::create(
      builder, withShape(own.type(), shape),
      countWhere(nn::Comparison::eq, none + 1),
      ShardingAttr::get(slots.meshAttr, Layout::replicated(shape)),
      *visit.getAxes());
  Expr all = own.with(counts), self = slots.coordinateOn(slots.group, builder);
  Expr loads =
      all.narrow(1, 0, none).sum(0).reshape({members, slots.perMember});
  Expr totals = loads.sum(1) + all.narrow(1, none, 1).reshape({members});
  ends = loads.narrowAt(0, self, 1)
             .reshape({slots.perMember})
             .narrow(0, 0, slots.experts.localSize(slots.mesh, at))
             .apply<nn::CumsumOp>(uint64_t{0});
  received = totals.narrowAt(0, self, 1).reshape({});
  mostReceived = totals.reduce(Reduction::Max, 0);
}

Expr Routing::sorted(Expr rows, char kind) const {
  return rows.take(0, kind == 't' ? rows.with(order) / choices : order);
}

Expr Routing::unsorted(Expr rows, char kind, Type element) const {
  Expr own = rows.take(0, places).convert(element);
  return kind == 't' ? own.reshape({pairs / std::max<int64_t>(choices, 1),
                                    choices, own.shape()[1]})
                           .sum(1)
                     : own;
}

} // namespace distopt

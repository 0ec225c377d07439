// What each way of context parallelism costs beyond an even share of the
// attention's work. With n ranks, and a rank's own queries Q and keys and
// values K in bytes:
//
//   way       bytes received               also
//   Ulysses   (4 Q + 2 K) (n - 1) / n
//   gather    3 K (n - 1)                  the last rank's extra work
//   zigzag    3 K (n - 1) + 3 Q
//   ring      the same, behind the work    merges and calls
//
// So Ulysses wins where there are many key heads, and a ring where the sequence
// is long enough to hide it, or a window makes it short.

#include "ContextCosts.h"

#include "distopt/Cost/CostModel.h"

namespace distopt {

double secondsAddedBy(ContextWay way, const nn::Attention &attention,
                      const Plan &plan) {
  const CostModel model(plan.cluster.value_or(Cluster::forTarget("cuda", "")));
  const Cluster &cluster = model.cluster;
  GroupPlacement group =
      GroupPlacement::of(cluster, plan.mesh(), plan.find({"sep"}));
  auto moving = [&](double bytes) {
    return model.exchange(bytes, group) - model.exchange(0, group);
  };

  DType type = plan.training.precision != DType::F32
                   ? plan.training.precision
                   : *dist::dtypeOf(
                         getElementTypeOrSelf(attention[nn::Attention::Query]));
  auto sizeOf = [&](char letter) { return attention.sizeOf(letter).typical(); };
  int64_t ranks = group.members, styled = plan.degree("mp"),
          length = sizeOf('s'), keyLength = sizeOf('t'),
          own = ceilDiv(length, ranks);
  double n = ranks, heads = ceilDiv(sizeOf('h'), styled);
  double rows =
      product(
          llvm::ArrayRef(attention.shapeOf(nn::Attention::Query)).drop_back(3))
          .typical() /
      static_cast<double>(distopt::sizeOf(plan.dataAxes()));
  double width = (sizeOf('d') + sizeOf('e')) / 2.0;
  double token = rows * width * byteWidth(type), queries = token * heads * own;
  auto keysAmong = [&](int64_t holders) {
    return 2 * token * ceilDiv(sizeOf('g'), holders) * keyLength;
  };
  double keys = keysAmong(styled) / n;
  auto working = [&](double scores) {
    return model.attention(type, rows * heads * scores, width);
  };
  double even = working(attention.band.count(length, keyLength).value() / n);

  if (way == ContextWay::Ulysses)
    return moving((4 * queries + 2 * keysAmong(styled * ranks)) * (n - 1) / n);
  double uneven =
      std::max(working(attention.band.count(own, keyLength).value()),
               working(attention.band.shifted(length - own)
                           .count(own, keyLength)
                           .value())) -
      even;
  if (way != ContextWay::Ring)
    return moving(3 * keys * (n - 1)) +
           (way == ContextWay::Gather ? uneven : moving(3 * queries));

  bool isZigzag = nn::needsZigzag(attention.band, length);
  Interval middle = attention.band.keysOf({ranks / 2 * own, own}, keyLength);
  double steps = isZigzag
                     ? n
                     : std::min<double>(
                           n, ceilDiv(middle.size, std::max<int64_t>(own, 1)));
  double calls = plan.microBatches * steps * (isZigzag ? 4 : 1);
  // Each call's results are added in f32 to those of the calls before.
  double merged = steps * (isZigzag ? 2 : 1) * (2 * queries + keys) *
                  (1 + 8.0 / byteWidth(type));
  return (isZigzag ? moving(3 * queries + 1.5 * keys) : uneven) +
         (cluster.overlaps && plan.overlap
              ? std::max(moving(3 * keys * (steps - 1)) - even, 0.0)
              : moving(3 * keys * (steps - 1))) +
         model.kernel(merged) + 7 * calls * cluster.launchSeconds;
}

} // namespace distopt

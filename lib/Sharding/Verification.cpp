// Checks the sharding passes' output independently of the passes. For an op,
// the check recovers the factors' shardings from the tensors' layouts, and
// requires the rule to give those layouts back. For a collective, it compares
// the digits of the layouts before and after.
//
// For example, the matmul [6{x}, 6{y}] times [6{y}, 6] is valid only with the
// result [6{x}, 6], sum{y}. An all-gather turns [6{x, y}, 6] into a replicated
// matrix if its group is {x, y}, but not if it is {y, x}, which would put the
// rows in another order.

#include "distopt/Sharding/Verification.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {
namespace {

using Why = std::optional<std::string>;

/// Whether two lists cover the same axes, in whatever order and parts.
bool sameAxes(const Axes &left, const Axes &right) {
  return Layout().withPartial(left) == Layout().withPartial(right);
}

Axes joined(Axes left, const Axes &right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

/// Returns the axes over which partial operands pass through to the results, or
/// nothing if the op is not linear in that way.
std::optional<Axes> passedAxes(const Rule &rule,
                               const std::vector<Layout> &operands) {
  Axes passed;
  for (size_t i = 0; i < operands.size(); ++i) {
    Axes own = subtract(operands[i].partial, rule.partialIn);
    if (rule.linearity == Rule::Linearity::Together && i > 0) {
      if (!sameAxes(own, passed))
        return std::nullopt;
      continue;
    }
    bool isLinear = rule.linearity == Rule::Linearity::Separately
                        ? !overlaps(passed, own)
                        : rule.linearity != Rule::Linearity::None && i == 0;
    if (!own.empty() && !isLinear)
      return std::nullopt;
    passed = joined(passed, own);
  }
  return passed;
}

Why whyPartialsInvalid(const Rule &rule, const Assignment &assignment,
                       const std::vector<Layout> &operands,
                       const std::vector<Layout> &results) {
  std::optional<Axes> passed = passedAxes(rule, operands);
  if (!passed || overlaps(axesOf(assignment), *passed))
    return "an operand is partial, and the op is not linear in it";
  if (!operands.empty() &&
      !subtract(rule.partialIn, operands[0].partial).empty())
    return "its operand must be partial";
  for (size_t i = 0; i < results.size(); ++i) {
    Axes made = rule.resultLayout(i, assignment).partial;
    if (!sameAxes(results[i].partial, joined(made, *passed)))
      return concat("result ", i,
                    " is not partial over just the axes that shard "
                    "a reduced factor or that come partial");
    bool isFree = rule.linearity == Rule::Linearity::Moves && made.empty();
    Reduction reduction = isFree ? results[i].reduction : rule.reduction;
    auto differs = [&](const Layout &layout) {
      return !layout.partial.empty() && layout.reduction != reduction;
    };
    if (differs(results[i]) || std::ranges::any_of(operands, differs))
      return concat("its partial values must combine by ", toString(reduction));
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Reshard transforms
//===----------------------------------------------------------------------===//

/// Whether the digits that become sharded (if `gained`) or unsharded (if not)
/// are neighbours in one dim, and count the coordinates of `axes` in order.
/// That is how a collective lays out its pieces.
bool matchesPieceOrder(const std::vector<DigitChange> &changes,
                       const Axes &axes, bool gained) {
  Factors digits;
  const DigitChange *previous = nullptr;
  for (const DigitChange &change : changes) {
    const Axes &narrow = gained ? change.to : change.from;
    if (change.from == change.to || narrow.empty())
      continue;
    if (!(gained ? change.from : change.to).empty() ||
        !Factor{change.size, narrow}.isExact() ||
        (previous && (previous + 1 != &change || previous->dim != change.dim)))
      return false;
    digits.push_back({change.size, narrow});
    previous = &change;
  }
  return DimLayout(digits) == DimLayout({{sizeOf(axes), axes}});
}

bool movesRightly(const Layout &from, const ReshardTransform &transform) {
  using Kind = ReshardTransform::Kind;
  std::vector<DigitChange> changes = compareDigits(from, transform.result);
  auto gains = [&](const Axes &axes) {
    return matchesPieceOrder(changes, axes, /*gained=*/true);
  };
  auto loses = [&](const Axes &axes) {
    return matchesPieceOrder(changes, axes, /*gained=*/false);
  };
  switch (transform.kind) {
  case Kind::LocalSlice:
    return std::ranges::all_of(changes, [](const DigitChange &change) {
      return change.from == change.to || change.narrows();
    });
  case Kind::MakePartial:
  case Kind::AllReduce:
    return from.dims == transform.result.dims;
  case Kind::ReduceScatter:
    return gains(transform.axes) && loses({});
  case Kind::AllGather:
    return loses(transform.axes) && gains({});
  case Kind::AllToAll:
    return loses(transform.axes) && gains(transform.axes);
  case Kind::Exchange:
    break;
  }
  return true;
}

bool reducesRightly(const Layout &from, const ReshardTransform &transform) {
  using Kind = ReshardTransform::Kind;
  const Layout &to = transform.result;
  if (!from.partial.empty() && !to.partial.empty() &&
      from.reduction != to.reduction)
    return false;
  if (transform.kind == Kind::MakePartial)
    return sameAxes(joined(subtract(to.partial, from.partial), from.partial),
                    to.partial);
  if (transform.kind == Kind::Exchange)
    return subtract(to.partial, from.partial).empty();
  bool reduces = transform.kind == Kind::AllReduce ||
                 transform.kind == Kind::ReduceScatter;
  return sameAxes(from.partial,
                  reduces ? joined(to.partial, transform.axes) : to.partial);
}

} // namespace

Why whyInvalid(const Mesh &mesh, const Rule &rule,
               const std::vector<Layout> &operands,
               const std::vector<Layout> &results) {
  Assignment assignment = rule.assignmentOf(results);
  for (size_t i = 0; i < operands.size(); ++i)
    for (Rule::Kind kind : {Rule::Kind::Reduced, Rule::Kind::Taken})
      rule.tryShard(assignment, rule.operands[i], operands[i], kind);
  for (size_t i = 0; i < results.size(); ++i)
    if (results[i].dims != rule.resultLayout(i, assignment).dims)
      return concat("result ", i, " cannot be sharded in this way");

  if (rule.fetches(operands, results)) {
    if (!rule.canFetch(mesh, operands, results[0]))
      return "it cannot fetch partial values, or from another micro-batch";
    return std::nullopt;
  }
  for (size_t i = 0; i < operands.size(); ++i)
    if (operands[i].dims != rule.operandLayout(i, assignment).dims)
      return concat("operand ", i,
                    " is not sharded as the op's other tensors are");
  return whyPartialsInvalid(rule, assignment, operands, results);
}

Why whyInvalid(const Mesh &mesh, const Layout &from,
               const ReshardTransform &transform) {
  Layout inTime = from.only(mesh.timeAxes());
  if (!inTime.usedAxes().empty() &&
      inTime != transform.result.only(mesh.timeAxes()))
    return "it would move data between micro-batches";
  if (!movesRightly(from, transform))
    return "its shards would not be those of its result";
  if (!reducesRightly(from, transform))
    return "its partial values would not be those of its result";
  return std::nullopt;
}

} // namespace distopt

#include "distopt/Sharding/Verification.h"

#include "distopt/Support/Error.h"

#include <algorithm>

namespace distopt {
namespace {

using Why = std::optional<std::string>;

/// Whether they have the same coordinates, in whatever order and parts.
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

/// The axes whose pieces pass from the operands through to the results, or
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

Why whyPiecesInvalid(const Rule &rule, const Assignment &assignment,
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
                    " is not partial over just the axes that cut "
                    "a reduced factor or that come partial");
    bool isFree = rule.linearity == Rule::Linearity::Moves && made.empty();
    Reduction reduction = isFree ? results[i].reduction : rule.reduction;
    auto differs = [&](const Layout &layout) {
      return !layout.partial.empty() && layout.reduction != reduction;
    };
    if (differs(results[i]) || std::ranges::any_of(operands, differs))
      return concat("its pieces must combine by ", toString(reduction));
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Reshard steps
//===----------------------------------------------------------------------===//

/// Whether the digits that `narrow` cuts and `wide` leaves whole are neighbours
/// in one dim, and count the coordinates of `axes` in order. That is how a
/// collective lays out its pieces.
bool cutsIntoPieces(const std::vector<DigitChange> &changes, const Axes &axes,
                    bool gained) {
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

bool movesRightly(const Layout &from, const ReshardStep &step) {
  using Kind = ReshardStep::Kind;
  std::vector<DigitChange> changes = compareDigits(from, step.result);
  auto gains = [&](const Axes &axes) {
    return cutsIntoPieces(changes, axes, /*gained=*/true);
  };
  auto loses = [&](const Axes &axes) {
    return cutsIntoPieces(changes, axes, /*gained=*/false);
  };
  switch (step.kind) {
  case Kind::LocalSlice:
    return std::ranges::all_of(changes, [](const DigitChange &change) {
      return change.from == change.to || change.narrows();
    });
  case Kind::MakePartial:
  case Kind::AllReduce:
    return from.dims == step.result.dims;
  case Kind::ReduceScatter:
    return gains(step.axes) && loses({});
  case Kind::AllGather:
    return loses(step.axes) && gains({});
  case Kind::AllToAll:
    return loses(step.axes) && gains(step.axes);
  case Kind::Exchange:
    break;
  }
  return true;
}

bool reducesRightly(const Layout &from, const ReshardStep &step) {
  using Kind = ReshardStep::Kind;
  const Layout &to = step.result;
  if (!from.partial.empty() && !to.partial.empty() &&
      from.reduction != to.reduction)
    return false;
  if (step.kind == Kind::MakePartial)
    return sameAxes(joined(subtract(to.partial, from.partial), from.partial),
                    to.partial);
  if (step.kind == Kind::Exchange)
    return subtract(to.partial, from.partial).empty();
  bool reduces =
      step.kind == Kind::AllReduce || step.kind == Kind::ReduceScatter;
  return sameAxes(from.partial,
                  reduces ? joined(to.partial, step.axes) : to.partial);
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
      return concat("result ", i, " cannot be cut in this way");

  if (rule.fetches(operands, results)) {
    if (!rule.canFetch(mesh, operands, results[0]))
      return "it cannot fetch pieces, or from another micro-batch";
    return std::nullopt;
  }
  for (size_t i = 0; i < operands.size(); ++i)
    if (operands[i].dims != rule.operandLayout(i, assignment).dims)
      return concat("operand ", i, " is not cut as the op's other tensors are");
  return whyPiecesInvalid(rule, assignment, operands, results);
}

Why whyInvalid(const Mesh &mesh, const Layout &from, const ReshardStep &step) {
  Layout inTime = from.only(mesh.timeAxes());
  if (!inTime.usedAxes().empty() && inTime != step.result.only(mesh.timeAxes()))
    return "it would move data between micro-batches";
  if (!movesRightly(from, step))
    return "its blocks would not be those of its result";
  if (!reducesRightly(from, step))
    return "its pieces would not be those of its result";
  return std::nullopt;
}

} // namespace distopt

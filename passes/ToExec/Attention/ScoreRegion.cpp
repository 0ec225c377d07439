// Finds an attention by its data flow, and not by a pattern of ops. From the
// matmul that makes the scores, the search follows their row and column dims
// through each op's sharding rule. It adds every user of a tensor that has both
// dims, the producers of that user's other such operands, and the ops that lead
// from the scores back to them. For example:
//
//   s = matmul(q, k)              [row, column]
//   m = reduce max(s)             [row]
//   p = exp(s - broadcast(m))     [row, column]
//   l = reduce sum(p)             [row]            an output
//   o = matmul(p, v)              [row, d]         an output
//
// All of these ops are members, while a later o / l is not. The search fails if
// a user of the scores cannot work on a slice of the rows.

#include "ScoreRegion.h"

#include "passes/Analysis/OpRules.h"

using namespace mlir;

namespace distopt {
namespace {

using Member = ScoreRegion::Member;

/// Given the row and column dims of the op's tensor `known`, finds those of its
/// other tensors. Returns nothing if the op cannot be split along them.
std::optional<Member> describe(Operation *op, const Rule::TensorMap &known,
                               ScoreDims dims) {
  const Rule &rule = ruleOf(op);
  bool isPossible = true;
  auto dimIn = [&](const Rule::TensorMap &tensor,
                   std::optional<size_t> dim) -> std::optional<size_t> {
    if (!dim)
      return std::nullopt;
    const std::vector<int> &factors = known[*dim];
    isPossible &= factors.size() == 1 &&
                  rule.factors[factors[0]].kind != Rule::Kind::Unsharded;
    for (auto [other, theirs] : llvm::enumerate(tensor))
      if (isPossible && llvm::is_contained(theirs, factors[0])) {
        isPossible = theirs == factors;
        return other;
      }
    return std::nullopt;
  };
  auto dimsIn = [&](const Rule::TensorMap &tensor) {
    return ScoreDims{dimIn(tensor, dims.row), dimIn(tensor, dims.column)};
  };
  Member member{op, llvm::map_to_vector(rule.operands, dimsIn),
                dimsIn(rule.results[0])};
  bool addsRows = member.result.row || rule.reduction == Reduction::Sum;
  return isPossible && addsRows ? std::optional(member) : std::nullopt;
}

class ScoreRegionFinder {
public:
  bool run(Operation *product, ScoreDims dims) {
    if (!addProducer(product, dims) || !grow())
      return false;
    sortMembers();
    findDependents();
    // Add the ops that lead from the scores back to them, such as the broadcast
    // of a row's maximum.
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows in the loop.
    for (size_t next = 0; next < region.members.size(); ++next) {
      Member member = region.members[next];
      for (auto [operand, own] :
           llvm::zip(member.op->getOperands(), member.operands))
        if (Operation *source = operand.getDefiningOp();
            region.dependents.contains(source) &&
            (!own.row || !addProducer(source, own)))
          return false;
    }
    sortMembers();
    findOutputs();
    return llvm::all_of(region.members, [&](const Member &member) {
      return llvm::all_of_zip(member.op->getOperands(), member.operands,
                              [&](Value operand, ScoreDims own) {
                                return resultDims.lookup_or(
                                           operand.getDefiningOp(), own) == own;
                              });
    });
  }

  ScoreRegion region;

private:
  bool add(const std::optional<Member> &member) {
    if (!member)
      return false;
    auto [entry, isNew] = resultDims.try_emplace(member->op, member->result);
    if (isNew)
      region.members.push_back(*member);
    return entry->second == member->result;
  }

  bool addProducer(Operation *op, ScoreDims dims) {
    if (resultDims.contains(op))
      return resultDims.at(op) == dims;
    return worksOnSlices(op) && add(describe(op, ruleOf(op).results[0], dims));
  }

  bool addUser(OpOperand &use, ScoreDims dims) {
    Operation *op = use.getOwner();
    return worksOnSlices(op) &&
           add(describe(op, ruleOf(op).operands[use.getOperandNumber()], dims));
  }

  /// Adds all users of scores, and the producers of operands that have both
  /// dims, such as masks. Those producers may have users outside the region
  /// too.
  bool grow() {
    size_t followed = 0;
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows in the loop.
    for (size_t next = 0; next < region.members.size(); ++next) {
      Member member = region.members[next];
      if (isa<ContractionOpInterface>(member.op) && member.result.hasBoth())
        scores.insert(member.op);
      for (; followed < scores.size(); ++followed)
        if (!addUsersOf(scores[followed]))
          return false;
      for (auto [operand, dims] :
           llvm::zip(member.op->getOperands(), member.operands))
        if (Operation *source = operand.getDefiningOp();
            dims.hasBoth() && source && worksOnSlices(source) &&
            !addProducer(source, dims) && resultDims.contains(source))
          return false;
    }
    return true;
  }

  bool addUsersOf(Operation *op) {
    for (OpOperand &use : op->getUses()) {
      if (!addUser(use, resultDims.at(op)))
        return false;
      if (resultDims.at(use.getOwner()).hasBoth())
        scores.insert(use.getOwner());
    }
    return true;
  }

  void sortMembers() {
    llvm::sort(region.members, [](const Member &a, const Member &b) {
      return a.op->isBeforeInBlock(b.op);
    });
  }

  void findDependents() {
    Operation *first = llvm::find_if(region.members, [&](const Member &each) {
                         return scores.contains(each.op);
                       })->op;
    Operation *end = region.members.back().op->getNextNode();
    auto isDependent = [&](Value operand) {
      return region.dependents.contains(operand.getDefiningOp());
    };
    // Ranks may choose different blocks, so communication must keep its order.
    bool hasCommunicated = false;
    for (Operation *op = first; op != end; op = op->getNextNode()) {
      bool communicates = !isMemoryEffectFree(op);
      if (scores.contains(op) || (communicates && hasCommunicated) ||
          llvm::any_of(op->getOperands(), isDependent)) {
        region.dependents.insert(op);
        hasCommunicated |= communicates;
      }
    }
  }

  void findOutputs() {
    DenseSet<Operation *> replaced;
    for (const Member &member : llvm::reverse(region.members)) {
      bool isNeeded = llvm::any_of(member.op->getUsers(), [&](Operation *user) {
        return !replaced.contains(user);
      });
      bool isOutput = isNeeded && !member.result.hasBoth() &&
                      region.dependents.contains(member.op);
      if (isOutput)
        region.outputs.push_back(member);
      if (isOutput || !isNeeded)
        replaced.insert(member.op);
    }
  }

  DenseMap<Operation *, ScoreDims> resultDims;
  /// The members that hold scores: the matmuls whose results have both dims,
  /// and the ops with both dims that depend on them.
  SetVector<Operation *> scores;
};

} // namespace

std::optional<ScoreRegion> ScoreRegion::find(Operation *product,
                                             ScoreDims dims) {
  ScoreRegionFinder finder;
  if (!dims.row || !dims.column || !finder.run(product, dims))
    return std::nullopt;
  Shape shape = dist::shapeOf(product->getResult(0));
  finder.region.rows = shape[*dims.row];
  finder.region.columns = shape[*dims.column];
  return std::move(finder.region);
}

} // namespace distopt

// Finds a head's region by its data flow. It has every user of a *wide* tensor,
// which has an element for each logit; the makers of those users' other wide
// operands; and the ops that lead from the logits back to them. For example:
//
//   z  = matmul(h, w)                 [rows, classes]
//   l  = logsumexp(z)                 [rows]             an output
//   dz = g * (exp(z - l) - onehot)    [rows, classes]
//   dh = matmul(dz, w)                [rows, width]      an output
//   dw = matmul(dz, h)                [classes, width]   an output, and a sum

#include "HeadRegion.h"

#include "distopt/NN/EinsumSpec.h"
#include "passes/Analysis/TensorExpression.h"

using namespace mlir;
using distopt::dist::numElementsOf;
using distopt::dist::shapeOf;

namespace distopt {

bool HeadRegion::hasRows(Value tensor) const {
  Sizes shape = shapeOf(tensor);
  return product(shape) == head.rows ||
         (shape.size() > 1 &&
          product(ArrayRef(shape).drop_back()) == head.rows);
}

bool HeadRegion::sumsRows(Operation *op) const {
  if (auto reduce = dyn_cast<nn::ReduceOp>(op))
    return (numElementsOf(reduce) == 1 ||
            !llvm::is_contained(reduce.getDims(),
                                reduce.getInput().getType().getRank() - 1)) &&
           head.isWide(reduce.getInput());
  auto matmul = dyn_cast<nn::MatmulOp>(op);
  if (!matmul)
    return false;
  nn::EinsumSpec spec(matmul.getSpec());
  return spec.lhs.drop_back() == spec.rhs.drop_back() &&
         spec.result.size() == 2 && spec.result.contains(spec.lhs.back()) &&
         spec.result.contains(spec.rhs.back()) &&
         spec.lhs.back() != spec.rhs.back();
}

namespace {

bool isBefore(Operation *a, Operation *b) { return a->isBeforeInBlock(b); }

class HeadRegionFinder {
public:
  HeadRegionFinder(const Head &head, const SetVector<Operation *> &products)
      : region{head, products}, head(region.head) {}

  bool run() {
    members.insert_range(region.products);
    for (size_t next = 0; next < members.size();)
      if (!addNeighboursOf(members[next++]))
        return false;
    findDependents();
    for (size_t next = 0; next < members.size(); ++next)
      for (Value operand : members[next]->getOperands()) {
        Operation *source = operand.getDefiningOp();
        if (!dependents.contains(source) && !readsWideMember(source))
          continue;
        if (!worksOnBlocks(source) ||
            isa<nn::MatmulOp>(source) != region.products.contains(source) ||
            region.sumsRows(source))
          return false;
        members.insert(source);
      }
    collect();
    return true;
  }

  HeadRegion region;

private:
  bool isOfRows(Value tensor) const {
    return numElementsOf(tensor) == head.rows;
  }

  /// Whether the op means the same on a block of rows, once they are one dim.
  bool worksOnBlocks(Operation *op) const {
    if (op->getNumResults() != 1)
      return false;
    Value result = op->getResult(0);
    bool isWide = head.isWide(result);
    if (auto matmul = dyn_cast<nn::MatmulOp>(op)) {
      nn::EinsumSpec spec(matmul.getSpec());
      auto keepsRows = [&](StringRef rows, StringRef matrix) {
        return matrix.size() == 2 &&
               rows.drop_back() == spec.result.drop_back() &&
               matrix.contains(rows.back()) &&
               rows.back() != spec.result.back();
      };
      if (region.sumsRows(op))
        return region.hasRows(matmul.getLhs()) &&
               shapeOf(matmul.getLhs()).size() > 1;
      return region.products.contains(op) ||
             (!isWide &&
              (head.isWide(matmul.getLhs()) ? keepsRows(spec.lhs, spec.rhs)
                                            : keepsRows(spec.rhs, spec.lhs)));
    }
    if (auto reduce = dyn_cast<nn::ReduceOp>(op))
      return region.sumsRows(op) ? reduce.getReduction() == Reduction::Sum &&
                                       (numElementsOf(result) == head.classes ||
                                        numElementsOf(result) == 1)
                                 : isOfRows(result);
    auto picksInRows = [](nn::EinsumSpec spec) {
      return spec.lhs.count('*') == 1 && spec.lhs.ends_with("*") &&
             spec.result.starts_with(spec.lhs.drop_back()) &&
             spec.rhs == spec.result;
    };
    if (auto gather = dyn_cast<nn::GatherOp>(op))
      return head.isWide(gather.getInput()) && isOfRows(result) &&
             picksInRows(nn::EinsumSpec(gather.getSpec()));
    if (auto scatter = dyn_cast<nn::ScatterAddOp>(op))
      return isWide && isOfRows(scatter.getInput()) &&
             picksInRows(nn::EinsumSpec(scatter.getSpec()));
    if (auto broadcast = dyn_cast<nn::BroadcastOp>(op))
      return (isWide || isOfRows(result)) &&
             (!isWide || head.isWide(broadcast.getInput()) ||
              isOfRows(broadcast.getInput()) ==
                  !llvm::is_contained(broadcast.getDims(),
                                      std::ssize(shapeOf(result)) - 1) ||
              numElementsOf(broadcast.getInput()) == 1) &&
             llvm::is_contained({Size(1), head.rows, Size(head.classes),
                                 numElementsOf(result)},
                                numElementsOf(broadcast.getInput()));
    if (auto iota = dyn_cast<nn::IotaOp>(op))
      return isWide && iota.getDim() + 1 == shapeOf(result).size();
    if (auto constant = dyn_cast<nn::ConstantOp>(op))
      return constant.getValue().isSplat();
    if (isa<dist::AllReduceOp>(op))
      return isOfRows(result);
    return (isPointwise(op) || isa<nn::ReshapeOp>(op)) &&
           (isWide ? head.isWide(op->getOperand(0)) : isOfRows(result));
  }

  /// A wide operand that cannot be made in blocks is read in slices. The makers
  /// of the others may have users outside the region too.
  bool addNeighboursOf(Operation *op) {
    for (Value operand : op->getOperands())
      if (Operation *source = operand.getDefiningOp();
          !region.products.contains(op) && source && head.isWide(operand) &&
          worksOnBlocks(source))
        members.insert(source);
    if (!head.isWide(op->getResult(0)) || region.sumsRows(op) ||
        !comesFromLogits(op))
      return true;
    for (Operation *user : op->getUsers()) {
      if (!worksOnBlocks(user))
        return false;
      members.insert(user);
    }
    return true;
  }

  /// Whether a few ops make the op's result from a wide member that does not
  /// come from the logits, such as the labels' one-hot rows.
  bool readsWideMember(Operation *op, int depth = 6) const {
    return op && depth > 0 && !isa<nn::MatmulOp>(op) && worksOnBlocks(op) &&
           !region.sumsRows(op) &&
           llvm::any_of(op->getOperands(), [&](Value operand) {
             Operation *source = operand.getDefiningOp();
             return (head.isWide(operand) && members.contains(source)) ||
                    readsWideMember(source, depth - 1);
           });
  }

  bool comesFromLogits(Operation *op) {
    if (dependents.empty())
      addDependents(op->getBlock()->getTerminator());
    return dependents.contains(op);
  }

  /// Ranks may choose different blocks, so communication must keep its order.
  void addDependents(Operation *end) {
    bool hasCommunicated = false;
    dependents.clear();
    for (Operation *op = *llvm::min_element(region.products, isBefore);
         op != end; op = op->getNextNode()) {
      bool communicates = !isMemoryEffectFree(op);
      if (region.products.contains(op) || (communicates && hasCommunicated) ||
          llvm::any_of(op->getOperands(), [&](Value operand) {
            return dependents.contains(operand.getDefiningOp());
          })) {
        dependents.insert(op);
        hasCommunicated |= communicates;
      }
    }
  }

  void findDependents() {
    Operation *last = *llvm::max_element(members, isBefore);
    addDependents(last->getNextNode());
  }

  void collect() {
    SmallVector<Operation *> ordered(members.begin(), members.end());
    llvm::sort(ordered, isBefore);
    region.members.insert_range(ordered);
    for (Operation *op : dependents)
      if (!members.contains(op))
        region.dependents.push_back(op);
      else if (llvm::any_of(op->getUsers(), [&](Operation *user) {
                 return !members.contains(user);
               }))
        region.outputs.push_back(op);
  }

  const Head &head;
  SetVector<Operation *> members;
  /// The ops that need the logits, or that communicate after an op that does.
  SetVector<Operation *> dependents;
};

} // namespace

std::optional<HeadRegion> HeadRegion::find(const Head &head) {
  std::optional<HeadRegion> found;
  SetVector<Operation *> products;
  products.insert(head.product);
  for (size_t known = 0;
       std::exchange(known, products.size()) < products.size();) {
    HeadRegionFinder finder(head, products);
    if (!finder.run())
      break;
    found = std::move(finder.region);
    for (Operation *op : found->members)
      for (Value operand : op->getOperands())
        if (auto other = operand.getDefiningOp<nn::MatmulOp>();
            other && head.isWide(operand) && Head::of(other, shapeOf(other)))
          products.insert(other);
  }
  return found;
}

} // namespace distopt

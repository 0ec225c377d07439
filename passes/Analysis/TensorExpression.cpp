#include "TensorExpression.h"

#include "OpRules.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::nn::Expr;

namespace distopt {

using DimList = SmallVector<int64_t>;

bool isPointwise(Operation *op) {
  return isa_and_present<ElementOpInterface>(op) &&
         op->hasTrait<OpTrait::SameOperandsAndResultShape>();
}

int64_t matrixSizeOf(Value tensor) {
  return product(ArrayRef(shapeOf(tensor)).take_back(2)).typical();
}

std::optional<SmallVector<DimList>> operandDimsOf(Operation *op,
                                                  ArrayRef<int64_t> dims) {
  if (!op || !isa_and_present<nn::NNDialect>(op->getDialect()) ||
      !isa<ElementOpInterface, ViewOpInterface, nn::ReduceOp>(op))
    return std::nullopt;
  if (auto constant = dyn_cast<nn::ConstantOp>(op))
    return constant.getValue().isSplat() ? std::optional(SmallVector<DimList>())
                                         : std::nullopt;
  if (auto iota = dyn_cast<nn::IotaOp>(op);
      iota && llvm::is_contained(dims, static_cast<int64_t>(iota.getDim())))
    return std::nullopt;
  const Rule &rule = ruleOf(op);
  SmallVector<DimList> found(op->getNumOperands());
  for (int64_t dim : dims)
    for (int factor : rule.results[0][dim]) {
      // A window with a run-time start has a dim that its operand lacks, but
      // only a broadcast repeats its operand along such a dim.
      auto hasFactor = [&](const Rule::TensorMap &tensor) {
        return llvm::any_of(tensor, [&](const auto &own) {
          return llvm::is_contained(own, factor);
        });
      };
      if (rule.factors[factor].kind != Rule::Kind::Parallel ||
          (!isa<nn::BroadcastOp, nn::IotaOp>(op) &&
           llvm::none_of(rule.operands, hasFactor)))
        return std::nullopt;
      for (auto [own, tensor] : llvm::zip(found, rule.operands))
        for (auto [number, factors] : llvm::enumerate(tensor))
          if (llvm::is_contained(factors, factor) &&
              !llvm::is_contained(own, static_cast<int64_t>(number)))
            own.push_back(static_cast<int64_t>(number));
    }
  return found;
}

bool variesAlong(Value tensor, int64_t dim) {
  SetVector<std::pair<Value, int64_t>> reached;
  reached.insert({tensor, dim});
  for (size_t next = 0; next < reached.size(); ++next) {
    auto [value, along] = reached[next];
    if (shapeOf(value)[along] == 1)
      continue;
    Operation *op = value.getDefiningOp();
    auto dims = operandDimsOf(op, along);
    if (!dims)
      return true;
    for (auto [operand, own] : llvm::zip(op->getOperands(), *dims))
      for (int64_t each : own)
        reached.insert({operand, each});
  }
  return false;
}

namespace {

/// Builds an expression again, with `size` elements in some dims.
class ExpressionBuilder {
public:
  ExpressionBuilder(Size size, int64_t leastElements, DimChange change,
                    function_ref<bool(Value)> isInTheWay = nullptr)
      : size(size), leastElements(leastElements), change(change),
        isInTheWay(isInTheWay) {}

  /// Whether the change keeps only the first element. No other change can be
  /// applied to each of several dims in place of the one dim that they are
  /// reshaped to.
  bool keepsFirst = false;

  Expr rebuild(Expr tensor, const DimList &dims) {
    if (dims.empty())
      return tensor;
    auto key = std::pair(Value(tensor).getAsOpaquePointer(), dims);
    if (!built.contains(key))
      built[key] = rebuildOnce(tensor, dims);
    return tensor.with(built.at(key));
  }

private:
  /// Whether the op works on the changed dims just as it does now.
  bool passes(Operation *op, const DimList &dims,
              ArrayRef<DimList> inner) const {
    auto elementsIn = [](Value tensor, const DimList &some) {
      Size count = 1;
      for (int64_t dim : some)
        count *= shapeOf(tensor)[dim];
      return count;
    };
    Value result = op->getResult(0);
    for (auto [operand, own] : llvm::zip(op->getOperands(), inner))
      if (own.empty() && isInTheWay && isInTheWay(operand))
        return false;
    if (llvm::all_of(inner, std::mem_fn(&DimList::empty)))
      return !isa<nn::ReshapeOp>(op);
    return dist::typicalElementsOf(result) >= leastElements &&
           llvm::all_of_zip(op->getOperands(), inner,
                            [&](Value operand, const DimList &own) {
                              return !isa<nn::ReshapeOp>(op) ||
                                     ((keepsFirst || own.size() == 1) &&
                                      elementsIn(operand, own) ==
                                          elementsIn(result, dims));
                            });
  }

  Expr rebuildOnce(Expr tensor, const DimList &dims) {
    ImplicitLocOpBuilder &builder = tensor.getBuilder();
    Sizes shape = tensor.shape();
    for (int64_t dim : dims)
      shape[dim] = size;
    if (shape == tensor.shape() && keepsFirst)
      return tensor;
    if (TypedAttr splat = tensor.splatValue())
      return Expr::splat(builder, dist::withShape(tensor.type(), shape), splat);
    Operation *op = Value(tensor).getDefiningOp();
    if (isa_and_present<nn::IotaOp>(op) && tensor.rank() > 1 &&
        dims.size() == 1 && tensor.isIotaAlong(dims[0]))
      return change(Expr::iota(builder, {tensor.shape()[dims[0]]}, 0), 0)
          .repeat(shape, nn::otherDims(tensor.rank(), dims));
    auto inner = operandDimsOf(op, dims);
    if (!inner || !passes(op, dims, *inner)) {
      for (int64_t dim : dims)
        tensor = change(tensor, dim);
      return tensor;
    }
    SmallVector<Value> operands;
    for (auto [operand, own] : llvm::zip(op->getOperands(), *inner))
      operands.push_back(rebuild(tensor.with(operand), own));
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(dist::withShape(tensor.type(), shape));
    return tensor.with(copy->getResult(0));
  }

  Size size;
  int64_t leastElements;
  DimChange change;
  function_ref<bool(Value)> isInTheWay;
  std::map<std::pair<void *, DimList>, Value> built;
};

} // namespace

Expr withoutDims(Expr tensor, ArrayRef<int64_t> dims) {
  Sizes kept;
  for (int64_t dim : nn::otherDims(tensor.rank(), dims))
    kept.push_back(tensor.shape()[dim]);
  auto first = [](Expr source, int64_t dim) {
    return source.shape()[dim] == 1 ? source : source.narrow(dim, 0, 1);
  };
  ExpressionBuilder firsts(1, 0, first);
  firsts.keepsFirst = true;
  return firsts.rebuild(tensor, DimList(dims)).reshape(kept);
}

Expr changeAlong(Expr tensor, int64_t dim, Size size, int64_t leastElements,
                 DimChange change, function_ref<bool(Value)> isInTheWay) {
  return ExpressionBuilder(size, leastElements, change, isInTheWay)
      .rebuild(tensor, {dim});
}

} // namespace distopt

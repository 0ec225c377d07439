#include "distopt/Linalg/Structure.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace distopt::structured {

Loops loopsIn(AffineMap map) {
  return llvm::filter_to_vector(
      llvm::seq<int64_t>(map.getNumDims()),
      [&](int64_t loop) { return map.isFunctionOfDim(loop); });
}

Loops loopsByDim(AffineMap map) {
  Loops loops;
  for (unsigned dim = 0; dim < map.getNumResults(); ++dim)
    loops.push_back(map.getDimPosition(dim));
  return loops;
}

AffineMap mapOnto(const Loops &loops, size_t numLoops, MLIRContext *context) {
  SmallVector<AffineExpr> dims;
  for (int64_t loop : loops)
    dims.push_back(getAffineDimExpr(loop, context));
  return AffineMap::get(numLoops, 0, dims, context);
}

AffineMap renumbered(AffineMap map, const Loops &loops) {
  SmallVector<AffineExpr> dims(map.getNumDims(),
                               getAffineConstantExpr(0, map.getContext()));
  for (auto [position, loop] : llvm::enumerate(loops))
    dims[loop] = getAffineDimExpr(position, map.getContext());
  return map.replaceDimsAndSymbols(dims, {}, loops.size(), 0);
}

Shape sizesOf(const Loops &loops, ArrayRef<int64_t> sizes) {
  Shape picked;
  for (int64_t loop : loops)
    picked.push_back(sizes[loop]);
  return picked;
}

Loops sequentialLoops(ArrayRef<AffineMap> outputs) {
  return llvm::filter_to_vector(
      llvm::seq<int64_t>(outputs.front().getNumDims()), [&](int64_t loop) {
        return llvm::any_of(outputs, [&](AffineMap map) {
          return !map.getResultPosition(
              getAffineDimExpr(loop, map.getContext()));
        });
      });
}

Loops sequentialLoops(linalg::GenericOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return sequentialLoops(ArrayRef(maps).drop_front(op.getNumDpsInputs()));
}

static std::optional<Reduction> reductionOf(Operation *combiner) {
  using namespace arith;
  bool ofBools = combiner->getResult(0).getType().isInteger(1);
  if (ofBools ? isa<OrIOp>(combiner) : isa<MaximumFOp, MaxSIOp>(combiner))
    return Reduction::Max;
  if (ofBools ? isa<AndIOp>(combiner) : isa<MinimumFOp, MinSIOp>(combiner))
    return Reduction::Min;
  if (!ofBools && isa<AddFOp, AddIOp>(combiner))
    return Reduction::Sum;
  return std::nullopt;
}

std::optional<Reducer> matchReducer(linalg::LinalgOp op, unsigned result) {
  OpOperand *output = op.getDpsInitOperand(result);
  Value sofar = op.getMatchingBlockArgument(output);
  Operation *combiner = op.getMatchingYieldValue(output)->get().getDefiningOp();
  if (!combiner || !sofar.hasOneUse() ||
      sofar.use_begin()->getOwner() != combiner)
    return std::nullopt;
  std::optional<Reduction> reduction = reductionOf(combiner);
  if (!reduction)
    return std::nullopt;
  return Reducer{*reduction, combiner->getOperand(
                                 combiner->getOperand(0) == sofar ? 1 : 0)};
}

std::optional<Reducer> matchBlankReducer(linalg::GenericOp op) {
  if (!op->hasAttr(kBlankOuts) || op.getNumResults() != 1 ||
      !op.getIndexingMapsArray().back().isProjectedPermutation())
    return std::nullopt;
  return matchReducer(op, 0);
}

bool formMatmul(const Loops &lhs, const Loops &rhs, const Loops &result) {
  std::map<int64_t, int> holders;
  for (int64_t loop : llvm::concat<const int64_t>(lhs, rhs, result))
    ++holders[loop];
  return llvm::all_of(holders, [](auto each) { return each.second > 1; });
}

static Value beforeWidening(Value scalar) {
  auto widening = scalar.getDefiningOp<arith::ExtFOp>();
  return widening ? widening.getIn() : scalar;
}

bool isContraction(linalg::GenericOp op) {
  std::optional<Reducer> reducer = matchBlankReducer(op);
  if (!reducer || reducer->reduction != Reduction::Sum ||
      op.getNumDpsInputs() != 2)
    return false;
  Operation *product = reducer->term.getDefiningOp();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return isa_and_present<arith::MulFOp, arith::MulIOp>(product) &&
         llvm::all_of(
             op.getRegionInputArgs(),
             [&](Value element) {
               return llvm::is_contained(
                   llvm::map_range(product->getOperands(), beforeWidening),
                   element);
             }) &&
         formMatmul(loopsIn(maps[0]), loopsIn(maps[1]), loopsIn(maps[2]));
}

bool isLinearIn(Value scalar, ValueRange elements) {
  using namespace arith;
  DenseSet<Value> linear(elements.begin(), elements.end()), varying = linear;
  for (Operation &op : scalar.getParentBlock()->without_terminator()) {
    auto numIn = [&](const DenseSet<Value> &set) {
      return llvm::count_if(op.getOperands(),
                            [&](Value each) { return set.contains(each); });
    };
    if (numIn(varying) == 0)
      continue;
    bool scales = numIn(varying) == 1 && numIn(linear) == 1 &&
                  (isa<MulFOp, MulIOp, NegFOp>(op) ||
                   (isa<DivFOp>(op) && linear.contains(op.getOperand(0))));
    if (scales ||
        (isa<AddFOp, AddIOp, SubFOp, SubIOp>(op) && numIn(linear) == 2))
      linear.insert(op.getResult(0));
    varying.insert_range(op.getResults());
  }
  return linear.contains(scalar);
}

nn::Expr spread(nn::Expr tensor, AffineMap map, const Shape &sizes) {
  Loops loops = loopsByDim(map);
  if (!llvm::is_sorted(loops)) {
    Loops order = llvm::to_vector(llvm::seq(tensor.rank()));
    std::ranges::sort(order, {}, [&](int64_t dim) { return loops[dim]; });
    tensor = tensor.transpose(order);
  }
  return tensor.repeat(sizes, nn::otherDims(std::ssize(sizes), loops));
}

linalg::GenericOp createGeneric(ImplicitLocOpBuilder &builder,
                                ValueRange inputs, ValueRange outputs,
                                ArrayRef<AffineMap> maps) {
  SmallVector iterators(maps.front().getNumDims(),
                        utils::IteratorType::parallel);
  for (int64_t loop : sequentialLoops(maps.drop_front(inputs.size())))
    iterators[loop] = utils::IteratorType::reduction;
  return linalg::GenericOp::create(builder, outputs.getTypes(), inputs, outputs,
                                   maps, iterators,
                                   [](OpBuilder &, Location, ValueRange) {});
}

bool isKernelScalarOp(Operation *op) {
  using namespace arith;
  if (!isa_and_present<ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<AddUIExtendedOp, CeilDivUIOp, ScalingExtFOp, ScalingTruncFOp,
          math::IPowIOp>(op))
    return false;
  if (auto rounding = dyn_cast<TruncFOp>(op))
    if (rounding.getRoundingmode())
      return false;

  auto types = llvm::to_vector(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  bool takesBools =
      isa<ConstantOp, AndIOp, OrIOp, XOrIOp, SelectOp, CmpFOp, CmpIOp, ExtSIOp,
          ExtUIOp, TruncIOp, SIToFPOp, UIToFPOp, IndexCastOp, IndexCastUIOp,
          math::IsNaNOp, math::IsInfOp, math::IsFiniteOp>(op);
  return llvm::all_of(types, [&](Type type) {
    Type element = getElementTypeOrSelf(type);
    return !isa<VectorType>(type) &&
           (element.isIndex() || dist::dtypeOf(element)) &&
           (takesBools || !element.isInteger(1));
  });
}

} // namespace distopt::structured

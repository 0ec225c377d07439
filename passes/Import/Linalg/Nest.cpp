// Builds a part of a loop nest as a `linalg.generic` of its own.
//
// The part has copies of just the scalar ops that it needs, wherever those are,
// so it uses nothing but its operands. Each `tensor.extract` among them becomes
// a gather and one more operand. For example, the body
//
//   out[i, j] = table[ids[i], j] * 2
//
// becomes `rows = nn.gather "*b,a->ab" table[ids]`, and a generic op that
// doubles `rows`.

#include "Nest.h"

#include "distopt/NN/EinsumSpec.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using distopt::nn::Expr;

namespace distopt::structured {

Nest::Nest(ImplicitLocOpBuilder &builder, Shape sizes)
    : builder(builder), loopSizes(std::move(sizes)) {}

Loops Nest::allLoops() const {
  return llvm::to_vector(llvm::seq<int64_t>(loopSizes.size()));
}

static bool isSqueezed(AffineMap map, ArrayRef<int64_t> shape, size_t dim) {
  return shape[dim] == 1 && map.getResult(dim) == 0;
}

AffineMap Nest::squeezed(AffineMap map, ArrayRef<int64_t> shape) {
  return map.dropResults(
      llvm::filter_to_vector(llvm::seq(std::ssize(shape)), [&](int64_t dim) {
        return isSqueezed(map, shape, dim);
      }));
}

Nest::Access Nest::squeezed(Access access) const {
  Expr tensor(builder, access.tensor);
  Shape shape = tensor.shape(), kept;
  for (auto [dim, size] : llvm::enumerate(shape))
    if (!isSqueezed(access.map, shape, dim))
      kept.push_back(size);
  return {tensor.reshape(kept), squeezed(access.map, shape)};
}

void Nest::read(Value scalar, Access access) {
  reads[scalar] = squeezed(access);
}

/// Returns the operands of a scalar op that are scalars.
static ValueRange scalarOperands(Operation *op) {
  if (auto lookup = dyn_cast<tensor::ExtractOp>(op))
    return lookup.getIndices();
  return op->getOperands();
}

LogicalResult checkScalars(Operation *user, ValueRange scalars) {
  auto withMaps = dyn_cast<linalg::LinalgOp>(user);
  SetVector<Value> needed(scalars.begin(), scalars.end());
  for (size_t next = 0; next < needed.size(); ++next) {
    Value scalar = needed[next];
    if (auto argument = dyn_cast<BlockArgument>(scalar)) {
      if (argument.getOwner()->getParentOp() != user)
        return user->emitOpError(
            "needs a scalar that is an argument; pass a tensor of no dims");
      if (withMaps &&
          withMaps.isScalar(withMaps.getMatchingOpOperand(argument)))
        needed.insert(withMaps.getMatchingOpOperand(argument)->get());
      continue;
    }
    Operation *op = scalar.getDefiningOp();
    if (!isa<tensor::ExtractOp, linalg::IndexOp>(op) && !isKernelScalarOp(op))
      return user->emitOpError("needs a scalar from '")
             << op->getName() << "', which is not supported on its types";
    needed.insert_range(scalarOperands(op));
  }
  return success();
}

Nest::Slice Nest::sliceOf(ValueRange scalars) const {
  Slice slice;
  DenseSet<Operation *> entered, done;
  auto pending = llvm::to_vector(llvm::reverse(llvm::to_vector(scalars)));
  while (!pending.empty()) {
    Value scalar = pending.back();
    Operation *op = scalar.getDefiningOp();
    if (!op || isRead(scalar) || counters.contains(scalar)) {
      slice.leaves.insert(pending.pop_back_val());
    } else if (entered.insert(op).second) {
      llvm::append_range(pending,
                         llvm::reverse(llvm::to_vector(scalarOperands(op))));
    } else {
      pending.pop_back();
      if (done.insert(op).second)
        slice.ops.push_back(op);
    }
  }
  return slice;
}

Nest::Slice Nest::sliceWithoutLookups(ValueRange scalars) {
  for (Operation *op : sliceOf(scalars).ops)
    if (auto lookup = dyn_cast<tensor::ExtractOp>(op))
      read(lookup, lookUp(lookup.getTensor(), lookup.getIndices()));
  return sliceOf(scalars);
}

bool Nest::dependsOn(Value scalar, ValueRange others) const {
  Slice slice = sliceOf(scalar);
  return llvm::any_of(
      others, [&](Value other) { return slice.leaves.contains(other); });
}

Loops Nest::loopsOf(ValueRange scalars) {
  std::set<int64_t> loops;
  for (Value leaf : sliceWithoutLookups(scalars).leaves) {
    if (counters.contains(leaf))
      loops.insert(counters[leaf]);
    else if (isRead(leaf))
      for (int64_t loop : loopsIn(reads[leaf].map))
        loops.insert(loop);
  }
  return {loops.begin(), loops.end()};
}

/// A dim that a loop runs along from end to end needs no indices, and so can
/// stay sharded.
Nest::Access Nest::lookUp(Value table, ValueRange indices) {
  auto type = cast<RankedTensorType>(table.getType());
  Loops loops;
  SmallVector<Value> computed;
  std::string tableLetters;
  for (auto [index, size] : llvm::zip(indices, type.getShape())) {
    int64_t loop = counters.lookup_or(index, -1);
    if (loop >= 0 && loopSizes[loop] == size &&
        !llvm::is_contained(loops, loop)) {
      tableLetters += nn::lettersOf(loops.emplace_back(loop));
    } else {
      tableLetters += '*';
      computed.push_back(index);
    }
  }
  if (computed.empty())
    return {table, mapOnto(loops, loopSizes.size(), type.getContext())};

  Loops indexLoops = loopsOf(computed);
  for (Value &index : computed)
    index = evaluate(index, indexLoops);
  llvm::append_range(loops, indexLoops);
  llvm::sort(loops);
  loops.erase(llvm::unique(loops), loops.end());
  return {nn::GatherOp::create(builder, type.clone(sizesOf(loops, loopSizes)),
                               nn::EinsumSpec::join(tableLetters,
                                                    nn::lettersOf(indexLoops),
                                                    nn::lettersOf(loops)),
                               table, computed),
          mapOnto(loops, loopSizes.size(), type.getContext())};
}

/// A sum of partial values stays partial only if every operand is partial. So
/// where it can, such an op has one of its terms in place of blank `outs`.
static void moveTermIntoOuts(linalg::GenericOp op) {
  Block *body = op.getBody();
  if (op.getNumDpsInputs() < 2 ||
      !isLinearIn(body->getTerminator()->getOperand(0),
                  op.getRegionInputArgs()))
    return;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (unsigned term = op.getNumDpsInputs(); term-- > 0;) {
    Value tensor = op.getInputs()[term];
    if (maps[term] != maps.back() ||
        tensor.getType() != op.getResult(0).getType())
      continue;
    body->getArgument(term).replaceAllUsesWith(body->getArguments().back());
    body->eraseArgument(term);
    maps.erase(maps.begin() + term);
    op.setIndexingMapsAttr(Builder(op).getAffineMapArrayAttr(maps));
    op.getInputsMutable().erase(term);
    op.getOutputsMutable().assign(tensor);
    op->removeAttr(kBlankOuts);
    return;
  }
}

Value Nest::evaluate(Value scalar, const Loops &loops) {
  Type element = getElementTypeOrSelf(scalar);
  auto type =
      RankedTensorType::get(sizesOf(loops, loopSizes),
                            element.isIndex() ? builder.getI64Type() : element);
  sliceWithoutLookups(scalar);
  if (isRead(scalar) && reads[scalar].map.isProjectedPermutation())
    return spread({builder, reads[scalar].tensor},
                  renumbered(reads[scalar].map, loops), type.getShape().vec());
  if (auto constant = scalar.getDefiningOp<arith::ConstantOp>()) {
    TypedAttr value = constant.getValue();
    if (element.isIndex())
      value = builder.getI64IntegerAttr(cast<IntegerAttr>(value).getInt());
    return Expr::splat(builder, type, value);
  }

  Access blank{Expr::splat(builder, type, 0),
               mapOnto(loops, loopSizes.size(), type.getContext())};
  linalg::GenericOp op = build(
      loops, scalar, blank, {},
      [](ImplicitLocOpBuilder &body, ValueRange copy) -> SmallVector<Value> {
        if (!copy[0].getType().isIndex())
          return copy;
        return {arith::IndexCastOp::create(body, body.getI64Type(), copy[0])};
      });
  op->setAttr(kBlankOuts, builder.getUnitAttr());
  moveTermIntoOuts(op);
  return op.getResult(0);
}

Nest::Access Nest::locate(Value scalar) {
  Loops loops = loopsOf(scalar);
  if (isRead(scalar))
    return reads[scalar];
  return {evaluate(scalar, loops),
          mapOnto(loops, loopSizes.size(), scalar.getContext())};
}

linalg::GenericOp Nest::build(const Loops &loops, ValueRange scalars,
                              ArrayRef<Access> outputs, ValueRange running,
                              Finish finish) {
  Slice slice = sliceWithoutLookups(scalars);
  SmallVector<Value> elements, inputs;
  SmallVector<AffineMap> maps, outputMaps;
  for (Value leaf : slice.leaves) {
    if (counters.contains(leaf) || llvm::is_contained(running, leaf))
      continue;
    assert(isRead(leaf) && "the scalars have been checked");
    elements.push_back(leaf);
    inputs.push_back(reads[leaf].tensor);
    maps.push_back(renumbered(reads[leaf].map, loops));
  }
  for (const Access &output : outputs)
    outputMaps.push_back(renumbered(output.map, loops));

  // `linalg` takes the loops' sizes from its operands, so a loop that is no dim
  // of any, as a pooling window's, gets an input that is not read.
  for (auto [position, loop] : llvm::enumerate(loops)) {
    AffineExpr dim = builder.getAffineDimExpr(position);
    if (llvm::any_of(llvm::concat<AffineMap>(maps, outputMaps),
                     [&](AffineMap map) { return map.getResultPosition(dim); }))
      continue;
    inputs.push_back(Expr::splat(
        builder, RankedTensorType::get(loopSizes[loop], builder.getI1Type()),
        0));
    maps.push_back(AffineMap::get(loops.size(), 0, dim));
  }
  maps.append(outputMaps);
  linalg::GenericOp op = createGeneric(
      builder, inputs,
      llvm::map_to_vector(outputs, [](Access each) { return each.tensor; }),
      maps);

  auto body = ImplicitLocOpBuilder::atBlockEnd(op.getLoc(), op.getBody());
  IRMapping copies;
  copies.map(elements, op.getRegionInputArgs());
  copies.map(running, op.getRegionOutputArgs());
  for (Value leaf : slice.leaves)
    if (counters.contains(leaf))
      copies.map(leaf,
                 linalg::IndexOp::create(
                     body, llvm::find(loops, counters[leaf]) - loops.begin()));
  for (Operation *scalar : slice.ops) {
    Operation *copy = body.clone(*scalar, copies);
    copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    // An elementwise op on tensors stands for its own scalar op.
    for (Value result : copy->getResults())
      result.setType(getElementTypeOrSelf(result));
  }
  linalg::YieldOp::create(
      body, finish(body, llvm::map_to_vector(scalars, [&](Value scalar) {
                     return copies.lookup(scalar);
                   })));
  return op;
}

Expr asTensor(ImplicitLocOpBuilder &builder, Value scalar) {
  return {builder, Nest(builder, {}).evaluate(scalar, {})};
}

} // namespace distopt::structured

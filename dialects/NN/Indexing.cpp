// The ops that reach into a table by index: their verifiers, sharding rules and
// kernels.

#include "EinsumSpec.h"
#include "distopt/Exec/KernelBuilder.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/NN.h"

using namespace mlir;
using distopt::dist::shapeOf;
using distopt::exec::Buffer;
using distopt::exec::Index;
using distopt::exec::Indices;
using distopt::exec::KernelBuilder;
using distopt::exec::Lowering;

namespace distopt::nn {

/// The dims along which several elements may have one place in the table.
static SmallVector<int64_t> collidingDims(const EinsumSpec &spec) {
  return llvm::filter_to_vector(
      llvm::seq<int64_t>(spec.result.size()),
      [&](int64_t dim) { return !spec.lhs.contains(spec.result[dim]); });
}

/// The reduction that a scatter is, if the order of its updates is free.
static std::optional<Reduction> reductionOf(ScatterKind kind) {
  if (kind == ScatterKind::max)
    return Reduction::Max;
  return kind == ScatterKind::min ? std::optional(Reduction::Min)
                                  : std::nullopt;
}

//===----------------------------------------------------------------------===//
// Verifiers
//===----------------------------------------------------------------------===//

static LogicalResult verifyIndexing(Operation *op, StringRef text, Value table,
                                    ValueRange indices, Value elements) {
  EinsumSpec spec(text);
  if (indices.empty() || spec.lhs.count('*') != indices.size() ||
      text.count('*') != indices.size())
    return op->emitOpError(
        "needs a '*' in the table for each tensor of indices");
  SmallVector<std::pair<StringRef, Value>> tensors{{spec.lhs, table},
                                                   {spec.result, elements}};
  for (Value index : indices)
    tensors.emplace_back(spec.rhs, index);
  if (failed(requireLetters(op, text, tensors)))
    return failure();
  if (!llvm::all_of(spec.rhs,
                    [&](char letter) { return spec.result.contains(letter); }))
    return op->emitOpError("needs all of the indices' letters after the '->'");
  return success();
}

LogicalResult GatherOp::verify() {
  return verifyIndexing(*this, getSpec(), getInput(), getIndices(),
                        getResult());
}

LogicalResult ScatterAddOp::verify() {
  if (getType().getElementType().isInteger(1))
    return emitOpError("cannot add elements of i1");
  return verifyIndexing(*this, getSpec(), getResult(), getIndices(),
                        getInput());
}

LogicalResult ScatterOp::verify() {
  return verifyIndexing(*this, getSpec(), getTable(), getIndices(),
                        getUpdates());
}

//===----------------------------------------------------------------------===//
// Sharding
//===----------------------------------------------------------------------===//

static Rule indexingRule(Operation *op, StringRef input, StringRef indices,
                         StringRef result) {
  std::vector<Rule::Labelled> operands{byLetters(op->getOperand(0), input)};
  for (Value index : op->getOperands().drop_front())
    operands.push_back(byLetters(index, indices));
  Rule rule = Rule::einsum(operands, byLetters(op->getResult(0), result),
                           Rule::Linearity::FirstOnly);
  if (getElementTypeOrSelf(op->getResult(0)).isInteger(1))
    rule.reduction = Reduction::Max;
  return rule;
}

static void localizeIndices(const MutableOperandRange &indices, StringRef spec,
                            Value table, LocalContext &context) {
  unsigned next = 0;
  for (auto [dim, letter] : llvm::enumerate(EinsumSpec(spec).lhs)) {
    if (letter != '*')
      continue;
    OpOperand &operand = indices[next++];
    operand.set(context.toLocalIndices(operand.get(), table, dim));
  }
}

Rule GatherOp::getRule() {
  EinsumSpec spec(getSpec());
  return indexingRule(*this, spec.lhs, spec.rhs, spec.result);
}

void GatherOp::localize(LocalContext &context) {
  localizeIndices(getIndicesMutable(), getSpec(), getInput(), context);
}

Rule EmbeddingOp::getRule() {
  std::string ids = EinsumSpec::leadingLetters(getIds().getType().getRank());
  return indexingRule(*this, "*h", ids, ids + "h");
}

Rule ScatterAddOp::getRule() {
  EinsumSpec spec(getSpec());
  return indexingRule(*this, spec.result, spec.rhs, spec.lhs);
}

void ScatterAddOp::localize(LocalContext &context) {
  localizeIndices(getIndicesMutable(), getSpec(), getResult(), context);
}

Rule ScatterOp::getRule() {
  EinsumSpec spec(getSpec());
  Rule::Labelled table = byLetters(getTable(), spec.lhs);
  std::vector operands{table, byLetters(getUpdates(), spec.result)};
  for (Value index : getIndices())
    operands.push_back(byLetters(index, spec.rhs));
  Rule rule = Rule::einsum(operands, table, Rule::Linearity::None);

  // Ranks that share out the updates all start from the table, which only a
  // maximum or a minimum may count more than once.
  if (std::optional<Reduction> reduction = reductionOf(getKind()))
    rule.reduction = *reduction;
  else
    for (Rule::SizedFactor &factor : rule.factors)
      if (factor.kind == Rule::Kind::Reduced)
        factor.kind = Rule::Kind::Whole;
  return rule;
}

void ScatterOp::localize(LocalContext &context) {
  localizeIndices(getIndicesMutable(), getSpec(), getResult(), context);
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

/// The position in the table that belongs to position `at` of the elements, and
/// whether its indices were in range. Those that were not are clamped.
static std::pair<Indices, Value> lookUp(KernelBuilder &kernel,
                                        const EinsumSpec &spec, Value table,
                                        ValueRange indices, const Indices &at) {
  ImplicitLocOpBuilder &body = kernel.body();
  Indices indexAt, tableAt;
  for (char letter : spec.rhs)
    indexAt.push_back(at[spec.result.find(letter)]);
  Value inRange = exec::buildConstant(body, body.getI1Type(), 1);
  for (auto [letter, size] : llvm::zip(spec.lhs, shapeOf(table))) {
    if (letter != '*') {
      tableAt.push_back(at[spec.result.find(letter)]);
      continue;
    }
    Value index = kernel.element(indices.front(), indexAt);
    indices = indices.drop_front();
    tableAt.push_back(Index::of(exec::buildClamp(body, index, size - 1)));
    Value fits = arith::CmpIOp::create(body, arith::CmpIPredicate::ult, index,
                                       exec::buildInteger(body, size));
    inRange = body.createOrFold<arith::AndIOp>(fits, inRange);
  }
  return {tableAt, inRange};
}

Value GatherOp::buildElement(KernelBuilder &kernel, const Indices &at) {
  auto [from, inRange] =
      lookUp(kernel, EinsumSpec(getSpec()), getInput(), getIndices(), at);
  Value element = kernel.element(getInput(), from);
  return arith::SelectOp::create(
      kernel.body(), inRange, element,
      exec::buildConstant(kernel.body(), element.getType(), 0));
}

/// Applies `updates` to `table`, which is to be the op's result.
template <typename Op, typename Combine>
static void scatterInto(Buffer table, Op op, Value updates, Lowering &lowering,
                        Combine combine) {
  if (table.isEmpty())
    return;
  EinsumSpec spec(op.getSpec());
  KernelBuilder kernel(lowering);
  Indices at = kernel.addLoops(shapeOf(updates), collidingDims(spec));
  auto [to, inRange] =
      lookUp(kernel, spec, op.getResult(), op.getIndices(), at);
  Value update = kernel.element(updates, at);
  Value old = kernel.loadInOrder(table, to);
  Value combined = combine(kernel.body(), old, update);
  kernel.storeInOrder(
      table, to,
      arith::SelectOp::create(kernel.body(), inRange, combined, old));
  kernel.launch();
}

bool ScatterAddOp::fusesOperand(unsigned operand) { return operand == 0; }

void ScatterAddOp::lower(Lowering &lowering) {
  lowering.defineWide(getResult(), [&](Buffer result) {
    lowering.fill(result, exec::scalarAttr(result.type.getElementType(), 0));
    scatterInto(result, *this, getInput(), lowering,
                [](ImplicitLocOpBuilder &body, Value old, Value update) {
                  return exec::buildCombine(body, Reduction::Sum, old, update);
                });
  });
}

bool ScatterOp::fusesOperand(unsigned operand) { return operand < 2; }

void ScatterOp::lower(Lowering &lowering) {
  auto combine = [&](ImplicitLocOpBuilder &body, Value old, Value update) {
    if (std::optional<Reduction> reduction = reductionOf(getKind()))
      return exec::buildCombine(body, *reduction, old, update);
    return getKind() == ScatterKind::mul ? exec::buildProduct(body, old, update)
                                         : update;
  };
  scatterInto(lowering.defineFrom(getResult(), getTable()), *this, getUpdates(),
              lowering, combine);
}

} // namespace distopt::nn

// Recognises an attention that is written out as two matmuls. From the second
// matmul, the search walks back through ops that keep the shape, such as the
// mask and the softmax, to the first matmul. The two matmuls' rules then tell
// which operand and which dim plays which role:
//
//   scores = matmul "bhqd,bhkd->bhqk" query, key
//   output = matmul "bhqk,bhkd->bhqd" softmax(scores), value
//
// The second matmul sums over k, so k is the keys' sequence. Only the queries
// have q, so q is their sequence. All operands have b and h, of which h is the
// heads.

#include "Attention.h"

#include "Model.h"

using namespace mlir;

namespace distopt {

static bool joinsActivations(Operation *op, const Provenance &provenance) {
  return isContraction(op) && ruleOf(op).heavy &&
         llvm::all_of(op->getOperands().take_front(2), [&](Value operand) {
           return provenance.dependsOn(operand, Role::Input);
         });
}

static Operation *findScores(Value weights, const Provenance &provenance) {
  SetVector<Value> values;
  values.insert(weights);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (op && joinsActivations(op, provenance))
      return op;
    if (!op || isContraction(op) || isa<ViewOpInterface>(op))
      continue;
    for (Value operand : op->getOperands())
      if (dist::shapeOf(operand) == dist::shapeOf(weights))
        values.insert(operand);
  }
  return nullptr;
}

/// Reads the roles off the dims of the scores, which are operand `side` of
/// `mix`. The dim that `mix` sums over is the keys' sequence. The last dim that
/// the keys lack is the queries' sequence. The last dim that all operands have
/// is the heads, unless that dim is the batch.
static std::optional<Attention> describe(Operation *scores, Operation *mix,
                                         unsigned side) {
  const Rule &first = ruleOf(scores), &second = ruleOf(mix);
  auto inScores = [&](unsigned operand, size_t dim) {
    return dimWith(first.operands[operand], first.results[0][dim][0]);
  };
  auto inMix = [&](const Rule::TensorMap &tensor, size_t dim) {
    return dimWith(tensor, second.operands[side][dim][0]);
  };
  auto dims = llvm::seq<size_t>(first.results[0].size());
  auto summed = llvm::filter_to_vector(
      dims, [&](size_t dim) { return !inMix(second.results[0], dim); });
  if (summed.size() != 1)
    return std::nullopt;
  unsigned keys = inScores(0, summed[0]) ? 0 : 1;
  if (inScores(1 - keys, summed[0]))
    return std::nullopt;

  Attention found;
  found.key = {{*inScores(keys, summed[0])}, &scores->getOpOperand(keys)};
  found.value = {{*inMix(second.operands[1 - side], summed[0])},
                 &mix->getOpOperand(1 - side)};
  for (size_t dim : dims) {
    std::optional<size_t> query = inScores(1 - keys, dim),
                          key = inScores(keys, dim),
                          value = inMix(second.operands[1 - side], dim),
                          output = inMix(second.results[0], dim);
    if (query && output && !key && !value) {
      found.query.use = &scores->getOpOperand(1 - keys);
      found.query.sequence = *query;
      found.output.sequence = *output;
    } else if (query && key && value && dim > 0) {
      found.query.heads = query;
      found.key.heads = key;
      found.value.heads = value;
      found.output.heads = output;
    }
  }
  return found.query.use ? std::optional(found) : std::nullopt;
}

std::optional<Attention> Attention::endingIn(Operation *op,
                                             const Provenance &provenance) {
  if (!joinsActivations(op, provenance))
    return std::nullopt;
  for (OpOperand &weights : op->getOpOperands().take_front(2))
    if (Operation *scores = findScores(weights.get(), provenance))
      return describe(scores, op, weights.getOperandNumber());
  return std::nullopt;
}

} // namespace distopt

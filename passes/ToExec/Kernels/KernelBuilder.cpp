// Builds a kernel's body on demand, like XLA's elemental IR emitter. A request
// for one element of a tensor is a load if the tensor has a buffer. A view
// passes the request on to its operand, at other indices, and an elementwise op
// requests its operands' elements and combines them.
//
// For example, with %a: [8, 4] in a buffer, and nothing else stored:
//
//   %0 = nn.exp %a
//   %1 = nn.transpose %0 by [1, 0]
//   %2 = nn.tanh %1
//
// element(%2, {i, j}) is tanh(element(%1, {i, j})), which is tanh(exp(a[4 * j +
// i])). A position that is linear in the loops, as here, becomes a strided
// read. Any other, such as a gather's, becomes a `memref.load` from an indexed
// buffer.

#include "distopt/Passes/ToExec/Kernels/KernelBuilder.h"

#include "distopt/Exec/Scalars.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace distopt::exec {

KernelBuilder::KernelBuilder(Lowering &lowering)
    : owner(lowering),
      ops(lowering.builder().getLoc(), lowering.builder().getContext()) {
  ops.setInsertionPointToEnd(draft.body.get());
}

Value KernelBuilder::placeholder(Type type) {
  return draft.body->addArgument(type, ops.getLoc());
}

Indices KernelBuilder::addLoops(ArrayRef<Size> shape,
                                ArrayRef<int64_t> sequential) {
  Indices at;
  for (auto [dim, size] : llvm::enumerate(shape))
    at.push_back(draft.space.addLoop(
        size, llvm::is_contained(sequential, static_cast<int64_t>(dim))));
  return at;
}

Indices KernelBuilder::unflatten(Index flat, ArrayRef<Size> shape) {
  Indices at(shape.size());
  for (size_t dim = shape.size(); dim-- > 1;) {
    if (auto parts = draft.space.divide(flat, shape[dim])) {
      std::tie(flat, at[dim]) = *parts;
      continue;
    }
    Value dividend = valueOf(flat), size = buildInteger(ops, shape[dim]);
    at[dim] = Index::of(arith::RemSIOp::create(ops, dividend, size));
    flat = Index::of(arith::DivSIOp::create(ops, dividend, size));
  }
  if (!at.empty())
    at.front() = flat;
  return at;
}

Value KernelBuilder::valueOf(const Index &index) {
  Value sum = placeholder(ops.getI64Type());
  draft.positions.emplace_back(Index{index.constant, index.loops}, sum);
  for (auto [value, scale] : index.computed) {
    Value term =
        ops.createOrFold<arith::MulIOp>(value, buildInteger(ops, scale));
    sum = arith::AddIOp::create(ops, sum, term);
  }
  return sum;
}

Value KernelBuilder::scalarArgument(Value scalar) {
  return draft.scalars.emplace_back(scalar, placeholder(scalar.getType()))
      .second;
}

Value KernelBuilder::element(Value tensor, const Indices &at) {
  for (const auto &[knownAt, value] : known[tensor])
    if (knownAt == at)
      return value;
  Value value = compute(tensor, at);
  known[tensor].emplace_back(at, value);
  return value;
}

Value KernelBuilder::compute(Value tensor, const Indices &at) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (dist::numElementsOf(type) == 0 || draft.space.isEmpty())
    return buildConstant(ops, type.getElementType(), 0);
  if (std::optional<Buffer> buffer = owner.findBuffer(tensor))
    return load(*buffer, at);
  if (auto view = tensor.getDefiningOp<ViewOpInterface>())
    return element(view->getOperand(0), view.mapToOperand(*this, at));
  // The value is rounded as if it were stored, so that no result depends on
  // what is fused.
  Value value =
      tensor.getDefiningOp<ElementOpInterface>().buildElement(*this, at);
  return buildFloatCast(ops, buildFloatCast(ops, value, type.getElementType()),
                        value.getType());
}

SmallVector<Value> KernelBuilder::elements(ValueRange tensors,
                                           const Indices &at) {
  return llvm::map_to_vector(
      tensors, [&](Value tensor) -> Value { return element(tensor, at); });
}

Index KernelBuilder::positionOf(Buffer buffer, const Indices &at) const {
  return draft.space.resolve(flatten(at, dist::shapeOf(buffer.type)));
}

std::optional<Access> KernelBuilder::locate(Value tensor, const Indices &at) {
  if (std::optional<Buffer> buffer = owner.findBuffer(tensor)) {
    Index position = positionOf(*buffer, at);
    if (position.isStrided())
      return Access{*buffer, position};
  } else if (auto view = tensor.getDefiningOp<ViewOpInterface>()) {
    return locate(view->getOperand(0), view.mapToOperand(*this, at));
  }
  return std::nullopt;
}

Value KernelBuilder::load(Buffer buffer, const Indices &at) {
  Index position = positionOf(buffer, at);
  if (!position.isStrided())
    return loadInOrder(buffer, at);
  Type type = buffer.type.getElementType();
  auto read = llvm::find_if(draft.reads, [&](const KernelDraft::Read &each) {
    return each.access.buffer.isAt(buffer) &&
           draft.space.resolve(each.access.position) == position;
  });
  if (read == draft.reads.end())
    read = draft.reads.insert(read, {{buffer, position}, placeholder(type)});
  return buildFloatCast(ops, read->placeholder, nn::computeType(type));
}

bool KernelBuilder::readsOnlyAt(Buffer buffer, const Indices &at) const {
  Index position = positionOf(buffer, at);
  return llvm::none_of(draft.indexedBuffers,
                       [&](const KernelDraft::IndexedBuffer &indexed) {
                         return indexed.buffer.isAt(buffer);
                       }) &&
         llvm::none_of(draft.reads, [&](const KernelDraft::Read &read) {
           return read.access.buffer.isAt(buffer) &&
                  draft.space.resolve(read.access.position) != position;
         });
}

void KernelBuilder::store(Buffer buffer, const Indices &at, Value value) {
  Index position = positionOf(buffer, at);
  if (!position.isStrided())
    return storeInOrder(buffer, at, value);
  draft.writes.push_back(
      {{buffer, position},
       buildFloatCast(ops, value, buffer.type.getElementType())});
}

void KernelBuilder::reduce(Buffer buffer, const Indices &at, Value value,
                           Reduction reduction) {
  if (draft.space.isEmpty())
    return owner.fill(buffer, nn::identityOf(reduction, value.getType()));
  store(buffer, at, value);
  if (llvm::any_of(draft.space.leaves(),
                   [&](int loop) { return draft.space[loop].sequential; }))
    draft.reduction = reduction;
}

Value KernelBuilder::indexedBufferOf(Buffer buffer) {
  for (const KernelDraft::IndexedBuffer &indexed : draft.indexedBuffers)
    if (indexed.buffer.isAt(buffer))
      return indexed.placeholder;
  // A computed index is clamped into its tensor, which an empty tensor cannot
  // do.
  Size iterations = 1;
  for (int loop : draft.space.leaves())
    iterations *= draft.space[loop].size;
  for (Size size : dist::shapeOf(buffer.type))
    if (!vanishesWith(iterations, size))
      assumeAtMost(1, size);
  Value flat = placeholder(dist::viewType({dist::numElementsOf(buffer.type)},
                                          buffer.type.getElementType()));
  draft.indexedBuffers.push_back({buffer, flat});
  return flat;
}

Value KernelBuilder::flatIndex(Buffer buffer, const Indices &at) {
  return arith::IndexCastOp::create(ops, ops.getIndexType(),
                                    valueOf(positionOf(buffer, at)));
}

Value KernelBuilder::loadInOrder(Buffer buffer, const Indices &at) {
  Value index = flatIndex(buffer, at);
  Value stored = memref::LoadOp::create(ops, indexedBufferOf(buffer), index);
  return buildFloatCast(ops, stored, nn::computeType(stored.getType()));
}

void KernelBuilder::storeInOrder(Buffer buffer, const Indices &at,
                                 Value value) {
  Value stored = buildFloatCast(ops, value, buffer.type.getElementType());
  Value index = flatIndex(buffer, at);
  memref::StoreOp::create(ops, stored, indexedBufferOf(buffer), index);
}

} // namespace distopt::exec

// The bufferizer visits a body's ops once, in order. An op that fills buffers,
// such as a matmul or a reduction, lowers itself. The ops with one number in
// `exec.fusion` become one kernel at the last of them, the *fusion root*. All
// other ops emit nothing, since the kernels that read them compute them.
//
// A result of the body is written straight to its *destination*, the buffer
// that the caller gives for it, unless an argument in that buffer is still to
// be read. Then it goes to a temporary, which is copied at the end. For
// example, where the result replaces the argument %w:
//
// - w - lr * g reads w only at the position that it writes, so one kernel
//   updates w in place.
// - w - transpose(w) reads other positions, so it goes through a temporary.
//
// By the same rule, the last kernel to read a matmul's result may overwrite it.
// So the gradient of the logits takes the place of the logits.
//
// Temporaries are plain `exec.alloc`s. Exec/PlanBuffers.cpp decides later which
// of them share memory.

#include "distopt/Passes/ToExec/Kernels/Lowering.h"

#include "LaunchQueue.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/NN.h"
#include "distopt/Support/Error.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace distopt::exec {

func::FuncOp ProgramSymbols::addKernel(func::FuncOp kernel) {
  size_t number = table.insert(kernel);
  func::FuncOp kept = table.kernels()[number];
  if (kept != kernel) {
    kernel.erase();
    return kept;
  }
  kernel.setName(concat("kernel", number, "_", kernel.getName().str()));
  program.push_back(kernel);
  return kernel;
}

TensorOp ProgramSymbols::addLiteral(ElementsAttr value) {
  TensorOp &tensor = literals[value];
  if (tensor)
    return tensor;
  auto builder = OpBuilder::atBlockBegin(program.getBody());
  auto type = cast<RankedTensorType>(value.getType());
  return tensor = TensorOp::create(
             builder, program.getLoc(), concat("literal", literals.size() - 1),
             type,
             dist::ShardingAttr::get(dist::getMesh(program),
                                     Layout::replicated(dist::shapeOf(type))),
             builder.getDictionaryAttr({}), /*written=*/false, value);
}

Lowering::Lowering(const OpBuilder &builder, ProgramSymbols &symbols,
                   Value microBatch)
    : ops(UnknownLoc::get(builder.getContext()), builder),
      programSymbols(symbols), runningMicroBatch(microBatch) {}

/// Returns the op at whose position `op` reads its operands, or null if `op` is
/// computed inside its users.
Operation *Lowering::fusionRootOf(Operation *op) const {
  if (!isa<ElementOpInterface, ViewOpInterface>(op))
    return op;
  Attribute number = op->getDiscardableAttr(kFusion);
  return number ? groups.at(number).back() : nullptr;
}

/// Returns the fusion roots that read a stored tensor.
SmallVector<Operation *> Lowering::readersOf(Value tensor) const {
  SmallVector<Operation *> roots;
  SetVector<Operation *> users(tensor.user_begin(), tensor.user_end());
  for (size_t next = 0; next < users.size(); ++next)
    if (Operation *root = fusionRootOf(users[next]))
      roots.push_back(root);
    else
      users.insert_range(users[next]->getUsers());
  return roots;
}

static Operation *lastOf(ArrayRef<Operation *> ops) {
  return ops.empty() ? nullptr
                     : *llvm::max_element(
                           ops, std::mem_fn(&Operation::isBeforeInBlock));
}

/// Returns the tensor that an op makes only for `result` to update it in place,
/// or null. Such a tensor is best made where the result is to be.
static Value updatedBy(Value result) {
  auto op = result.getDefiningOp<BufferOpInterface>();
  Value start =
      op ? op.getUpdatedOperand(cast<OpResult>(result).getResultNumber())
         : Value();
  return start && start.hasOneUse() && start.getDefiningOp<BufferOpInterface>()
             ? start
             : Value();
}

void Lowering::run(Block &body, ArrayRef<Buffer> arguments,
                   ArrayRef<Buffer> results) {
  for (Operation &op : body)
    if (Attribute number = op.getDiscardableAttr(kFusion))
      groups[number].push_back(&op);
  DenseMap<std::pair<Value, Size>, Value> argumentAt;
  for (auto [argument, buffer] : llvm::zip(body.getArguments(), arguments)) {
    buffers[argument] = buffer;
    if (!buffer.isEmpty())
      argumentAt[{buffer.base, buffer.offset}] = argument;
  }
  Operation *end = body.getTerminator();
  for (auto [value, buffer] : llvm::zip(end->getOperands(), results)) {
    Value overwritten = argumentAt.lookup({buffer.base, buffer.offset});
    Operation *lastReader =
        overwritten ? lastOf(readersOf(overwritten)) : nullptr;
    for (Value each = originOf(value); each; each = updatedBy(each))
      destinations.try_emplace(each, buffer, overwritten, lastReader);
  }

  LaunchQueue waiting(*this);
  llvm::SaveAndRestore whileRunning(queue, &waiting);
  for (Operation &op : body) {
    running = &op;
    ops.setLoc(op.getLoc());
    // A view that is a result is stored at once. Left to the end, it would keep
    // its operand's memory live until then.
    if (isa<ViewOpInterface>(op) && destinations.contains(op.getResult(0)))
      bufferOf(op.getResult(0));
    if (fusionRootOf(&op) != &op)
      continue;
    // An earlier op may have computed this one along with itself.
    bool isDone = op.getNumResults() > 0 && buffers.contains(op.getResult(0));
    auto bufferOp = dyn_cast<BufferOpInterface>(op);
    if (&op == end)
      storeResults(end->getOperands(), results);
    else if (!bufferOp)
      storeTogether(groups.at(op.getDiscardableAttr(kFusion)));
    else if (!isDone)
      bufferOp.lower(*this);
  }
  waiting.flush();
}

void Lowering::runInside(Block &into, Block &body, ArrayRef<Buffer> arguments,
                         ArrayRef<Buffer> results) {
  Lowering(OpBuilder::atBlockEnd(&into), programSymbols, runningMicroBatch)
      .run(body, arguments, results);
}

void Lowering::storeTogether(ArrayRef<Operation *> group) {
  KernelBuilder kernel(*this);
  Indices at = kernel.addLoops(dist::shapeOf(group.back()->getResult(0)));
  SmallVector<std::pair<Value, Value>> elements;
  for (Operation *op : group)
    if (Value result = op->getResult(0); !buffers.contains(result))
      elements.emplace_back(result, kernel.element(result, at));
  for (auto [result, element] : elements)
    kernel.store(
        define(result, [&](Buffer to) { return kernel.readsOnlyAt(to, at); }),
        at, element);
  if (!elements.empty())
    kernel.launch();
}

void Lowering::storeResults(ValueRange values, ArrayRef<Buffer> results) {
  // All results are computed before any argument is overwritten, since one
  // result may be the old value of the argument that another replaces.
  DenseSet<std::pair<Value, Size>> overwritten;
  for (Buffer to : results)
    overwritten.insert({to.base, to.offset});
  SmallVector<std::pair<Buffer, Buffer>> copies;
  for (auto [value, to] : llvm::zip(values, results)) {
    Buffer from = bufferOf(value);
    if (from.isAt(to))
      continue;
    if (isa<BlockArgument>(originOf(value)) &&
        overwritten.contains({from.base, from.offset})) {
      Buffer saved = allocate(from.type);
      copy(saved, std::exchange(from, saved));
    }
    copies.emplace_back(to, from);
  }
  for (auto [to, from] : copies)
    copy(to, from);
}

std::optional<Buffer> Lowering::findBuffer(Value tensor) const {
  auto found = buffers.find(originOf(tensor));
  if (found == buffers.end())
    return std::nullopt;
  return found->second.as(tensor.getType());
}

Buffer Lowering::bufferOf(Value tensor) {
  if (!findBuffer(tensor))
    storeTogether(originOf(tensor).getDefiningOp());
  return *findBuffer(tensor);
}

Buffer Lowering::allocate(RankedTensorType type) {
  return {AllocOp::create(ops, bufferType(ops.getContext(), bytesOf(type)),
                          IntegerAttr(), DenseI64ArrayAttr()),
          0, type};
}

Buffer Lowering::literal(ElementsAttr value) {
  auto type = cast<RankedTensorType>(value.getType());
  return {AddressOp::create(ops, bufferType(ops.getContext(), bytesOf(type)),
                            programSymbols.addLiteral(value).getSymName()),
          0, type};
}

/// Whether `tensor` is a matmul's result in a temporary, which nothing reads
/// after the running op. A collective that reads it may still be under way.
bool Lowering::isSpentProduct(Value tensor) const {
  if (!isa_and_present<ContractionOpInterface, nn::GroupedMatmulOp>(
          tensor.getDefiningOp()) ||
      !isTemporary(buffers.at(tensor)) || spent.contains(tensor))
    return false;
  SmallVector<Operation *> readers = readersOf(tensor);
  return lastOf(readers) == running &&
         llvm::none_of(readers, [](Operation *reader) {
           return isa<dist::DistDialect>(reader->getDialect());
         });
}

/// Returns the matmuls' results that `result` is computed from, and whose
/// memory it could take.
SmallVector<Value> Lowering::spentInputsOf(Value result) const {
  SmallVector<Value> found;
  SetVector<Value> inputs;
  inputs.insert(result);
  for (size_t next = 0; next < inputs.size(); ++next)
    if (Value input = inputs[next]; !buffers.contains(input))
      inputs.insert_range(input.getDefiningOp()->getOperands());
    else if (getElementTypeOrSelf(input) == getElementTypeOrSelf(result) &&
             bytesOf(input.getType()) == bytesOf(result.getType()) &&
             isSpentProduct(input))
      found.push_back(input);
  return found;
}

Buffer Lowering::define(Value result, function_ref<bool(Buffer)> mayOverwrite) {
  auto type = cast<RankedTensorType>(result.getType());
  // Only a result that is stored by its own fusion root has had all of its
  // reads done by this kernel.
  bool isInKernel =
      mayOverwrite && fusionRootOf(result.getDefiningOp()) == running;
  if (auto found = destinations.find(result); found != destinations.end()) {
    auto [buffer, overwritten, lastReader] = found->second;
    if (!lastReader || lastReader->isBeforeInBlock(running) ||
        (lastReader == running && isInKernel && mayOverwrite(buffer.as(type))))
      return buffers[result] = buffer.as(type);
  } else if (isInKernel) {
    for (Value input : spentInputsOf(result))
      if (Buffer buffer = buffers.at(input).as(type); mayOverwrite(buffer)) {
        spent.insert(input);
        return buffers[result] = buffer;
      }
  }
  return buffers[result] = allocate(type);
}

Buffer Lowering::define(Value result) {
  return define(result, /*mayOverwrite=*/nullptr);
}

bool Lowering::replaces(Value result, Value start) const {
  Value origin = originOf(start);
  for (Value each = start; each.hasOneUse();
       each = each.getDefiningOp()->getOperand(0))
    if (each == origin)
      return destinations.lookup(result).overwritten == origin;
  return false;
}

bool Lowering::isTemporary(const Buffer &buffer) const {
  auto memory = buffer.base.getDefiningOp<AllocOp>();
  return memory && memory->getBlock() == ops.getInsertionBlock();
}

/// Whether `start` is in a temporary buffer that nothing else will read.
bool Lowering::isReusable(Value start) const {
  return start.hasOneUse() && start.getDefiningOp() &&
         buffers.contains(start) && isTemporary(buffers.at(start));
}

bool Lowering::canUpdate(Value result, Value start) const {
  auto destination = destinations.find(result);
  if (destination == destinations.end())
    return isReusable(start);
  return replaces(result, start) ||
         (updatedBy(result) == start &&
          buffers.at(start).isAt(destination->second.buffer));
}

Buffer Lowering::defineFrom(Value result, Value start) {
  if (canUpdate(result, start))
    return buffers[result] = *findBuffer(start);
  Buffer buffer = define(result);
  assign(buffer, start);
  return buffer;
}

void Lowering::defineWide(Value result, function_ref<void(Buffer)> write) {
  Buffer buffer = define(result);
  RankedTensorType wideType =
      buffer.type.clone(nn::computeType(buffer.type.getElementType()));
  if (wideType == buffer.type)
    return write(buffer);
  Buffer wide = allocate(wideType);
  write(wide);
  KernelBuilder kernel(*this);
  Indices at = kernel.addLoops(dist::shapeOf(wideType));
  kernel.store(buffer, at, kernel.load(wide, at));
  kernel.launch();
}

void Lowering::fill(Buffer to, TypedAttr value) {
  KernelBuilder kernel(*this);
  kernel.store(to, kernel.addLoops(dist::shapeOf(to.type)),
               buildConstant(kernel.body(), value));
  kernel.launch();
}

void Lowering::clearIfNoTerms(Buffer sum, Size terms) {
  Size elements = dist::numElementsOf(sum.type) * (1 - minOf(terms, 1));
  fill(sum.as(dist::withShape(sum.type, {elements})),
       nn::scalarAttr(sum.type.getElementType(), 0));
}

void Lowering::assign(Buffer to, Value tensor) {
  KernelBuilder kernel(*this);
  Indices at = kernel.addLoops(dist::shapeOf(to.type));
  kernel.store(to, at, kernel.element(tensor, at));
  kernel.launch();
}

void Lowering::copy(Buffer to, Buffer from) {
  if (!to.isEmpty())
    CopyOp::create(ops, flatView(from), flatView(to));
}

Value Lowering::view(Buffer buffer, Size element, ArrayRef<Size> sizes,
                     ArrayRef<Size> strides) {
  Type type = buffer.type.getElementType();
  return ViewOp::create(
      ops, dist::viewType(sizes, type, Sizes(strides)), buffer.base,
      buffer.offset + element * byteWidth(*dist::dtypeOf(type)));
}

Value Lowering::flatView(Buffer buffer) {
  return view(buffer, 0, dist::numElementsOf(buffer.type), Size(1));
}

} // namespace distopt::exec

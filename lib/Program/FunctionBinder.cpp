// Binds one function. Each formula becomes its value, the temporaries are
// packed into an arena, and instructions that have nothing to do are left out,
// as on a rank that has no rows.
//
// Where micro-batches differ in size, a task has a variant for each size. A
// loop of the schedule is then unrolled, so that each call can name its
// variant.

#include "FunctionBinder.h"

#include "distopt/Program/Attention.h"
#include "distopt/Program/Binding.h"

namespace distopt {

FunctionBinder::FunctionBinder(const Manifest &source, SymbolValues given,
                               Coordinates position,
                               const FunctionVariants &callees,
                               BoundKernels &kernels)
    : source(source), values(std::move(given)), at(std::move(position)),
      callees(callees), kernels(kernels) {}

int64_t FunctionBinder::valueOf(int64_t number) {
  if (number < SizeTable::kFirstFormula)
    return number;
  auto [entry, isNew] = evaluated.try_emplace(number);
  if (isNew)
    entry->second = source.named.sizeOf(number).evaluate(values);
  return entry->second;
}

void FunctionBinder::bindField(Address &address) {
  bindField(address.offset);
  if (address.base == Address::Base::Arena)
    address.offset += temporaries.at(std::exchange(address.index, 0)).offset;
}

void FunctionBinder::bindField(GemmShape::Matrix &matrix) {
  bindAll(matrix.rowStride, matrix.columnStride, matrix.batchStrides);
}

void FunctionBinder::bindRoutineOf(instr::LibraryCall &call) {
  for (auto &[key, numbers] : call.byRank)
    bindField(numbers);
  for (Routine::View &view : call.routine.views)
    bindAll(view.sizes, view.strides);
  for (auto &[key, attribute] : call.routine.attributes)
    if (auto *number = std::get_if<int64_t>(&attribute))
      bindField(*number);
}

void FunctionBinder::bindField(instr::Collective::Part &part) {
  bindAll(part.count, part.from, part.to);
}

void FunctionBinder::bindField(Extent &extent) {
  bindAll(extent.offset, extent.bytes);
}

//===----------------------------------------------------------------------===//
// Functions and their arenas
//===----------------------------------------------------------------------===//

static bool hasEmptyView(const Routine &routine) {
  return std::ranges::any_of(routine.views, [](const Routine::View &view) {
    return product(view.sizes) == 0;
  });
}

/// Only the library can say what it needs, and whether it takes these sizes.
int64_t FunctionBinder::workspaceOf(instr::LibraryCall call) {
  bindRoutineOf(call);
  if (hasEmptyView(call.routine))
    return 0;
  int64_t bytes = 0;
  for (const Coordinates &member : source.mesh.group(at, call.axes)) {
    RoutineSupport support = supportOf(call.routineAt(source.mesh, member),
                                       {source.target, source.arch});
    bytes = std::max(bytes, support.workspaceBytes);
    if (!support.whyNot.empty() ||
        (bytes > 0 && call.routine.workspaceBytes == 0))
      throw SizeError({}, "the program calls ", call.routine.name,
                      ", which its library does not have for these shapes: ",
                      support.whyNot);
  }
  return bytes;
}

void FunctionBinder::sizeTemporaries(const Instructions &body,
                                     std::vector<Lifetime> &buffers) {
  for (const Instruction &instruction : body) {
    if (const auto *call = std::get_if<instr::Call>(&instruction.op))
      buffers.at(call->arenaOffset).bytes =
          std::ranges::max(callees.at(call->function), {},
                           &FunctionVariant::arenaBytes)
              .arenaBytes;
    if (const auto *call = std::get_if<instr::LibraryCall>(&instruction.op))
      if (int64_t bytes = workspaceOf(*call); call->routine.workspaceBytes > 0)
        buffers.at(call->buffers.back().index).bytes =
            std::max<int64_t>(bytes, 1);
    for (const Instructions *inner : bodiesOf(instruction))
      sizeTemporaries(*inner, buffers);
  }
}

std::pair<Function, int64_t> FunctionBinder::bind(const Function &function) {
  scalars.clear();
  temporaries = function.temporaries;
  for (Lifetime &temporary : temporaries)
    bindField(temporary.bytes);
  sizeTemporaries(function.body, temporaries);
  Size total;
  for (const Lifetime &temporary : temporaries)
    total += temporary.bytes;
  if (total >= SizeTable::kFirstFormula)
    throw Error("the buffers together are past the limit of 2^62 bytes");
  int64_t arenaBytes = packArena(temporaries, kBufferAlignment);
  Function bound{function.name, function.registers, bind(function.body),
                 function.microBatch, function.accumulators};
  bindField(bound.accumulators);
  return {std::move(bound), arenaBytes};
}

bool FunctionBinder::callsVariants(const Instructions &body) const {
  return std::ranges::any_of(body, [&](const Instruction &instruction) {
    const auto *call = std::get_if<instr::Call>(&instruction.op);
    return (call && callees.at(call->function).size() > 1) ||
           std::ranges::any_of(bodiesOf(instruction),
                               [&](const Instructions *inner) {
                                 return callsVariants(*inner);
                               });
  });
}

void FunctionBinder::append(const Instructions &body, Instructions &bound) {
  for (Instruction instruction : body) {
    if (const auto *loop = std::get_if<instr::For>(&instruction.op);
        loop && callsVariants(loop->body)) {
      for (int64_t run = 0; run < valueOf(loop->count); ++run) {
        append({{instr::Constant{loop->index, run * loop->stride}}}, bound);
        append(loop->body, bound);
      }
    } else if (std::visit([&](auto &op) { return bind(op); }, instruction.op)) {
      bindField(instruction.extents);
      if (const auto *call = std::get_if<instr::LibraryCall>(&instruction.op);
          call && call->routine.workspaceBytes > 0)
        instruction.extents.back().bytes = call->routine.workspaceBytes;
      bound.push_back(std::move(instruction));
    }
  }
}

Instructions FunctionBinder::bind(const Instructions &body) {
  Instructions bound;
  append(body, bound);
  return bound;
}

//===----------------------------------------------------------------------===//
// Instructions
//===----------------------------------------------------------------------===//

bool FunctionBinder::bind(instr::Constant &constant) {
  scalars[constant.result] = constant.value = valueOf(constant.value);
  return true;
}

bool FunctionBinder::bind(instr::Add &add) {
  if (scalars.contains(add.lhs) && scalars.contains(add.rhs))
    scalars[add.result] = addSizes(scalars[add.lhs], scalars[add.rhs]);
  return true;
}

bool FunctionBinder::bind(instr::BlockOffset &offset) {
  offset.factor.size = offset.factor.size.evaluate(values);
  return true;
}

bool FunctionBinder::bind(instr::Slot &slot) {
  bindAll(slot.ring, slot.slotBytes);
  return true;
}

bool FunctionBinder::bind(instr::Launch &launch) {
  bindAll(launch.buffers, launch.flops);
  // An estimate generates no code, and knows only the work of its kernels.
  bool hasCode = !source.kernels.empty();
  KernelInfo kernel = hasCode ? source.kernels.at(launch.kernel) : KernelInfo();
  KernelWork work = source.work.at(launch.kernel);
  bindAll(kernel.items, kernel.itemSize, kernel.sizes, work.bytes,
          work.operations, work.serialSteps);
  if ((hasCode ? kernel.items : work.bytes) == 0)
    return false;
  Shape key = kernel.sizes;
  key.insert(key.end(),
             {launch.kernel, kernel.items, work.bytes, work.operations});
  auto [entry, isNew] =
      kernels.numbers.try_emplace(key, kernels.kernels.size());
  if (isNew) {
    kernels.kernels.push_back(kernel);
    kernels.work.push_back(work);
    kernels.origins.push_back(launch.kernel);
  }
  launch.kernel = entry->second;
  return true;
}

bool FunctionBinder::bind(instr::Gemm &gemm) {
  GemmShape &shape = gemm.shape;
  bindAll(shape.batch, shape.m, shape.n, shape.k, shape.a, shape.b, shape.c,
          gemm.a, gemm.b, gemm.c);
  if (shape.hasBias)
    bindField(gemm.bias);
  // A sum of no terms still counts as a micro-batch's part of an accumulator.
  return product(shape.batch) * shape.m * shape.n > 0 &&
         (shape.k > 0 || shape.accumulate);
}

bool FunctionBinder::bind(instr::LibraryCall &call) {
  if (call.routine.workspaceBytes > 0)
    call.routine.workspaceBytes =
        temporaries.at(call.buffers.back().index).bytes;
  bindRoutineOf(call);
  bindAll(call.buffers, call.flops);
  if (hasEmptyView(call.routine))
    return false;
  if (AttentionRoutine::isNamed(call.routine.name))
    call.flops = AttentionRoutine(call.routineAt(source.mesh, at)).flops();
  return true;
}

bool FunctionBinder::bind(instr::Copy &copy) {
  bindAll(copy.from, copy.to, copy.bytes);
  return copy.bytes > 0;
}

bool FunctionBinder::bind(instr::Collective &collective) {
  bindAll(collective.count, collective.from, collective.to, collective.others);
  return collective.totalCount() > 0;
}

bool FunctionBinder::bind(instr::Permute &permute) {
  bindAll(permute.bytes, permute.from, permute.to);
  return permute.bytes > 0;
}

bool FunctionBinder::bind(instr::RaggedAllToAll &ragged) {
  bindAll(ragged.rowBytes, ragged.ownRows, ragged.capacity, ragged.load,
          ragged.from, ragged.to, ragged.counts);
  if (ragged.round)
    bindField(*ragged.round);
  return true;
}

bool FunctionBinder::bind(instr::Exchange &exchange) {
  exchange.what =
      exchange.what.resized([&](Size size) { return size.evaluate(values); });
  bindAll(exchange.from, exchange.to, exchange.scratch);
  return true;
}

bool FunctionBinder::bind(instr::Transfer &transfer) {
  bindAll(transfer.buffer, transfer.bytes, transfer.shape);
  return transfer.bytes > 0;
}

bool FunctionBinder::bind(instr::Group &group) {
  group.body = bind(group.body);
  return true;
}

bool FunctionBinder::bind(instr::Call &call) {
  const std::vector<FunctionVariant> &variants = callees.at(call.function);
  int64_t microBatch =
      variants.size() > 1 ? scalars.at(call.scalars.back()) : 0;
  call.function = std::prev(std::ranges::upper_bound(variants, microBatch, {},
                                                     &FunctionVariant::first))
                      ->function;
  call.arenaOffset = temporaries.at(call.arenaOffset).offset;
  bindField(call.buffers);
  return true;
}

bool FunctionBinder::bind(instr::For &loop) {
  bindField(loop.count);
  loop.body = bind(loop.body);
  return loop.count > 0;
}

bool FunctionBinder::bind(instr::While &loop) {
  bindField(loop.condition);
  loop.body = bind(loop.body);
  return true;
}

bool FunctionBinder::bind(instr::If &branch) {
  bindField(branch.condition);
  branch.thenBody = bind(branch.thenBody);
  branch.elseBody = bind(branch.elseBody);
  return true;
}

} // namespace distopt

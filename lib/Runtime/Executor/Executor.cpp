#include "Executor.h"

#include "distopt/Program/Describe.h"
#include "distopt/Support/Error.h"
#include "lib/Runtime/Device/CustomRoutine.h"

#include <algorithm>
#include <numeric>

namespace distopt {

static bool isAnywhere(const Instructions &body,
                       bool (*isWanted)(const Instruction &)) {
  return std::ranges::any_of(body, [&](const Instruction &instruction) {
    return isWanted(instruction) ||
           std::ranges::any_of(bodiesOf(instruction),
                               [&](const Instructions *inner) {
                                 return isAnywhere(*inner, isWanted);
                               });
  });
}

static bool callsTheHost(const Instruction &instruction) {
  const auto *call = std::get_if<instr::LibraryCall>(&instruction.op);
  return call && call->routine.isCustom();
}

void requireCapturable(const Manifest &manifest) {
  if (manifest.target != "cuda")
    throw Error("a CUDA graph needs the cuda back end");
  for (const Program &program : manifest.programs)
    for (const Function &function : program.functions) {
      if (isAnywhere(function.body, dependsOnData))
        throw Error("the program has a loop, a branch or a token dispatch that "
                    "the data decides, so its step cannot be a CUDA graph");
      if (isAnywhere(function.body, callsTheHost))
        throw Error("the program calls a custom op, whose memory a graph "
                    "would not keep, so its step cannot be a CUDA graph");
    }
}

Executor::Executor(const Manifest &manifest, int64_t rank,
                   const Kernels &kernels, Device &device,
                   Communicator &communicator, FlightRecorder &recorder)
    : manifest(manifest), at(manifest.mesh.coordinatesOf(rank)),
      program(manifest.programAt(at)), kernels(kernels), device(device),
      communicator(communicator), recorder(recorder),
      tensors(manifest.tensors.size()) {
  const Mesh &mesh = manifest.mesh;
  for (int64_t stage = 0; stage < mesh.numStages(); ++stage)
    peers.push_back(mesh.rankAt(mesh.moved(at, AxisKind::Stages, stage)));

  device.prepareQueues(program.streams,
                       FlightRecorder::kEvents + program.events);
  device.prepareKernels(kernels);
  for (const Function &function : program.functions) {
    registers.emplace_back(function.registers);
    prepare(function.body);
  }
  device.finishPreparing();
}

bool Executor::Binding::bind(const DeviceMemory &memory) {
  if (!identity.owner_before(memory) && !memory.owner_before(identity))
    return false;
  address = memory.get();
  identity = memory;
  return true;
}

void Executor::findLinks(const Instructions &body, Links &links) const {
  auto linkAllOf = [&](int group) {
    for (const Coordinates &member :
         manifest.mesh.group(at, manifest.groups.at(group))) {
      int64_t peer = manifest.mesh.rankAt(member);
      links.insert({{false, peer}, {true, peer}});
    }
  };
  for (const Instruction &instruction : body) {
    const auto *any = &instruction.op;
    if (const auto *transfer = std::get_if<instr::Transfer>(any)) {
      links.emplace(transfer->isSend, peers.at(transfer->stage));
    } else if (const auto *exchange = std::get_if<instr::Exchange>(any)) {
      for (const Exchanger &each : exchanges.at(exchange))
        for (const Message &message : each.transfers())
          links.emplace(message.isSend, message.peer);
    } else if (const auto *permute = std::get_if<instr::Permute>(any)) {
      if (auto [source, target] = partners.at(permute);
          source != manifest.mesh.rankAt(at))
        links.insert({{false, source}, {true, target}});
    } else if (const auto *collective = std::get_if<instr::Collective>(any);
               collective && collective->kind == CollectiveKind::AllToAll) {
      linkAllOf(collective->group);
    } else if (const auto *ragged = std::get_if<instr::RaggedAllToAll>(any)) {
      linkAllOf(ragged->group);
    }
    for (const Instructions *inner : bodiesOf(instruction))
      findLinks(*inner, links);
  }
}

void Executor::connect(std::vector<int> groupNumbers) {
  groups = std::move(groupNumbers);
  Links links;
  for (const Function &function : program.functions)
    findLinks(function.body, links);
  std::vector<Message> all;
  for (auto [isSend, peer] : links)
    all.push_back({isSend, peer});
  communicator.warmUp(all);
}

Coordinates Executor::atMicroBatch(int64_t microBatch) const {
  return manifest.mesh.moved(at, AxisKind::Time, microBatch);
}

static int64_t alignmentOf(const std::vector<Address> &operands, int64_t most) {
  for (const Address &operand : operands)
    most = std::gcd(most, operand.offset);
  return most;
}

void Executor::prepare(const Instructions &body) {
  const Mesh &mesh = manifest.mesh;
  auto runsOf = [&](const auto *op) {
    return op->microBatch ? mesh.numMicroBatches() : 1;
  };
  for (const Instruction &instruction : body) {
    const auto *any = &instruction.op;
    if (const auto *gemm = std::get_if<instr::Gemm>(any)) {
      if (gemm->shape.k > 0)
        gemms[gemm] = device.prepareGemm(
            gemm->shape, alignmentOf(gemm->operands(), kBufferAlignment));
    } else if (const auto *call = std::get_if<instr::LibraryCall>(any)) {
      Routine routine = call->routineAt(mesh, at);
      routine.alignment = alignmentOf(call->buffers, routine.alignment);
      routines[call] = routine.isCustom()
                           ? std::make_shared<CustomRoutine>(routine)
                           : device.prepareRoutine(routine);
    } else if (const auto *ragged = std::get_if<instr::RaggedAllToAll>(any)) {
      dispatches.try_emplace(ragged, manifest, *ragged, at);
    } else if (const auto *permute = std::get_if<instr::Permute>(any)) {
      const Axes &axes = manifest.groups.at(permute->group);
      std::vector<Coordinates> members = mesh.group(at, axes);
      const Shape &sources = permute->sources;
      int64_t own = mesh.coordinate(at, axes);
      partners[permute] = {
          mesh.rankAt(members[sources[own]]),
          mesh.rankAt(
              members[std::ranges::find(sources, own) - sources.begin()])};
    } else if (const auto *offset = std::get_if<instr::BlockOffset>(any)) {
      for (int64_t i = 0; i < runsOf(offset); ++i)
        offsets[offset].push_back(
            offset->factor.shardAt(mesh, atMicroBatch(i)).offset);
    } else if (const auto *exchange = std::get_if<instr::Exchange>(any)) {
      for (int64_t i = 0; i < runsOf(exchange); ++i)
        exchanges[exchange].emplace_back(mesh, *exchange, atMicroBatch(i));
    } else if (const auto *branch = std::get_if<instr::If>(any)) {
      lastStep.bodyRuns[&branch->thenBody] =
          lastStep.bodyRuns[&branch->elseBody] = 0;
    } else if (const auto *loop = std::get_if<instr::While>(any)) {
      lastStep.bodyRuns[&loop->body] = 0;
    }
    for (const Instructions *inner : bodiesOf(instruction))
      prepare(*inner);
  }
}

void Executor::issueStep() {
  lastStep.clear();
  run(program.functions.back().body, {registers.back(), arena.address});
}

void Executor::prepareGraph(bool isWanted) {
  if (!isWanted) {
    graph.reset();
  } else if (!graph && !tracer) {
    isCapturing = true;
    graph = device.capture([&] { issueStep(); });
    isCapturing = false;
  }
}

void Executor::step() {
  isMoved = false;
  if (graph && !tracer) {
    recorder.enterGraph();
    device.replay(*graph);
  } else {
    issueStep();
    recorder.enter({});
  }
  device.synchronize();
  if (tracer)
    tracer->endStep();
}

std::byte *Executor::resolve(const Address &address, const Frame &frame) const {
  if (address.base == Address::Base::Arena)
    return frame.arena + address.offset;
  if (address.base == Address::Base::Tensor)
    return tensors.at(address.index).address + address.offset;
  return frame.registers.at(address.index).address + address.offset;
}

bool Executor::holds(const Address &condition, const Frame &frame) {
  std::byte value{};
  device.download(&value, resolve(condition, frame), 1);
  return value != std::byte{0};
}

void Executor::countReceived(std::span<const Message> transfers) {
  for (const Message &message : transfers)
    lastStep.traffic.addReceived(message.isSend ? 0 : message.bytes);
}

void Executor::flushMessages(Stream stream) {
  countReceived(messages);
  if (!messages.empty())
    communicator.transfer(messages, stream);
  messages.clear();
}

/// A group's transfers run only at its end, so the group is one slice.
std::optional<Tracer::Slice> Executor::sliceOf(const Instruction &instruction,
                                               const Frame &frame) const {
  Tracer::Slice slice{&instruction};
  if (const auto *call = std::get_if<instr::Call>(&instruction.op)) {
    slice.function = &program.functions.at(call->function);
    if (slice.function->microBatch)
      slice.microBatch = frame.registers.at(call->scalars.back()).scalar;
  }
  bool isWork = std::visit(
      [](const auto &op) {
        return requires { op.stream; } && !requires { op.event; };
      },
      instruction.op);
  return !inGroup && (isWork || slice.function) ? std::optional(slice)
                                                : std::nullopt;
}

void Executor::run(const Instructions &body, const Frame &frame) {
  for (const Instruction &instruction : body) {
    // A group's transfers run only at its end, under the group's name.
    bool isOwnWork = !inGroup;
    if (isOwnWork)
      recorder.enter({&manifest, &instruction, frame.task, frame.microBatch});
    std::optional<Tracer::Slice> slice =
        tracer ? sliceOf(instruction, frame) : std::nullopt;
    if (tracer && slice)
      tracer->begin(*slice);
    std::visit([&](const auto &op) { this->run(op, frame); }, instruction.op);
    if (tracer && slice)
      tracer->end();
    if (isOwnWork && !isCapturing && communicates(instruction))
      recorder.noteIssued();
  }
}

void Executor::run(const instr::Constant &constant, const Frame &frame) {
  frame.registers.at(constant.result).scalar = constant.value;
}

void Executor::run(const instr::Add &add, const Frame &frame) {
  frame.registers.at(add.result).scalar =
      frame.registers.at(add.lhs).scalar + frame.registers.at(add.rhs).scalar;
}

void Executor::run(const instr::BlockOffset &offset, const Frame &frame) {
  frame.registers.at(offset.result).scalar = offsets.at(&offset).at(
      offset.microBatch ? frame.registers.at(*offset.microBatch).scalar : 0);
}

void Executor::run(const instr::Slot &slot, const Frame &frame) {
  frame.registers.at(slot.result).address =
      resolve(slot.ring, frame) +
      slot.offsetAt(frame.registers.at(slot.index).scalar);
}

void Executor::collectArguments(const auto &op, const Frame &frame) {
  buffers.clear();
  scalars.clear();
  for (const Address &buffer : op.buffers)
    buffers.push_back(resolve(buffer, frame));
  for (Register scalar : op.scalars)
    scalars.push_back(frame.registers.at(scalar).scalar);
}

void Executor::run(const instr::Launch &launch, const Frame &frame) {
  collectArguments(launch, frame);
  // The device refuses a kernel that the bundle lacks.
  if (launch.kernel < std::ssize(manifest.kernels))
    std::ranges::copy(manifest.kernels[launch.kernel].sizes,
                      std::back_inserter(scalars));
  device.launch(kernels, launch.kernel, buffers, scalars, launch.stream);
}

void Executor::run(const instr::LibraryCall &call, const Frame &frame) {
  collectArguments(call, frame);
  PreparedRoutine &prepared = *routines.at(&call);
  if (call.routine.isCustom())
    static_cast<CustomRoutine &>(prepared).function(
        {call.routine, buffers, device.gpu(),
         device.nativeStream(call.stream)});
  else
    device.call(prepared, buffers, scalars, call.stream);
}

void Executor::run(const instr::Gemm &gemm, const Frame &frame) {
  if (gemm.shape.k == 0)
    return;
  device.gemm(*gemms.at(&gemm),
              {resolve(gemm.a, frame), resolve(gemm.b, frame),
               resolve(gemm.c, frame),
               gemm.shape.hasBias ? resolve(gemm.bias, frame) : nullptr},
              gemm.stream);
}

void Executor::run(const instr::Copy &copy, const Frame &frame) {
  device.copy(resolve(copy.to, frame), resolve(copy.from, frame),
              StridedCopy::contiguous(copy.bytes), copy.stream);
}

void Executor::run(const instr::Collective &collective, const Frame &frame) {
  lastStep.traffic.addCollective(
      collective.kind, sizeOf(manifest.groups.at(collective.group)),
      collective.totalCount() * byteWidth(collective.type));
  auto callFor = [&](const auto &part) -> CollectiveCall {
    return {collective.kind,
            groups.at(collective.group),
            collective.type,
            collective.reduction,
            part.count,
            resolve(part.from, frame),
            resolve(part.to, frame)};
  };
  if (collective.others.empty())
    return communicator.collective(callFor(collective), collective.stream);
  calls.assign(1, callFor(collective));
  std::ranges::transform(collective.others, std::back_inserter(calls), callFor);
  communicator.coalesce(calls, collective.stream);
}

void Executor::run(const instr::Permute &permute, const Frame &frame) {
  auto [source, target] = partners.at(&permute);
  std::byte *from = resolve(permute.from, frame),
            *to = resolve(permute.to, frame);
  if (source == manifest.mesh.rankAt(at))
    return device.copy(to, from, StridedCopy::contiguous(permute.bytes),
                       permute.stream);
  messages.push_back({/*isSend=*/true, target, from, permute.bytes});
  messages.push_back({/*isSend=*/false, source, to, permute.bytes});
  flushMessages(permute.stream);
}

void Executor::run(const instr::RaggedAllToAll &ragged, const Frame &frame) {
  TokenExchanger &exchanger = dispatches.at(&ragged);
  exchanger.run(device,
                {resolve(ragged.from, frame), resolve(ragged.to, frame),
                 resolve(ragged.counts, frame),
                 ragged.round ? resolve(*ragged.round, frame) : nullptr},
                messages);
  flushMessages(ragged.stream);
  if (!ragged.round) {
    lastStep.mostRows += static_cast<double>(exchanger.mostRows);
    lastStep.meanRows += exchanger.meanRows;
  }
}

void Executor::run(const instr::Exchange &exchange, const Frame &frame) {
  Exchanger &exchanger = exchanges.at(&exchange).at(
      exchange.microBatch ? frame.registers.at(*exchange.microBatch).scalar
                          : 0);
  countReceived(exchanger.transfers());
  exchanger.run(device, communicator,
                {resolve(exchange.from, frame), resolve(exchange.to, frame),
                 resolve(exchange.scratch, frame)},
                exchange.stream);
}

void Executor::run(const instr::Transfer &transfer, const Frame &frame) {
  messages.push_back({transfer.isSend, peers.at(transfer.stage),
                      resolve(transfer.buffer, frame), transfer.bytes});
  if (!inGroup)
    flushMessages(transfer.stream);
}

void Executor::run(const instr::Group &group, const Frame &frame) {
  inGroup = true;
  run(group.body, frame);
  inGroup = false;
  flushMessages(group.stream);
}

void Executor::run(const instr::Event &event, const Frame &) {
  int number = FlightRecorder::kEvents + event.event;
  if (event.isRecord)
    device.record(number, event.stream);
  else
    device.wait(number, event.stream);
}

void Executor::run(const instr::Call &call, const Frame &frame) {
  const Function &function = program.functions.at(call.function);
  Frame callee{registers.at(call.function), frame.arena + call.arenaOffset,
               &function, frame.microBatch};
  size_t next = 0;
  for (const Address &buffer : call.buffers)
    callee.registers.at(next++).address = resolve(buffer, frame);
  for (Register scalar : call.scalars)
    callee.registers.at(next++).scalar = frame.registers.at(scalar).scalar;
  if (function.microBatch)
    callee.microBatch = callee.registers.at(*function.microBatch).scalar;
  run(function.body, callee);
}

void Executor::run(const instr::For &loop, const Frame &frame) {
  for (int64_t index = 0; index < loop.count; ++index) {
    frame.registers.at(loop.index).scalar = index * loop.stride;
    run(loop.body, frame);
  }
}

void Executor::run(const instr::While &loop, const Frame &frame) {
  for (; holds(loop.condition, frame); ++lastStep.bodyRuns.at(&loop.body)) {
    lastStep.extraRounds += loop.isUnlikely ? 1 : 0;
    run(loop.body, frame);
  }
}

void Executor::run(const instr::If &branch, const Frame &frame) {
  const Instructions &body =
      holds(branch.condition, frame) ? branch.thenBody : branch.elseBody;
  ++lastStep.bodyRuns.at(&body);
  run(body, frame);
}

} // namespace distopt

#include "InstructionCosts.h"

#include "distopt/Program/Describe.h"

namespace distopt {

InstructionCosts::InstructionCosts(const Manifest &manifest,
                                   const CostModel &model, int64_t stage)
    : manifest(manifest), model(model), stage(stage),
      first(manifest.mesh.moved(Coordinates(manifest.mesh.axes.size()),
                                AxisKind::Stages, stage)),
      program(manifest.programAt(first)) {}

Routine busiestRoutineOf(const instr::LibraryCall &call) {
  Routine routine = call.routine;
  for (const auto &[key, values] : call.byRank)
    routine.attributes[key] = values.back();
  return routine;
}

Coordinates InstructionCosts::last() const {
  Coordinates at;
  for (Interval range : program.ranks)
    at.push_back(range.end() - 1);
  return manifest.mesh.moved(at, AxisKind::Time, 0);
}

GroupPlacement InstructionCosts::placementOf(const Axes &axes) {
  auto [entry, isNew] = placements.try_emplace(axes);
  if (isNew)
    entry->second =
        GroupPlacement::of(model.cluster, manifest.mesh, axes, stage);
  return entry->second;
}

InstructionCosts::Call
InstructionCosts::price(const instr::Collective &collective) {
  const Axes &axes = manifest.groups.at(collective.group);
  double members = sizeOf(axes);
  bool isAllReduce = collective.kind == CollectiveKind::AllReduce;
  double bytes = collective.totalCount() * byteWidth(collective.type) *
                 (isAllReduce ? 1 : members);
  return {std::string(toString(collective.kind)), axes,
          (isAllReduce ? 2 : 1) * bytes * (members - 1) / members,
          model.collective(collective.kind, bytes, placementOf(axes))};
}

InstructionCosts::Call InstructionCosts::price(const instr::Permute &permute) {
  const Axes &axes = manifest.groups.at(permute.group);
  double bytes = permute.bytes;
  return {"permute", axes, bytes,
          model.transfer(bytes, placementOf(axes).nodes > 1)};
}

InstructionCosts::Call
InstructionCosts::price(const instr::RaggedAllToAll &ragged) {
  const Axes &axes = manifest.groups.at(ragged.group);
  double members = sizeOf(axes),
         bytes = static_cast<double>(ragged.load) * ragged.rowBytes;
  return {"ragged_all_to_all", axes, bytes * (members - 1) / members,
          model.raggedAllToAll(bytes, placementOf(axes))};
}

/// Returns the axes along which an exchange moves data.
static Axes axesOf(const Mesh &mesh, const Exchange &exchange) {
  Axes changed, sharding, all;
  for (int index = 0; index < std::ssize(mesh.axes); ++index) {
    if (mesh.axes[index].kind != AxisKind::Space)
      continue;
    Axes axis{all.emplace_back(mesh.axis(index))};
    if (!overlaps(exchange.source.shardingAxes(), axis))
      continue;
    sharding.push_back(axis[0]);
    if (exchange.source.only(axis) != exchange.target.only(axis))
      changed.push_back(axis[0]);
  }
  if (exchange.sourceMesh || exchange.targetMesh)
    return all;
  return changed.empty() ? sharding : changed;
}

InstructionCosts::Call
InstructionCosts::price(const instr::Exchange &exchange) {
  const Mesh &mesh = manifest.mesh;
  Axes axes = axesOf(mesh, exchange.what);
  // A rank at one end of a shifted dim has no neighbour to fetch from.
  double bytes =
      byteWidth(exchange.type) * std::max(exchange.what.missing(mesh, first),
                                          exchange.what.missing(mesh, last()));
  return {"exchange", axes, bytes, model.exchange(bytes, placementOf(axes))};
}

InstructionCosts::Call
InstructionCosts::price(const instr::Transfer &transfer) const {
  const Mesh &mesh = manifest.mesh;
  auto crossesNodes = [&](const Coordinates &at) {
    Coordinates peer = mesh.moved(at, AxisKind::Stages, transfer.stage);
    return model.cluster.nodeOf(mesh.rankAt(at)) !=
           model.cluster.nodeOf(mesh.rankAt(peer));
  };
  double bytes = transfer.bytes;
  return {transfer.isSend ? "send" : "receive",
          {mesh.find(AxisKind::Stages).value()},
          bytes,
          model.transfer(bytes, crossesNodes(first) || crossesNodes(last()))};
}

const InstructionCosts::Call *
InstructionCosts::callOf(const Instruction &instruction) {
  return std::visit(
      [&]<typename Op>(const Op &op) -> const Call * {
        if constexpr (instr::OfKind<Op, instr::Kind::Communication>) {
          auto [entry, isNew] = calls.try_emplace(&instruction);
          if (isNew)
            entry->second = price(op);
          return &entry->second;
        }
        return nullptr;
      },
      instruction.op);
}

double InstructionCosts::secondsOf(const instr::Launch &launch,
                                   const std::vector<Extent> &extents) const {
  double spanned = 0, offloaded = 0;
  for (size_t i = 0; i < extents.size(); ++i) {
    const Address &buffer = launch.buffers.at(i);
    spanned += extents[i].bytes;
    if (buffer.base == Address::Base::Tensor &&
        manifest.tensors.at(buffer.index).offloaded)
      offloaded += extents[i].bytes;
  }
  KernelWork work = launch.kernel < std::ssize(manifest.work)
                        ? manifest.work.at(launch.kernel)
                        : KernelWork{std::llround(spanned)};
  return model.kernel(work.bytes, work.operations, work.serialSteps) +
         model.overHostLink(offloaded);
}

double InstructionCosts::secondsOf(const instr::Gemm &gemm,
                                   const std::vector<Extent> &) const {
  return model.gemm(gemm.shape);
}

double InstructionCosts::secondsOf(const instr::LibraryCall &call,
                                   const std::vector<Extent> &) const {
  return model.routine(busiestRoutineOf(call));
}

double InstructionCosts::secondsOf(const instr::Copy &copy,
                                   const std::vector<Extent> &) const {
  return model.kernel(2.0 * copy.bytes);
}

double InstructionCosts::computeOf(const Instruction &instruction) const {
  return std::visit(
      [&]<typename Op>(const Op &op) -> double {
        if constexpr (instr::OfKind<Op, instr::Kind::Compute>)
          return secondsOf(op, instruction.extents);
        return 0;
      },
      instruction.op);
}

} // namespace distopt

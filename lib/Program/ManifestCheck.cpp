#include "distopt/Program/Manifest.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Limits.h"

#include <algorithm>

namespace distopt {
namespace {

constexpr int64_t kMaxRegisters = 1 << 24;

void requireBelow(int64_t number, int64_t end, const char *what) {
  if (number < 0 || number >= end)
    throw Error(what, " is ", number, ", which is out of range");
}

void requireMesh(const Mesh &mesh) {
  if (std::optional<std::string> why = mesh.whyInvalid())
    throw Error(*why);
}

void requireAxes(const Axes &axes, const Mesh &mesh) {
  Axes earlier;
  for (const Axis &axis : axes) {
    requireBelow(axis.index, std::ssize(mesh.axes), "a mesh axis");
    if (axis.major < 1 || axis.size < 1 ||
        mesh.axes[axis.index].size % product(Shape{axis.major, axis.size}) !=
            0 ||
        overlaps(earlier, axis))
      throw Error("a part of axis ", axis.index, " is invalid, or used twice");
    earlier.push_back(axis);
  }
}

void requireLayout(const Layout &layout, const Mesh &mesh) {
  requireMesh(mesh);
  if (!isWithinLimits(layout.shape().typical()))
    throw Error("a tensor is past the limit on its dims or size");
  Axes axes = layout.partial;
  for (const DimLayout &dim : layout.dims)
    for (const Factor &digit : dim.digits())
      axes.insert(axes.end(), digit.axes.begin(), digit.axes.end());
  requireAxes(axes, mesh);
}

/// Checks the instructions of the function number `caller`.
struct InstructionCheck {
  const Manifest &manifest;
  int64_t caller;

  void check(const Instructions &body) const {
    for (const Instruction &instruction : body) {
      std::visit(*this, instruction.op);
      for (const Instructions *inner : bodiesOf(instruction))
        check(*inner);
    }
  }

  // These instructions name nothing in the manifest.
  void operator()(const instr::Constant &) const {}
  void operator()(const instr::Add &) const {}
  void operator()(const instr::Gemm &) const {}
  void operator()(const instr::Copy &) const {}
  void operator()(const instr::Group &) const {}
  void operator()(const instr::Event &) const {}
  void operator()(const instr::For &) const {}
  void operator()(const instr::While &) const {}
  void operator()(const instr::If &) const {}

  void operator()(const instr::BlockOffset &offset) const {
    requireBelow(offset.factor.size, limits::kTensorElements + 1, "a size");
    requireAxes(offset.factor.axes, manifest.mesh);
  }
  void operator()(const instr::Slot &slot) const {
    requireBelow(std::max<int64_t>(slot.slots, 0) - 1, kMaxRegisters,
                 "a ring's last slot");
    for (int64_t entry : slot.table)
      requireBelow(entry, slot.slots, "a slot");
  }
  void operator()(const instr::Launch &launch) const {
    requireBelow(launch.kernel, std::ssize(manifest.kernels), "a kernel");
  }
  void operator()(const instr::Collective &collective) const {
    requireBelow(collective.group, std::ssize(manifest.groups), "a group");
    requireBelow(collective.count, limits::kTensorElements + 1, "a count");
    for (const instr::Collective::Part &part : collective.others)
      requireBelow(part.count, limits::kTensorElements + 1, "a count");
  }
  void operator()(const instr::LibraryCall &call) const {
    requireAxes(call.axes, manifest.mesh);
    for (const auto &[key, values] : call.byRank)
      if (std::ssize(values) != sizeOf(call.axes))
        throw Error("the attribute ", key, " lacks a value for some rank");
    if (call.buffers.size() !=
        call.routine.views.size() + (call.routine.workspaceBytes > 0 ? 1 : 0))
      throw Error("a library call lacks an address for some view");
    if (std::optional<std::string> why = call.routine.whyInvalid())
      throw Error(*why);
  }
  void operator()(const instr::Permute &permute) const {
    requireBelow(permute.group, std::ssize(manifest.groups), "a group");
    if (std::ssize(permute.sources) != sizeOf(manifest.groups[permute.group]) ||
        !isPermutation(permute.sources))
      throw Error("the sources of a permute are not the members of its group");
  }
  void operator()(const instr::RaggedAllToAll &ragged) const {
    requireBelow(ragged.group, std::ssize(manifest.groups), "a group");
    requireBelow(ragged.slots, kMaxRegisters, "a count of experts");
    for (int64_t size :
         {ragged.rowBytes, ragged.ownRows, ragged.capacity, ragged.load})
      requireBelow(size, limits::kTensorElements + 1, "a size");
  }
  void operator()(const instr::Exchange &exchange) const {
    const Exchange &what = exchange.what;
    requireLayout(what.source, what.sourceMesh.value_or(manifest.mesh));
    requireLayout(what.target, what.targetMesh.value_or(manifest.mesh));
  }
  void operator()(const instr::Transfer &transfer) const {
    requireBelow(transfer.stage, manifest.mesh.numStages(), "a stage");
  }
  void operator()(const instr::Call &call) const {
    requireBelow(call.function, caller, "a function");
  }
};

void requireProgram(const Program &program, const Manifest &manifest) {
  const std::vector<MeshAxis> &axes = manifest.mesh.axes;
  if (program.functions.empty() || program.ranks.size() != axes.size())
    throw Error("a program has no function, or no range for each mesh axis");
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    Interval range = program.ranks[axis];
    requireBelow(range.offset, axes[axis].size, "a coordinate");
    requireBelow(range.size, axes[axis].size - range.offset + 1, "a range");
  }
  requireBelow(program.arenaBytes, limits::kProgramBytes, "an arena's size");
  requireBelow(program.streams, kMaxRegisters, "a count of streams");
  requireBelow(program.events, kMaxRegisters, "a count of events");
  for (int64_t number = 0; const Function &function : program.functions) {
    requireBelow(function.registers, kMaxRegisters, "a count of registers");
    if (function.microBatch)
      requireBelow(*function.microBatch, function.registers, "a register");
    for (const Address &sum : function.accumulators) {
      requireBelow(sum.index, function.registers, "a sum's register");
      requireBelow(sum.offset, limits::kProgramBytes, "a sum's offset");
    }
    InstructionCheck{manifest, number++}.check(function.body);
  }
}

} // namespace

void requireWellFormed(const Manifest &manifest) {
  requireMesh(manifest.mesh);
  if (!manifest.mesh.isGlobal())
    throw Error("its mesh lacks some ranks");
  for (const TensorInfo &tensor : manifest.tensors) {
    requireLayout(tensor.layout, manifest.meshOf(tensor));
    for (int64_t stage : tensor.stages)
      requireBelow(stage, manifest.mesh.numStages(), "a stage");
    if (tensor.hasRows && tensor.layout.dims.empty())
      throw Error("a tensor with rows has no dims");
    if (tensor.check &&
        (tensor.type != DType::I64 || !tensor.layout.dims.empty()))
      throw Error("a check is not an i64 scalar");
  }
  for (const Axes &group : manifest.groups)
    requireAxes(group, manifest.mesh);
  // Named sizes are checked each time that they are bound.
  if (manifest.named.empty())
    for (const Program &program : manifest.programs)
      requireProgram(program, manifest);
}

} // namespace distopt

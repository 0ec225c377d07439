#ifndef DISTOPT_PROGRAM_MANIFEST_H
#define DISTOPT_PROGRAM_MANIFEST_H

#include "distopt/Program/Instructions.h"
#include "distopt/Program/Role.h"
#include "distopt/Program/SizeTable.h"
#include "distopt/Schedule/Actions.h"

namespace distopt {

/// Whether the role is that of weights or state, which pass from each step to
/// the next.
constexpr bool isKept(Role role) {
  return role == Role::Parameter || role == Role::Frozen || role == Role::State;
}

/// A tensor that outlives a step, or that the host writes or reads.
struct TensorInfo {
  std::string name;
  /// Other names of the same tensor, as tied weights have.
  std::vector<std::string> aliases;
  Role role = Role::Input;
  DType type = DType::F32;
  Layout layout;
  /// The mesh of `layout`, if that is not the program's.
  std::optional<Mesh> mesh;
  /// The stages that hold it.
  std::vector<int64_t> stages;
  /// Whether a step writes it.
  bool written = false;
  /// Whether it lives in the host's memory, where kernels reach it.
  bool offloaded = false;
  /// The name of a tensor of the same values in another type, as master weights
  /// and their 16-bit copies are. What the host gives that one, this gets too.
  std::optional<std::string> copyOf;
  /// The parameter whose optimizer state or 16-bit copy it is, and the
  /// parameter whose gradient it is.
  std::optional<std::string> stateOf, gradientOf;
  std::optional<Initializer> initializer;
  /// For integers that index something: they are in [0, `bound`), or equal
  /// to `ignored`.
  std::optional<int64_t> bound;
  std::optional<int64_t> ignored;
  /// Whether it is an input whose dim 0 is the batch's rows. All rows share
  /// any other input.
  bool hasRows = false;
  /// Of a result that is a check: the error of a step in which it is not zero.
  std::optional<std::string> check;

  bool isHeldBy(int64_t stage) const;
  /// Whether it is the 16-bit copy of a parameter, which the model reads.
  bool isRoundedWeight() const {
    return stateOf && copyOf && byteWidth(type) == 2;
  }
  /// Whether it is the sum of a parameter's gradients since the last update.
  /// Like PyTorch's `.grad`, such a sum is no part of a checkpoint.
  bool isAccumulator() const { return gradientOf && role == Role::State; }
  /// The size of the global tensor.
  int64_t bytes() const { return product(layout.shape()) * byteWidth(type); }
};

/// The code of all ranks of one stage whose shards have the same shapes.
struct Program {
  /// For each mesh axis, the coordinates of those ranks.
  std::vector<Interval> ranks;
  /// A step runs the last function. A function calls only earlier ones.
  std::vector<Function> functions;
  int64_t arenaBytes = 0;
  int streams = 1;
  int events = 0;

  bool runsAt(const Coordinates &at) const;
};

/// What a device needs to know to launch a generated kernel.
struct KernelInfo {
  std::string name;
  /// How many independent items the kernel has. A CPU kernel is called with a
  /// range of them. A CUDA kernel is launched with one block for each.
  int64_t items = 1;
  /// On the CPU, the elements that one item works on, weighted by the length of
  /// the kernel's body. A device judges by it whether threads pay. On CUDA, the
  /// threads in a block.
  int64_t itemSize = 1;
  /// The sizes that the kernel takes after the scalars of a launch.
  Shape sizes;
};

/// What one launch of a kernel does, for the cost model.
struct KernelWork {
  int64_t bytes = 0;
  /// An addition counts as one.
  int64_t operations = 0;
  /// How many steps each thread takes one after another, each reading what the
  /// step before has written, as in a scan.
  int64_t serialSteps = 0;
};

/// Why ranks communicate.
struct Cause {
  /// The model's op that makes the partial values, or that needs the data.
  std::string op, module;
  /// That op's place in the source; no file if it has none.
  std::string file;
  unsigned line = 0, column = 0;
  /// The plan's entry, or the two things that conflict.
  std::string reason;
  bool isConflict = false;

  auto operator<=>(const Cause &) const = default;
};

/// Everything about a compiled program but its kernels' code.
struct Manifest {
  /// Version 1 is read too. It lacks the tensors' `hasRows`, `check`, `stateOf`
  /// and `gradientOf`.
  static constexpr int kFormatVersion = 2;

  /// `cpu` or `cuda`.
  std::string target;
  /// For CUDA, such as `sm_90`. For the CPU, the target triple's first part.
  std::string arch;
  /// The CPU features that the kernels use, by LLVM's names.
  std::vector<std::string> cpuFeatures;
  /// The plan with everything filled in, as JSON; `null` without one.
  std::string plan = "null";
  uint64_t seed = 0;

  Mesh mesh;
  Schedule schedule;
  std::vector<TensorInfo> tensors;
  /// The axes that each collective group spans.
  std::vector<Axes> groups;
  std::vector<KernelInfo> kernels;
  std::vector<Program> programs;
  SizeTable named;

  /// Only reports read these. `work` goes by the kernels' numbers, and
  /// `runnersUp` is the JSON of the other plans that a search has tried.
  std::vector<KernelWork> work;
  std::vector<Cause> causes;
  std::string runnersUp = "null";
  /// The matmul work of a step on one device with nothing recomputed, or 0 if
  /// that is not known.
  double modelFlops = 0;
  /// Why the step has an extra forward pass, or empty if it has none.
  std::string prepass;
  /// Why some of the source's named sizes have become numbers, or empty.
  std::string whyStatic;

  const Program &programAt(const Coordinates &at) const;
  const Mesh &meshOf(const TensorInfo &tensor) const {
    return tensor.mesh ? *tensor.mesh : mesh;
  }
  /// Where a rank is on the tensor's mesh, if it holds the tensor.
  std::optional<Coordinates> positionOf(const TensorInfo &tensor,
                                        int64_t rank) const;
  /// The size of a rank's shard.
  int64_t bytesOf(const TensorInfo &tensor, int64_t rank) const;
  /// The tensor with that name or alias, or null.
  const TensorInfo *findTensor(std::string_view name) const;
  /// Whether a step changes any parameter.
  bool trains() const;

  std::string toJson() const;
  /// Errors name `place`.
  static Manifest fromJson(std::string_view text, const std::string &place);
};

/// Throws an `Error` unless the manifest's meshes, layouts and sizes are valid,
/// and its numbers name things that it has. That does not make it safe to run:
/// its addresses, like its kernels, are code.
void requireWellFormed(const Manifest &manifest);

} // namespace distopt

#endif // DISTOPT_PROGRAM_MANIFEST_H

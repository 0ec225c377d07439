#ifndef DISTOPT_LIB_PROGRAM_FUNCTIONBINDER_H
#define DISTOPT_LIB_PROGRAM_FUNCTIONBINDER_H

#include "distopt/Program/Manifest.h"

#include <unordered_map>

namespace distopt {

/// The kernels of a bound manifest. A kernel of the source is there once for
/// each list of sizes that it is launched with.
struct BoundKernels {
  std::vector<KernelInfo> kernels;
  std::vector<KernelWork> work;
  /// The number that each kernel has in the source.
  std::vector<int> origins;
  std::map<Shape, int> numbers;
};

/// A bound function that serves the micro-batches from `first` on.
struct FunctionVariant {
  int64_t first = 0;
  int function = 0;
  int64_t arenaBytes = 0;
};

/// The variants of each function of a source program.
using FunctionVariants = std::vector<std::vector<FunctionVariant>>;

/// Binds functions for the rank and the micro-batch at `at`, whose coordinates
/// are among the `values`.
class FunctionBinder {
public:
  FunctionBinder(const Manifest &source, SymbolValues values, Coordinates at,
                 const FunctionVariants &callees, BoundKernels &kernels);

  /// Returns the function and the size of its arena.
  std::pair<Function, int64_t> bind(const Function &function);

private:
  int64_t valueOf(int64_t number);
  template <typename... Fields>
  void bindAll(Fields &...fields) {
    (bindField(fields), ...);
  }
  void bindField(int64_t &number) { number = valueOf(number); }
  void bindField(Address &address);
  void bindField(GemmShape::Matrix &matrix);

  void bindField(instr::Collective::Part &part);
  void bindField(Extent &extent);
  template <typename Element>
  void bindField(std::vector<Element> &list) {
    for (Element &each : list)
      bindField(each);
  }

  void bindRoutineOf(instr::LibraryCall &call);
  int64_t workspaceOf(instr::LibraryCall call);
  void sizeTemporaries(const Instructions &body,
                       std::vector<Lifetime> &buffers);
  bool callsVariants(const Instructions &body) const;
  void append(const Instructions &body, Instructions &bound);
  Instructions bind(const Instructions &body);

  /// Each of these returns whether the instruction has anything left to do.
  bool bind(instr::Constant &constant);
  bool bind(instr::Add &add);
  bool bind(instr::BlockOffset &offset);
  bool bind(instr::Slot &slot);
  bool bind(instr::Launch &launch);
  bool bind(instr::Gemm &gemm);
  bool bind(instr::LibraryCall &call);
  bool bind(instr::Copy &copy);
  bool bind(instr::Collective &collective);
  bool bind(instr::Permute &permute);
  bool bind(instr::RaggedAllToAll &ragged);
  bool bind(instr::Exchange &exchange);
  bool bind(instr::Transfer &transfer);
  bool bind(instr::Group &group);
  static bool bind(instr::Event &) { return true; }
  bool bind(instr::Call &call);
  bool bind(instr::For &loop);
  bool bind(instr::While &loop);
  bool bind(instr::If &branch);

  const Manifest &source;
  SymbolValues values;
  Coordinates at;
  const FunctionVariants &callees;
  BoundKernels &kernels;
  std::unordered_map<int64_t, int64_t> evaluated;
  /// Of the function in hand: its temporaries, and the scalars that are known.
  std::vector<Lifetime> temporaries;
  std::map<Register, int64_t> scalars;
};

} // namespace distopt

#endif // DISTOPT_LIB_PROGRAM_FUNCTIONBINDER_H

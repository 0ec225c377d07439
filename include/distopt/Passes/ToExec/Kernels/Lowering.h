#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_LOWERING_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_LOWERING_H

#include "distopt/Exec/KernelTable.h"
#include "distopt/Passes/ToExec/Kernels/LoopSpace.h"

namespace distopt::exec {

class LaunchQueue;

/// A tensor in memory, dense and row-major.
struct Buffer {
  mlir::Value base;
  /// The offset from `base`, in bytes.
  Size offset = 0;
  mlir::RankedTensorType type;

  bool isEmpty() const { return dist::numElementsOf(type) == 0; }
  bool isAt(const Buffer &other) const {
    return base == other.base && offset == other.offset;
  }
  Buffer as(mlir::Type other) const {
    return {base, offset, llvm::cast<mlir::RankedTensorType>(other)};
  }
};

/// The kernels and literals of one program, each kept once.
class ProgramSymbols {
public:
  explicit ProgramSymbols(mlir::ModuleOp program) : program(program) {}

  /// Takes a kernel that is in no module, and returns the one to launch.
  mlir::func::FuncOp addKernel(mlir::func::FuncOp kernel);
  TensorOp addLiteral(mlir::ElementsAttr value);

private:
  mlir::ModuleOp program;
  KernelTable table;
  llvm::DenseMap<mlir::Attribute, TensorOp> literals;
};

/// The bufferizer, which lowers one function on tensors to `exec` ops on
/// buffers.
///
/// A tensor gets a buffer if its op fills one, if it is marked `exec.fusion`,
/// or when some op asks for one. Any other tensor is computed inside the
/// kernels that use it.
class Lowering {
public:
  /// New ops go where `builder` points. `microBatch` may be null.
  Lowering(const mlir::OpBuilder &builder, ProgramSymbols &symbols,
           mlir::Value microBatch);

  /// Every op must have a lowering. A result's buffer may be that of an
  /// argument, which it then updates.
  void run(mlir::Block &body, llvm::ArrayRef<Buffer> arguments,
           llvm::ArrayRef<Buffer> results);

  // The rest is for the ops' own lowerings.

  mlir::ImplicitLocOpBuilder &builder() { return ops; }
  ProgramSymbols &symbols() { return programSymbols; }
  LaunchQueue &launches() { return *queue; }
  mlir::Value microBatch() const { return runningMicroBatch; }
  /// The op that is being lowered.
  mlir::Operation *current() const { return running; }

  /// Lowers the body of a loop or a branch into a block of an `exec` op.
  void runInside(mlir::Block &into, mlir::Block &body,
                 llvm::ArrayRef<Buffer> arguments,
                 llvm::ArrayRef<Buffer> results);

  std::optional<Buffer> findBuffer(mlir::Value tensor) const;
  /// Computes the tensor into a buffer if it has none yet.
  Buffer bufferOf(mlir::Value tensor);
  Buffer allocate(mlir::RankedTensorType type);
  Buffer literal(mlir::ElementsAttr value);

  /// Returns the buffer into which to write a result. No operand overlaps it.
  Buffer define(mlir::Value result);
  /// Whether `result` is to replace the argument `start`, which has no other
  /// use, so that the argument can be updated in place.
  bool replaces(mlir::Value result, mlir::Value start) const;
  /// Whether `defineFrom` would give `result` the buffer of `start`, with no
  /// copy.
  bool canUpdate(mlir::Value result, mlir::Value start) const;
  /// Returns the buffer of a result, which holds the elements of `start` to
  /// begin with.
  Buffer defineFrom(mlir::Value result, mlir::Value start);
  /// Has `write` fill a buffer of the compute type, and rounds that to the
  /// result's type if it differs.
  void defineWide(mlir::Value result, llvm::function_ref<void(Buffer)> write);

  void fill(Buffer to, mlir::TypedAttr value);
  /// Fills the result of a sum with zeros just when the sum has no `terms`. A
  /// library is not called then, as on a rank that has no rows.
  void clearIfNoTerms(Buffer sum, Size terms);
  void assign(Buffer to, mlir::Value tensor);
  mlir::Value view(Buffer buffer, Size element, llvm::ArrayRef<Size> sizes,
                   llvm::ArrayRef<Size> strides);
  mlir::Value flatView(Buffer buffer);

private:
  struct Destination {
    Buffer buffer;
    /// The argument that this buffer holds on entry, if any, and the last op to
    /// read that argument.
    mlir::Value overwritten;
    mlir::Operation *lastReader = nullptr;
  };

  mlir::Operation *fusionRootOf(mlir::Operation *op) const;
  llvm::SmallVector<mlir::Operation *> readersOf(mlir::Value tensor) const;
  bool isSpentProduct(mlir::Value tensor) const;
  llvm::SmallVector<mlir::Value> spentInputsOf(mlir::Value result) const;
  /// If the running op is itself the last reader of what a buffer holds,
  /// `mayOverwrite` decides whether to write there. It may be null.
  Buffer define(mlir::Value result,
                llvm::function_ref<bool(Buffer)> mayOverwrite);
  void storeTogether(llvm::ArrayRef<mlir::Operation *> group);
  bool isTemporary(const Buffer &buffer) const;
  bool isReusable(mlir::Value start) const;
  void copy(Buffer to, Buffer from);
  void storeResults(mlir::ValueRange values, llvm::ArrayRef<Buffer> results);

  mlir::ImplicitLocOpBuilder ops;
  ProgramSymbols &programSymbols;
  mlir::Value runningMicroBatch;
  mlir::Operation *running = nullptr;
  /// Set for as long as `run` runs.
  LaunchQueue *queue = nullptr;
  llvm::DenseMap<mlir::Value, Buffer> buffers;
  llvm::DenseMap<mlir::Value, Destination> destinations;
  /// The matmuls' results whose buffers other tensors have taken.
  llvm::DenseSet<mlir::Value> spent;
  /// The ops that one kernel stores, keyed by their `exec.fusion`.
  llvm::DenseMap<mlir::Attribute, llvm::SmallVector<mlir::Operation *>> groups;
};

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_LOWERING_H

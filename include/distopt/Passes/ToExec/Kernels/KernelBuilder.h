#ifndef DISTOPT_PASSES_TOEXEC_KERNELS_KERNELBUILDER_H
#define DISTOPT_PASSES_TOEXEC_KERNELS_KERNELBUILDER_H

#include "distopt/Passes/ToExec/Kernels/Lowering.h"

namespace distopt::exec {

/// A position in a buffer, in elements.
struct Access {
  Buffer buffer;
  Index position;
};

/// A kernel under construction: what it does in one iteration, before its loops
/// are put in order. Each `placeholder` is an argument of `body`, which is
/// replaced when the kernel is emitted.
struct KernelDraft {
  struct Read {
    Access access;
    mlir::Value placeholder;
  };
  struct Write {
    Access access;
    mlir::Value value;
  };
  /// A buffer that the body loads from or stores to at an index that it
  /// computes, as a gather does. Reads and writes are strided instead.
  struct IndexedBuffer {
    Buffer buffer;
    mlir::Value placeholder;
  };

  LoopSpace space;
  std::unique_ptr<mlir::Block> body = std::make_unique<mlir::Block>();
  std::vector<Read> reads;
  std::vector<Write> writes;
  std::vector<IndexedBuffer> indexedBuffers;
  /// The linear functions of the loops, and the scalars of the calling
  /// function, that the body uses. Each comes with its placeholder.
  std::vector<std::pair<Index, mlir::Value>> positions;
  std::vector<std::pair<mlir::Value, mlir::Value>> scalars;
  /// If set, the one write is a reduction over the sequential loops.
  std::optional<Reduction> reduction;

  /// Orders the loops and queues the draft, to become a `linalg` kernel or a
  /// section of one.
  void launch(Lowering &lowering, Size flops);
};

/// Builds one kernel from the elements that it is asked for. An element of a
/// tensor that has no buffer is computed on the spot by the tensor's op, which
/// is how ops fuse. Scalars are of their tensor's compute type.
class KernelBuilder {
public:
  explicit KernelBuilder(Lowering &lowering);

  Lowering &lowering() { return owner; }
  /// Builds scalar ops in the innermost loop.
  mlir::ImplicitLocOpBuilder &body() { return ops; }
  const LoopSpace &space() const { return draft.space; }

  /// Adds a loop for each dim of `shape`, and returns their indices. The loops
  /// of the dims in `sequential` run in order.
  Indices addLoops(llvm::ArrayRef<Size> shape,
                   llvm::ArrayRef<int64_t> sequential = {});
  /// The inverse of `flatten`.
  Indices unflatten(Index flat, llvm::ArrayRef<Size> shape);
  /// Returns the index as an i64 of the body.
  mlir::Value valueOf(const Index &index);
  /// Passes in an i64 of the calling function.
  mlir::Value scalarArgument(mlir::Value scalar);

  mlir::Value element(mlir::Value tensor, const Indices &at);
  llvm::SmallVector<mlir::Value> elements(mlir::ValueRange tensors,
                                          const Indices &at);
  /// Returns where an element is, if the tensor is a strided view of a buffer.
  std::optional<Access> locate(mlir::Value tensor, const Indices &at);

  mlir::Value load(Buffer buffer, const Indices &at);
  /// Whether the kernel so far reads no element of `buffer` but the one at
  /// `at`.
  bool readsOnlyAt(Buffer buffer, const Indices &at) const;
  /// No two iterations may store to one element.
  void store(Buffer buffer, const Indices &at, mlir::Value value);
  void reduce(Buffer buffer, const Indices &at, mlir::Value value,
              Reduction reduction);
  /// These two accesses see the stores of earlier iterations of sequential
  /// loops.
  mlir::Value loadInOrder(Buffer buffer, const Indices &at);
  void storeInOrder(Buffer buffer, const Indices &at, mlir::Value value);

  /// Finishes the kernel and launches it, unless some loop is empty.
  void launch(Size flops = 0) { draft.launch(owner, flops); }

private:
  mlir::Value placeholder(mlir::Type type);
  mlir::Value indexedBufferOf(Buffer buffer);
  mlir::Value flatIndex(Buffer buffer, const Indices &at);
  Index positionOf(Buffer buffer, const Indices &at) const;
  mlir::Value compute(mlir::Value tensor, const Indices &at);

  Lowering &owner;
  KernelDraft draft;
  mlir::ImplicitLocOpBuilder ops;
  llvm::DenseMap<mlir::Value, std::vector<std::pair<Indices, mlir::Value>>>
      known;
};

} // namespace distopt::exec

#endif // DISTOPT_PASSES_TOEXEC_KERNELS_KERNELBUILDER_H

#ifndef DISTOPT_PASSES_TOEXEC_BUCKETMEMORY_H
#define DISTOPT_PASSES_TOEXEC_BUCKETMEMORY_H

#include "distopt/Exec/Exec.h"

/// A bucket costs no copies if its tensors lie one after another anyway.
namespace distopt {

/// Returns, for each bucket that a task packs from its operands or unpacks into
/// its results, the values of `@main` that are in the bucket, in its order.
llvm::SmallVector<llvm::SmallVector<mlir::Value>>
findPassedBuckets(dist::TaskOp task, mlir::func::FuncOp function);

/// In a function that has just been lowered, puts buckets and their tensors in
/// the same memory where it can, and removes the copies between them.
void shareBucketMemory(mlir::func::FuncOp function);

} // namespace distopt

#endif // DISTOPT_PASSES_TOEXEC_BUCKETMEMORY_H

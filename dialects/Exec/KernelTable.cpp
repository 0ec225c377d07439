#include "distopt/Exec/KernelTable.h"

using namespace mlir;

namespace distopt::exec {

size_t KernelTable::insert(func::FuncOp kernel) {
  llvm::hash_code hash = hash_value(kernel.getFunctionType());
  kernel.getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->hashProperties());
  });
  for (auto [each, end] = numbersByHash.equal_range(hash); each != end; ++each)
    if (OperationEquivalence::isRegionEquivalentTo(
            &distinct[each->second].getBody(), &kernel.getBody(),
            OperationEquivalence::IgnoreLocations))
      return each->second;
  numbersByHash.emplace(hash, distinct.size());
  distinct.push_back(kernel);
  return distinct.size() - 1;
}

} // namespace distopt::exec

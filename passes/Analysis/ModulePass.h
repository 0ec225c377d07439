#ifndef DISTOPT_PASSES_ANALYSIS_MODULEPASS_H
#define DISTOPT_PASSES_ANALYSIS_MODULEPASS_H

#include "Diagnostics.h"
#include "NamedSizes.h"
#include "PlaceholderSizes.h"

namespace distopt {

/// How a pass sees a `?` that has no formula.
enum class DynamicDims : uint8_t {
  /// It is given a formula first; see `NamedSizes.h`.
  Named,
  /// The pass sees `?`.
  AsGiven,
  /// The pass sees a placeholder size; see `PlaceholderSizes.h`.
  Placeholders,

};

/// The figures of one run of a pass. They are an analysis remark in the pass's
/// category, and cost nothing unless that remark is asked for. MLIR's own
/// statistics are compiled out of LLVM's release builds.
class PassStatistics {
public:
  PassStatistics(mlir::ModuleOp module, llvm::StringRef pass);

  void set(llvm::StringRef name, int64_t value) { figures[name] = value; }
  /// Adds how the count of each kind of op has changed, and emits the remark.
  void report(mlir::ModuleOp module);

private:
  mlir::remark::detail::InFlightRemark remark;
  std::map<llvm::StringRef, int64_t> opCounts;
  llvm::MapVector<llvm::StringRef, int64_t> figures;
};

/// The base of every pass. `run` fails by a diagnostic. An `Error` of `lib/`
/// becomes one here, so no exception unwinds through MLIR's pass manager.
template <typename Generated, DynamicDims Seen = DynamicDims::Named>
class ModulePass : public Generated {
public:
  using Generated::Generated;

protected:
  virtual mlir::LogicalResult run(mlir::ModuleOp module) = 0;
  /// These two hooks are called before `run`, and see dynamic dims as they are.
  virtual bool hasWork(mlir::ModuleOp) { return true; }
  virtual mlir::LogicalResult prepare(mlir::ModuleOp) {
    return mlir::success();
  }

  void setStatistic(llvm::StringRef name, int64_t value) {
    statistics->set(name, value);
  }

private:
  void runOnOperation() final {
    mlir::ModuleOp module = this->getOperation();
    if (!hasWork(module))
      return;
    PassStatistics figures(module, this->getArgument());
    statistics = &figures;
    auto body = [&](mlir::ModuleOp sized) { return run(sized); };
    mlir::LogicalResult result = runInSizeScope(module, [&] {
      if (mlir::failed(prepare(module)))
        return mlir::failure();
      if (Seen == DynamicDims::Placeholders)
        return runWithPlaceholders(module, body);

      if (Seen == DynamicDims::Named && mlir::failed(nameSizes(module, {})))
        return mlir::failure();
      return run(module);
    });
    statistics = nullptr;
    if (mlir::failed(result))
      return this->signalPassFailure();
    figures.report(module);
  }

  PassStatistics *statistics = nullptr;
};

} // namespace distopt

#endif // DISTOPT_PASSES_ANALYSIS_MODULEPASS_H

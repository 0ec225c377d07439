// Runs hand-written `exec`, for the ops that no pass produces by itself.

#include "distopt/Api/Pipelines.h"
#include "distopt/Passes/Passes.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Runtime/Session/Session.h"

#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

namespace distopt {
namespace {

/// On each of two ranks, `@add` adds a scalar to the rank's one element of
/// `value`, and sets a flag if that is still below 10.
constexpr const char *kBeforeMain = R"(
#mesh = #dist.mesh<x = 2>
#scalar = affine_map<() -> ()>
module attributes {dist.mesh = #mesh} {
module attributes {dist.ranks = array<i64: 0, 2>} {
  exec.tensor @value : tensor<2xi64> as <#mesh, [{x}]>
      info {dist.name = "value", dist.role = "state"} written
  func.func private @kernel_add(%value: memref<i64>, %flag: memref<i1>, %by: i64)
      attributes {exec.kernel} {
    linalg.generic {indexing_maps = [#scalar, #scalar], iterator_types = []}
        outs(%value, %flag : memref<i64>, memref<i1>) {
    ^bb0(%old: i64, %unused: i1):
      %new = arith.addi %old, %by : i64
      %ten = arith.constant 10 : i64
      %below = arith.cmpi slt, %new, %ten : i64
      linalg.yield %new, %below : i64, i1
    }
    return
  }
  func.func private @add(%byte: memref<1xi8>, %by: i64) {
    %block = exec.address @value : memref<8xi8>
    %value = exec.view %block[0] : memref<8xi8> -> memref<i64>
    %flag = exec.view %byte[0] : memref<1xi8> -> memref<i1>
    exec.record event 0
    exec.wait on 1 event 0
    exec.launch on 1 @kernel_add(%value, %flag, %by) : memref<i64>, memref<i1>, i64
    exec.record on 1 event 1
    exec.wait event 1
    return
  }
  func.func @main() {
    %byte = exec.alloc : memref<1xi8>
    %flag = exec.view %byte[0] : memref<1xi8> -> memref<i1>
    %rank = exec.block_offset 2 over <#mesh, {x}>
    %three = arith.constant 3 : i64
    exec.call @add(%byte, %rank) : memref<1xi8>, i64
)";

/// Runs that program, with `rest` at the end of its `@main`.
std::vector<double> valuesAfter(const std::string &rest) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(
      kBeforeMain + rest + "return }}}", &context);
  mlir::PassManager passes(&context);
  passes.addPass(createPlanBuffers());
  if (!module || failed(passes.run(*module)))
    return {};

  exec::KernelTable kernels;
  std::optional<Bundle> bundle = exportPrograms(*module, kernels);
  if (!bundle || failed(compileForCpu(*module, kernels.kernels(), *bundle,
                                      /*toBeSaved=*/true)))
    return {};
  TemporaryFolder folder;
  bundle->files[Bundle::kSourceFile] = "";
  bundle->save(folder.path());
  Session session(Bundle::load(folder.path()), "cpu");
  session.step();
  HostTensor value = session.read(session.tensor("value"));
  return {value[0], value[1]};
}

TEST(Exec, CountedLoopsPassTheirIndex) {
  EXPECT_THAT(valuesAfter(R"(
    exec.for %i in 4 {
      %by = arith.addi %i, %rank : i64
      exec.call @add(%byte, %by) : memref<1xi8>, i64
    })"),
              testing::ElementsAre(6, 11));
}

TEST(Exec, AWhileLoopReadsItsConditionAnew) {
  EXPECT_THAT(valuesAfter(R"(
    exec.while %flag : memref<i1> {
      exec.call @add(%byte, %three) : memref<1xi8>, i64
    })"),
              testing::ElementsAre(12, 10));
}

TEST(Exec, RanksMayTakeDifferentBranches) {
  EXPECT_THAT(valuesAfter(R"(
    exec.for %i in 3 {
      exec.call @add(%byte, %three) : memref<1xi8>, i64
    }
    exec.if %flag : memref<i1> {
      exec.call @add(%byte, %three) : memref<1xi8>, i64
    } else {
      exec.call @add(%byte, %rank) : memref<1xi8>, i64
    })"),
              testing::ElementsAre(12, 11));
}

} // namespace
} // namespace distopt

#include "CudaScalars.h"
#include "LoopNest.h"
#include "distopt/Passes/Codegen.h"
#include "distopt/Runtime/Nvrtc.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/SharedLibrary.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace distopt {
namespace {

constexpr int64_t kBlockThreads = 256, kWarpThreads = 32;

/// Writes one kernel. Each iteration of the parallel loops is an *item*. In a
/// reduction, several threads, its *lanes*, share an item's sequential loops.
/// Neighbouring threads always differ in the innermost loop, so that their
/// accesses coalesce.
class KernelWriter {
public:
  KernelWriter(const LoopNest &nest, std::string &text)
      : nest(nest), text(text), items(nest.iterations(/*sequential=*/false)),
        steps(nest.iterations(/*sequential=*/true)),
        lanesAreNeighbours(!nest.loops.empty() &&
                           nest.loops.back().sequential) {
    if (!nest.combiner || steps < 16)
      lanes = 1;
    else if (!lanesAreNeighbours)
      lanes = kBlockThreads / kWarpThreads;
    else
      lanes = steps <= 1024 ? kWarpThreads : kBlockThreads;
  }

  KernelInfo write() {
    writeSignature();
    int64_t perBlock = kBlockThreads / lanes;
    std::string thread = concat("(", indexType(), ")threadIdx.x");
    line("const ", indexType(), " item = (", indexType(), ")blockIdx.x * ",
         perBlock, " + ", thread, lanesAreNeighbours ? " / " : " % ",
         lanesAreNeighbours ? lanes : perBlock, ";");
    writeCounters("item", /*sequential=*/false);
    if (nest.combiner) {
      line("const int lane = threadIdx.x", lanesAreNeighbours ? " % " : " / ",
           lanesAreNeighbours ? lanes : perBlock, ";");
      writeReduction();
    } else {
      writeMap();
    }
    close();
    return {nest.name, ceilDiv(items, perBlock), kBlockThreads};
  }

private:
  template <typename... Parts>
  void line(const Parts &...parts) {
    text += concat(std::string(2 * depth, ' '), parts..., "\n");
  }
  template <typename... Parts>
  void open(const Parts &...parts) {
    line(parts..., " {");
    ++depth;
  }
  void close() {
    --depth;
    line("}");
  }

  /// 32-bit arithmetic is faster, where no index can overflow it.
  const char *indexType() const {
    int64_t reach = std::max(items, steps) + kBlockThreads;
    for (const LoopNest::Operand &operand : nest.operands) {
      int64_t extent = 0;
      for (auto [loop, stride] : llvm::zip(nest.loops, operand.strides))
        extent += loop.size * std::abs(stride);
      reach = std::max(reach, extent);
    }
    return llvm::isInt<32>(reach) ? "int" : "long long";
  }

  void writeSignature() {
    std::string parameters;
    func::FuncOp function = nest.function;
    for (BlockArgument argument : function.getArguments()) {
      bool isView = isa<MemRefType>(argument.getType());
      names[argument] = concat(isView ? "p" : "s", argument.getArgNumber());
      parameters += concat(parameters.empty() ? "" : ", ",
                           isView && !nest.writes(argument) ? "const " : "",
                           cudaType(getElementTypeOrSelf(argument)),
                           isView ? " *__restrict__ " : " ", names[argument]);
    }
    line();
    open("extern \"C\" __global__ void __launch_bounds__(", kBlockThreads, ") ",
         nest.name, "(", parameters, ")");
  }

  /// Splits `flat` into the counters of the loops of one kind.
  void writeCounters(const char *flat, bool sequential) {
    int64_t total = nest.iterations(sequential), stride = total;
    for (size_t loop : nest.loopsThatAre(sequential)) {
      int64_t size = nest.loops[loop].size;
      bool isOutermost = stride == total;
      stride /= size;
      line("const ", indexType(), " i", loop, " = ", flat,
           stride > 1 ? concat(" / ", stride) : "",
           isOutermost ? "" : concat(" % ", size), ";");
    }
  }

  std::string elementOf(const LoopNest::Operand &operand) const {
    std::string position;
    for (auto [loop, stride] : llvm::enumerate(operand.strides))
      if (stride != 0)
        position += concat(position.empty() ? "i" : " + i", loop,
                           stride == 1 ? "" : concat(" * ", stride));
    return concat(names.at(operand.view), "[",
                  position.empty() ? "0" : position, "]");
  }

  void define(Value value, const std::string &expression) {
    names[value] = concat("v", nextValue++);
    line("const ", cudaType(value.getType()), " ", names[value], " = ",
         expression, ";");
  }

  void writeBody() {
    for (const LoopNest::Operand &operand : nest.operands)
      if (!operand.element.use_empty() && !names.contains(operand.element))
        define(operand.element, elementOf(operand));
    for (Operation &op : nest.body->without_terminator()) {
      auto operands = llvm::map_to_vector(
          op.getOperands(), [&](Value value) { return names.at(value); });
      if (auto index = dyn_cast<linalg::IndexOp>(op))
        define(index, concat("i", index.getDim()));
      else if (auto load = dyn_cast<memref::LoadOp>(op))
        define(load, concat(operands[0], "[", operands[1], "]"));
      else if (isa<memref::StoreOp>(op))
        line(operands[1], "[", operands[2], "] = ", operands[0], ";");
      else
        define(op.getResult(0), cudaExpression(&op, operands));
    }
  }

  void openSteps(const char *first) {
    open("for (", indexType(), " step = ", first, "; step < ", steps,
         "; step += ", lanes, ")");
    writeCounters("step", /*sequential=*/true);
  }

  void writeMap() {
    line("if (item >= ", items, ") return;");
    if (steps > 1)
      openSteps("0");
    writeBody();
    for (const LoopNest::Operand &operand : nest.operands)
      if (operand.yielded)
        line(elementOf(operand), " = ", names.at(operand.yielded), ";");
    if (steps > 1)
      close();
  }

  void combineWith(const std::string &type, const std::string &other) {
    line("const ", type, " other = ", other, ";");
    line("total = ", cudaExpression(nest.combiner, {"total", "other"}), ";");
  }

  /// Threads past the last item stay, since shuffles and barriers need them
  /// all.
  void writeReduction() {
    const LoopNest::Operand &output = nest.operands.back();
    Type element = output.element.getType();
    std::string type = cudaType(element);
    names[output.element] = "total";
    line(type, " total = ", cudaLiteral(nest.initial), ";");
    open("if (item < ", items, ")");
    openSteps("lane");
    writeBody();
    line("total = ", names.at(output.yielded), ";");
    close();
    close();

    bool shuffles = lanesAreNeighbours && lanes > 1;
    if (shuffles) {
      open("for (int distance = ", kWarpThreads / 2,
           "; distance > 0; distance /= 2)");
      combineWith(type,
                  concat("__shfl_xor_sync(0xffffffffu, ",
                         element.getIntOrFloatBitWidth() < 32 ? "(int)" : "",
                         "total, distance)"));
      close();
    }
    // What is left to combine is one value from each warp of the block.
    if (lanes > (shuffles ? kWarpThreads : 1)) {
      line("__shared__ ", type, " totals[", kBlockThreads, "];");
      line("totals[threadIdx.x] = total;");
      line("__syncthreads();");
      open("for (int warp = 1; lane == 0 && warp < ",
           kBlockThreads / kWarpThreads, "; ++warp)");
      combineWith(type,
                  concat("totals[threadIdx.x + warp * ", kWarpThreads, "]"));
      close();
    }
    line("if (lane == 0 && item < ", items, ") ", elementOf(output),
         " = total;");
  }

  const LoopNest &nest;
  std::string &text;
  int64_t items, steps;
  bool lanesAreNeighbours;
  int64_t lanes = 1;
  int depth = 0;
  int nextValue = 0;
  DenseMap<Value, std::string> names;
};

} // namespace

void compileForCuda(ArrayRef<func::FuncOp> kernels, Bundle &bundle,
                    const std::string &arch) {
  std::string source = kCudaPrelude;
  for (auto [number, kernel] : llvm::enumerate(kernels))
    bundle.manifest.kernels.push_back(
        KernelWriter(LoopNest(kernel, number), source).write());
  // These headers double the time that a compilation takes.
  for (auto [type, header] :
       {std::pair{"__half", "cuda_fp16.h"}, {"__nv_bfloat16", "cuda_bf16.h"}})
    if (StringRef(source).contains(type))
      source.insert(source.find('\n') + 1, concat("#include <", header, ">\n"));

  bundle.manifest.target = "cuda";
  bundle.manifest.arch = arch;
  SharedLibrary::plugin("nvrtc").get<decltype(distoptCompileCuda)>(
      "distoptCompileCuda")(source, arch, bundle.files[bundle.cubinFile()]);
  bundle.files[Bundle::kCudaSourceFile] = std::move(source);
}

} // namespace distopt

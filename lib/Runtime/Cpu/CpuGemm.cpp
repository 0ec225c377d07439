#include "CpuGemm.h"

#include "distopt/Support/Error.h"

#include <array>
#include <dlfcn.h>
#include <dnnl.hpp>

namespace distopt {

/// A oneDNN matmul of two dims, with a set of arguments for each core.
class CpuGemm::Panel {
public:
  Panel(const GemmShape &shape, int64_t m, int64_t n, int cores) {
    auto describe = [](int64_t rows, int64_t columns,
                       const GemmShape::Matrix &matrix) {
      return dnnl::memory::desc({rows, columns}, dnnl::memory::data_type::f32,
                                {matrix.rowStride, matrix.columnStride});
    };
    dnnl::memory::desc a = describe(m, shape.k, shape.a),
                       b = describe(shape.k, n, shape.b),
                       c = describe(m, n, shape.c);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (shape.accumulate) {
      dnnl::post_ops afterwards;
      afterwards.append_sum();
      attributes.set_post_ops(afterwards);
    }
    dnnl::matmul::primitive_desc chosen({a, b, c}, attributes, engine);
    primitive = dnnl::matmul(chosen);
    scratchBytes = chosen.scratchpad_desc().get_size();

    auto unbound = [&](const dnnl::memory::desc &matrix) {
      return dnnl::memory(matrix, engine, DNNL_MEMORY_NONE);
    };
    for (int core = 0; core < cores; ++core)
      calls.push_back({dnnl::stream(engine),
                       {unbound(a), unbound(b), unbound(c),
                        unbound(chosen.scratchpad_desc())}});
  }

  bool run(int core, Buffers buffers) {
    constexpr std::array kKinds = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                   DNNL_ARG_SCRATCHPAD};
    std::array<const void *, 4> addresses = {buffers.a, buffers.b, buffers.c,
                                             buffers.scratch};
    Call &call = calls[core];
    std::array<dnnl_exec_arg_t, 4> arguments{};
    for (size_t i = 0; i < arguments.size(); ++i) {
      arguments[i] = {kKinds[i], call.memories[i].get()};
      dnnl_memory_set_data_handle(arguments[i].memory,
                                  const_cast<void *>(addresses[i]));
    }
    return dnnl_primitive_execute(primitive.get(), call.stream.get(),
                                  arguments.size(),
                                  arguments.data()) == dnnl_success;
  }

  size_t scratchBytes = 0;

private:
  struct Call {
    dnnl::stream stream;
    std::array<dnnl::memory, 4> memories;
  };

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::matmul primitive;
  std::vector<Call> calls;
};

void CpuGemm::confineToThisThread() {
  // A process may hold several OpenMP runtimes; this finds the one of oneDNN.
  static const auto setThreads = [] {
    Dl_info library{};
    dladdr(reinterpret_cast<void *>(&dnnl_primitive_execute), &library);
    void *handle = dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    return reinterpret_cast<void (*)(int)>(
        dlsym(handle, "omp_set_num_threads"));
  }();
  if (setThreads)
    setThreads(1);
}

CpuGemm::CpuGemm(const GemmShape &shape, int cores)
    : shape(shape), cutsRows(shape.m >= shape.n) {
  if (shape.type != DType::F32)
    throw Error("the CPU has no GEMM of ", toString(shape.type));
  constexpr int64_t kLeastSharedFlops = 1 << 21, kPanelGrain = 16;
  int64_t extent = cutsRows ? shape.m : shape.n;
  int64_t wanted = shape.flops() < kLeastSharedFlops
                       ? 1
                       : ceilDiv(cores, product(shape.batch));
  panelSize = std::min(extent, roundUp(ceilDiv(extent, wanted), kPanelGrain));
  panels = ceilDiv(extent, panelSize);

  auto makePanel = [&](int64_t size) {
    return std::make_unique<Panel>(shape, cutsRows ? size : shape.m,
                                   cutsRows ? shape.n : size, cores);
  };
  full = makePanel(panelSize);
  last = makePanel(extent - (panels - 1) * panelSize);
}

CpuGemm::CpuGemm(CpuGemm &&) noexcept = default;
CpuGemm::~CpuGemm() = default;

size_t CpuGemm::scratchBytes() const {
  return std::max(full->scratchBytes, last->scratchBytes);
}

bool CpuGemm::run(int core, int64_t item, Buffers buffers) {
  int64_t width = byteWidth(shape.type), panel = item % panels;
  item /= panels;
  for (size_t dim = shape.batch.size(); dim-- > 0; item /= shape.batch[dim]) {
    int64_t bytes = item % shape.batch[dim] * width;
    buffers.a += bytes * shape.a.batchStrides[dim];
    buffers.b += bytes * shape.b.batchStrides[dim];
    buffers.c += bytes * shape.c.batchStrides[dim];
  }
  int64_t bytes = panel * panelSize * width;
  if (cutsRows)
    buffers.a += bytes * shape.a.rowStride;
  else
    buffers.b += bytes * shape.b.columnStride;
  buffers.c += bytes * (cutsRows ? shape.c.rowStride : shape.c.columnStride);
  return (panel + 1 == panels ? last : full)->run(core, buffers);
}

} // namespace distopt

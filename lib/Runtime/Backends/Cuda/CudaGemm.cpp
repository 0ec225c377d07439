#include "CudaGemm.h"

#include "distopt/Support/Error.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace distopt {

using namespace cublas;

namespace {

/// cuBLASLt gives the batch a dim of its grid, which CUDA limits. A longer
/// batch goes in parts that keep its alignment.
constexpr int64_t kLongestBatch = 65535, kBatchPart = 32768;

int64_t spanOf(const GemmShape &shape, const GemmShape::Matrix &matrix,
               int64_t rows, int64_t columns) {
  int64_t last =
      ((rows - 1) * matrix.rowStride) + ((columns - 1) * matrix.columnStride);
  for (size_t dim = 0; dim < shape.batch.size(); ++dim)
    last += (shape.batch[dim] - 1) * matrix.batchStrides[dim];
  return last + 1;
}

/// A batch dim's size, and its stride in each matrix.
struct BatchDim {
  int64_t size = 1;
  int64_t a = 0, b = 0, c = 0;

  /// Returns whether this dim and the next inner one stride like a single dim.
  bool continues(const BatchDim &inner) const {
    return a == inner.a * inner.size && b == inner.b * inner.size &&
           c == inner.c * inner.size;
  }
};

/// Returns as few batch dims as will do, but at least one, with the longest
/// last. Dense dims of 2 and 3 become one dim of 6.
std::vector<BatchDim> mergeBatchDims(const GemmShape &shape) {
  std::vector<BatchDim> dims(1);
  for (size_t index = 0; index < shape.batch.size(); ++index) {
    BatchDim dim{shape.batch[index], shape.a.batchStrides[index],
                 shape.b.batchStrides[index], shape.c.batchStrides[index]};
    if (dim.size == 1)
      continue;
    if (dims.back().continues(dim)) {
      dim.size *= dims.back().size;
      dims.pop_back();
    }
    dims.push_back(dim);
  }
  std::ranges::stable_sort(dims, {}, &BatchDim::size);
  return dims;
}

GemmShape withBatch(GemmShape shape, const std::vector<BatchDim> &dims) {
  shape.batch = shape.a.batchStrides = shape.b.batchStrides =
      shape.c.batchStrides = {};
  for (const BatchDim &dim : dims) {
    shape.batch.push_back(dim.size);
    shape.a.batchStrides.push_back(dim.a);
    shape.b.batchStrides.push_back(dim.b);
    shape.c.batchStrides.push_back(dim.c);
  }
  return shape;
}

auto createLayout(DType type, const MatrixStorage &storage, int64_t batchSize,
                  int64_t batchStride) {
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, cudaType(type), storage.length,
                                   storage.lines, storage.pitch),
        kDescribe);
  MatrixLayout layout(created);
  set(cublasLtMatrixLayoutSetAttribute, layout,
      CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batchSize));
  set(cublasLtMatrixLayoutSetAttribute, layout,
      CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batchStride);
  return layout;
}

/// Returns the address of the factor 0 or 1, in f32 or f64.
const void *factor(DType type, bool isOne) {
  static constexpr float kFloatZero = 0, kFloatOne = 1;
  static constexpr double kDoubleZero = 0, kDoubleOne = 1;
  if (type == DType::F64)
    return isOne ? &kDoubleOne : &kDoubleZero;
  return isOne ? &kFloatOne : &kFloatZero;
}

} // namespace

CudaGemm::CudaGemm(cublasLtHandle_t handle, const GemmShape &shape,
                   int64_t alignment, bool isResizable)
    : handle(handle),
      computeType(shape.inputType == DType::F64 ? DType::F64 : DType::F32),
      accumulate(shape.accumulate), hasBias(shape.hasBias) {
  if (!shape.hasValidTypes())
    throw Error("cuBLASLt has no GEMM from ", toString(shape.inputType), " to ",
                toString(shape.resultType));
  int64_t in = byteWidth(shape.inputType), out = byteWidth(shape.resultType);
  widestInput =
      std::max({spanOf(shape, shape.a, shape.m, shape.k) * in,
                spanOf(shape, shape.b, shape.k, shape.n) * in, shape.n * out});
  resultSpan = spanOf(shape, shape.c, shape.m, shape.n) * out;
  alignment = std::gcd(alignment, kBufferAlignment);
  describe(shape, alignment);
  // The algorithm has to suit the least aligned of the calls.
  for (const Offsets &call : calls)
    for (int64_t offset : {call.a, call.b, call.c})
      alignment = std::gcd(alignment, offset);
  chooseAlgorithm(alignment, isResizable);
}

void CudaGemm::describe(const GemmShape &shape, int64_t alignment) {
  MatrixStorage a = shape.a.storage(shape.m, shape.k);
  MatrixStorage b = shape.b.storage(shape.k, shape.n);
  MatrixStorage c = shape.c.storage(shape.m, shape.n);
  if (!c.isRowMajor)
    throw Error("the result of a GEMM must be row-major");
  storages = {a, b, c};

  std::vector<BatchDim> dims = mergeBatchDims(shape);
  auto offsetsOf = [&](const BatchDim &dim, int64_t index) {
    int64_t in = index * byteWidth(shape.inputType);
    return Offsets{in * dim.a, in * dim.b,
                   index * byteWidth(shape.resultType) * dim.c};
  };
  BatchDim batch = dims.back();
  if (batch.size > kLongestBatch) {
    dims.back().size %= kBatchPart;
    restStart = offsetsOf(batch, batch.size - dims.back().size);
    if (dims.back().size > 0)
      rest =
          std::make_unique<CudaGemm>(handle, withBatch(shape, dims), alignment);
    dims.back() = {batch.size / kBatchPart, batch.a * kBatchPart,
                   batch.b * kBatchPart, batch.c * kBatchPart};
    batch.size = kBatchPart;
  } else {
    dims.pop_back();
  }
  aLayout = createLayout(shape.inputType, a, batch.size, batch.a);
  bLayout = createLayout(shape.inputType, b, batch.size, batch.b);
  cLayout = createLayout(shape.resultType, c, batch.size, batch.c);

  calls = {{0, 0, 0}};
  for (const BatchDim &dim : dims) {
    std::vector<Offsets> outer = std::exchange(calls, {});
    for (const Offsets &base : outer)
      for (int64_t index = 0; index < dim.size; ++index) {
        Offsets own = offsetsOf(dim, index);
        calls.push_back({base.a + own.a, base.b + own.b, base.c + own.c});
      }
  }

  operation = createOperation(shape);
}

void CudaGemm::setBias(const std::byte *bias) const {
  if (hasBias)
    set(cublasLtMatmulDescSetAttribute, operation,
        CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<const void *>(bias));
}

void CudaGemm::chooseAlgorithm(int64_t alignment, bool isResizable) {
  // The heuristic takes the bias's alignment from its address, and reads
  // nothing there.
  setBias(std::bit_cast<const std::byte *>(alignment));
  choice = chooseFor(handle, operation, aLayout, bLayout, cLayout,
                     createPreference(alignment, /*maySplitSums=*/!isResizable),
                     concat("find an algorithm for a GEMM on ", alignment,
                            "-byte aligned matrices"));
}

void CudaGemm::resize(int64_t m, int64_t k) {
  auto resizeOne = [](const MatrixLayout &layout, const MatrixStorage &storage,
                      int64_t rows, int64_t columns) {
    uint64_t length = storage.isRowMajor ? columns : rows,
             lines = storage.isRowMajor ? rows : columns;
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_LD,
        std::max(storage.pitch, static_cast<int64_t>(length)));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_ROWS,
        length);
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_COLS,
        lines);
  };
  resizeOne(aLayout, storages[0], m, k);
  resizeOne(bLayout, storages[1], k, storages[2].length);
  resizeOne(cLayout, storages[2], m, storages[2].length);
}

void CudaGemm::run(const GemmOperands &operands, std::byte *workspace,
                   CudaStream &stream) const {
  auto [a, b, c, bias] = operands;
  setBias(bias);
  for (const Offsets &call : calls)
    check(cublasLtMatmul(handle, operation.get(), factor(computeType, true),
                         b + call.b, bLayout.get(), a + call.a, aLayout.get(),
                         factor(computeType, accumulate), c + call.c,
                         cLayout.get(), c + call.c, cLayout.get(), &choice.algo,
                         workspace, choice.workspaceSize, stream.forLaunch()),
          "run a GEMM");
  if (rest)
    rest->run({a + restStart.a, b + restStart.b, c + restStart.c, bias},
              workspace, stream);
}

} // namespace distopt

// Maps an einsum onto a strided, batched GEMM that reads its operands where
// they lie, through any transposes, slices and reshapes. Each loop of the
// einsum is a batch, M, N or K dim, with a stride in each of A, B and C. Dims
// of one kind are coalesced where their strides allow. The largest M, N and K
// dims make the matrices, and the other M and N dims become batch dims.
//
// For example, "bsk,nk->bsn" on A: [2, 8, 4] and B: [6, 4] has these dims:
//
//   letter  kind  size  stride in A   B   C
//   b       M     2               32  0   48
//   s       M     8               4   0   6
//   n       N     6               0   4   1
//   k       K     4               1   1   0
//
// b and s coalesce into M = 16, so this is one GEMM of a row-major 16x4 matrix
// and a column-major 4x6 matrix, with no copy.
//
// If the strides fit no GEMM, as when two dims of K do not coalesce, some of
// the tensors are *packed*: copied to or from a dense buffer. Of the eight
// choices, the one that fits and copies the fewest elements is taken.

#include "ExternalModels.h"
#include "MatmulEpilogue.h"
#include "distopt/Exec/Scalars.h"
#include "distopt/NN/EinsumSpec.h"
#include "distopt/NN/NN.h"

#include <bitset>

using namespace mlir;
using distopt::exec::Access;
using distopt::exec::Buffer;
using distopt::exec::Index;
using distopt::exec::Indices;
using distopt::exec::KernelBuilder;
using distopt::exec::Lowering;

namespace distopt::nn {
namespace {

enum Tensor : uint8_t { A, B, C };
enum class Kind : uint8_t { Batch, M, N, K };

/// A loop of the GEMM, with its stride in each tensor.
struct Dim {
  Kind kind = Kind::Batch;
  Size size = 1;
  std::array<Size, 3> strides{};
};

/// The sizes and strides of a view that `exec.gemm` takes.
struct Matrices {
  Sizes sizes, strides;
};

/// The letters of a matmul's einsum, with their kinds and sizes.
class Letters {
public:
  explicit Letters(MatmulOp op)
      : spec(op.getSpec()), all(spec.result.str()),
        tensors{op.getLhs(), op.getRhs(), op.getResult()} {
    llvm::copy_if(spec.lhs, std::back_inserter(all),
                  [&](char letter) { return kindOf(letter) == Kind::K; });
  }

  StringRef of(Tensor tensor) const {
    return std::array{spec.lhs, spec.rhs, spec.result}[tensor];
  }

  /// Returns the tensor's letters in the order of a packed copy, which has them
  /// by kind. The copy of an operand keeps its last kind last, so that packing
  /// does not transpose it.
  std::string packed(Tensor tensor) const {
    std::string letters;
    llvm::copy_if(all, std::back_inserter(letters),
                  [&](char letter) { return of(tensor).contains(letter); });
    std::ranges::stable_sort(letters, {}, [&](char letter) {
      Kind kind = kindOf(letter);
      bool isLast = tensor != C && kind != Kind::Batch &&
                    kind == kindOf(of(tensor).back());
      return std::pair(isLast, kind);
    });
    return letters;
  }

  Kind kindOf(char letter) const {
    if (!spec.result.contains(letter))
      return Kind::K;
    if (!spec.rhs.contains(letter))
      return Kind::M;
    return spec.lhs.contains(letter) ? Kind::Batch : Kind::N;
  }

  Sizes shapeOf(StringRef letters) const {
    Sizes shape;
    for (char letter : letters) {
      Tensor holder = spec.lhs.contains(letter) ? A : B;
      shape.push_back(dist::shapeOf(tensors[holder])[of(holder).find(letter)]);
    }
    return shape;
  }

  /// Returns the indices of `letters`, given the indices `at` of the letters
  /// `among`.
  static Indices pick(StringRef letters, StringRef among, const Indices &at) {
    Indices picked;
    for (char letter : letters)
      picked.push_back(at[among.find(letter)]);
    return picked;
  }

  EinsumSpec spec;
  /// The result's letters, followed by the letters that are summed over.
  std::string all;
  std::array<Value, 3> tensors;
};

/// Merges the dims of one kind that follow one another in all three tensors.
SmallVector<Dim> coalesce(SmallVector<Dim> dims) {
  for (size_t major = 0; major < dims.size();) {
    auto *minor = llvm::find_if(dims, [&](const Dim &dim) {
      return &dim != &dims[major] && dim.kind == dims[major].kind &&
             llvm::all_of(std::array{A, B, C}, [&](Tensor tensor) {
               return dims[major].strides[tensor] ==
                      dim.strides[tensor] * dim.size;
             });
    });
    if (minor == dims.end()) {
      ++major;
      continue;
    }
    minor->size *= dims[major].size;
    dims.erase(&dims[major]);
    major = 0;
  }
  return dims;
}

/// The strides of a matrix, if it is row-major or, where allowed, column-major.
std::optional<std::pair<Size, Size>>
matrixStrides(Tensor tensor, const Dim &rows, const Dim &columns) {
  auto leading = [&](const Dim &major,
                     const Dim &minor) -> std::optional<Size> {
    Size stride = major.size == 1 ? minor.size : major.strides[tensor];
    bool isDense = minor.size == 1 || minor.strides[tensor] == 1;
    bool fits =
        isKnownAtMost(minor.size, stride) ||
        (stride != 0 && stride.magnitude() >= 0 && divides(minor.size, stride));
    return isDense && fits ? std::optional(stride) : std::nullopt;
  };
  if (std::optional<Size> stride = leading(rows, columns))
    return std::pair(*stride, Size(1));
  if (std::optional<Size> stride = leading(columns, rows);
      stride && tensor != C)
    return std::pair(Size(1), *stride);
  return std::nullopt;
}

/// A GEMM over some dims. If `swapped`, it computes C transposed, from B and A.
struct Gemm {
  std::array<Matrices, 3> views;
  bool swapped = false;
};

std::optional<Gemm> fitGemm(SmallVector<Dim> dims) {
  // The largest dim of each kind becomes a dim of the matrices. Other dims of M
  // and N become batch dims, which is slow if it leaves the matrices thin.
  constexpr int64_t kLeastSide = 16;
  auto take = [&](Kind kind) -> std::optional<Dim> {
    auto ofKind = [&](const Dim &dim) { return dim.kind == kind; };
    if (llvm::none_of(dims, ofKind))
      return Dim{kind};
    auto *largest = std::ranges::max_element(dims, {}, [&](const Dim &dim) {
      return ofKind(dim) ? dim.size.magnitude() : 0;
    });
    Dim taken = *largest;
    dims.erase(largest);
    if (llvm::any_of(dims, ofKind) &&
        (kind == Kind::K || taken.size.typical() < kLeastSide))
      return std::nullopt;
    return taken;
  };
  std::optional<Dim> m = take(Kind::M), n = take(Kind::N), k = take(Kind::K);
  if (!m || !n || !k || llvm::any_of(dims, [](const Dim &dim) {
        return llvm::any_of(dim.strides,
                            [](Size stride) { return stride.magnitude() < 0; });
      }))
    return std::nullopt;

  Gemm gemm;
  gemm.swapped = !matrixStrides(C, *m, *n);
  for (auto [tensor, rows, columns] :
       {std::tuple{A, *m, *k}, {B, *k, *n}, {C, *m, *n}}) {
    if (gemm.swapped)
      std::swap(rows, columns);
    auto strides = matrixStrides(tensor, rows, columns);
    if (!strides)
      return std::nullopt;
    Matrices &view = gemm.views[tensor];
    for (const Dim &dim : dims) {
      view.sizes.push_back(dim.size);
      view.strides.push_back(dim.strides[tensor]);
    }
    view.sizes.insert(view.sizes.end(), {rows.size, columns.size});
    view.strides.insert(view.strides.end(), {strides->first, strides->second});
  }
  return gemm;
}

class MatmulLowering {
public:
  MatmulLowering(MatmulOp op, Lowering &lowering)
      : op(op), letters(op), lowering(lowering), probe(lowering),
        at(probe.addLoops(letters.shapeOf(letters.all))) {}

  /// Lowers the matmul to a plain reduction, as integers and empty sums need.
  void lowerToKernel() {
    lowering.defineWide(op.getResult(), [&](Buffer result) {
      KernelBuilder kernel(lowering);
      Sizes shape = letters.shapeOf(letters.all);
      Indices loops =
          kernel.addLoops(shape, llvm::to_vector(llvm::seq<int64_t>(
                                     letters.of(C).size(), shape.size())));
      auto indices = [&](Tensor tensor) {
        return Letters::pick(letters.of(tensor), letters.all, loops);
      };
      Value lhs = kernel.element(op.getLhs(), indices(A));
      Value rhs = kernel.element(op.getRhs(), indices(B));
      kernel.reduce(result, indices(C),
                    exec::buildProduct(kernel.body(), lhs, rhs),
                    Reduction::Sum);
      kernel.launch(2 * product(shape));
    });
  }

  void lowerToGemm() {
    for (Tensor tensor : {A, B})
      inPlace[tensor] =
          probe.locate(letters.tensors[tensor], indicesOf(letters.of(tensor)));
    inPlace[C] = Access{{}, positionIn(letters.of(C))};
    auto [packed, gemm] = choosePacking();

    // A sum into an accumulator needs no kernel of its own.
    AddOp sum = packed[C] ? AddOp() : accumulatingUser();
    MatmulEpilogue epilogue{op.getResult()};
    Size terms = gemm.views[A].sizes.end()[gemm.swapped ? -2 : -1];
    if (!packed[C] && !sum)
      epilogue = MatmulEpilogue::find(op, gemm.views[C].sizes.back(), lowering);
    // With no terms the GEMM does not run, and its result is zero, even if it
    // is rounded or activated.
    if (epilogue.bias && !isKnownLess(0, terms))
      epilogue = {op.getResult()};
    Value bias = epilogue.bias ? viewOfBias(epilogue) : Value();
    std::array<Value, 3> views;
    Buffer buffer;
    for (Tensor tensor : {A, B, C}) {
      if (packed[tensor])
        buffer = pack(tensor);
      else if (tensor != C)
        buffer = inPlace[tensor]->buffer;
      else
        buffer = sum ? lowering.defineFrom(sum, sum.getLhs())
                     : lowering.define(epilogue.result);
      Size first = packed[tensor] ? Size() : inPlace[tensor]->position.constant;
      views[tensor] = lowering.view(buffer, first, gemm.views[tensor].sizes,
                                    gemm.views[tensor].strides);
    }
    if (!sum)
      lowering.clearIfNoTerms(buffer, terms);
    exec::GemmOp::create(lowering.builder(), views[gemm.swapped ? B : A],
                         views[gemm.swapped ? A : B], views[C], bias, bool(sum),
                         epilogue.activation == Activation::Relu,
                         epilogue.activation == Activation::Gelu);
    if (packed[C])
      unpack(buffer);
  }

private:
  Indices indicesOf(StringRef some) const {
    return Letters::pick(some, letters.all, at);
  }

  Index positionIn(StringRef order) const {
    return flatten(indicesOf(order), letters.shapeOf(order));
  }

  /// Returns the add into an accumulator or an earlier product that the GEMM
  /// can do itself, if any. A 16-bit result has none, since the program rounds
  /// it before the add and a GEMM would not.
  AddOp accumulatingUser() {
    if (op.getType().getElementTypeBitWidth() == 16)
      return {};
    auto sum = op->hasOneUse() ? dyn_cast<AddOp>(*op->user_begin()) : AddOp();
    return sum && lowering.canUpdate(sum, sum.getLhs()) ? sum : AddOp();
  }

  SmallVector<Dim> dimsWith(std::bitset<3> packed) const {
    const exec::LoopSpace &space = probe.space();
    std::array<Index, 3> positions;
    for (Tensor tensor : {A, B, C})
      positions[tensor] =
          space.resolve(packed[tensor] ? positionIn(letters.packed(tensor))
                                       : inPlace[tensor]->position);
    SmallVector<Dim> dims;
    for (auto [letter, index] : llvm::zip(letters.all, at))
      for (auto [loop, scale] : space.resolve(index).loops)
        dims.push_back({letters.kindOf(letter),
                        space[loop].size,
                        {positions[A].scaleOf(loop), positions[B].scaleOf(loop),
                         positions[C].scaleOf(loop)}});
    return coalesce(dims);
  }

  /// Packs the fewest elements. Packing all three tensors always fits.
  std::pair<std::bitset<3>, Gemm> choosePacking() const {
    std::pair<std::bitset<3>, Gemm> best;
    int64_t fewest = std::numeric_limits<int64_t>::max();
    for (unsigned bits = 0; bits < 8; ++bits) {
      std::bitset<3> packed(bits);
      int64_t elements = 0;
      bool isPossible = true;
      for (Tensor tensor : {A, B, C}) {
        isPossible &= packed[tensor] || inPlace[tensor];
        if (packed[tensor])
          elements += product(letters.shapeOf(letters.of(tensor))).typical();
      }
      if (!isPossible || elements >= fewest)
        continue;
      if (std::optional<Gemm> gemm = fitGemm(dimsWith(packed))) {
        best = {packed, *gemm};
        fewest = elements;
      }
    }
    return best;
  }

  Buffer pack(Tensor tensor) {
    std::string order = letters.packed(tensor);
    Buffer buffer = lowering.allocate(dist::tensorType(
        letters.shapeOf(order), getElementTypeOrSelf(letters.tensors[tensor])));
    if (tensor == C)
      return buffer;
    KernelBuilder kernel(lowering);
    Indices loops = kernel.addLoops(dist::shapeOf(buffer.type));
    kernel.store(
        buffer, loops,
        kernel.element(letters.tensors[tensor],
                       Letters::pick(letters.of(tensor), order, loops)));
    kernel.launch();
    return buffer;
  }

  Value viewOfBias(const MatmulEpilogue &epilogue) {
    Buffer row = lowering.bufferOf(epilogue.bias);
    RankedTensorType type =
        row.type.clone(getElementTypeOrSelf(epilogue.result));
    if (row.type != type) {
      row = lowering.allocate(type);
      lowering.assign(row, epilogue.bias);
    }
    return lowering.flatView(row);
  }

  void unpack(Buffer packed) {
    KernelBuilder kernel(lowering);
    Indices loops = kernel.addLoops(dist::shapeOf(op));
    Indices from = Letters::pick(letters.packed(C), letters.of(C), loops);
    kernel.store(lowering.define(op.getResult()), loops,
                 kernel.load(packed, from));
    kernel.launch();
  }

  MatmulOp op;
  Letters letters;
  Lowering &lowering;
  /// A kernel that is never launched, in whose loops strides are worked out.
  KernelBuilder probe;
  Indices at;
  std::array<std::optional<Access>, 3> inPlace;
};

} // namespace

static void lowerOp(MatmulOp op, Lowering &lowering) {
  bool isEmpty = dist::numElementsOf(op.getLhs()) == 0 ||
                 dist::numElementsOf(op.getRhs()) == 0;
  MatmulLowering matmul(op, lowering);
  if (isEmpty || !isa<FloatType>(op.getType().getElementType()))
    matmul.lowerToKernel();
  else
    matmul.lowerToGemm();
}

void attachMatmul(MLIRContext &context) {
  exec::attach<exec::AsBuffers, MatmulOp>(context);
}

} // namespace distopt::nn

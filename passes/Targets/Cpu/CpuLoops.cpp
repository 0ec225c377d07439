// Writes a kernel as plain loops, and leaves their vectorisation to LLVM. The
// outermost parallel loop runs from `begin` to `end`, which are arguments, so
// that the runtime can divide it among threads.
//
// A kernel of several sections is tiled by rows, so that what passes between
// the sections stays in the cache. For exp(x) / sum(exp(x)) over the rows of a
// 1000x512 tensor, a tile has 4096 / 512 = 8 rows:
//
//   float e[8][512], s[8];                         // on the stack
//   for (first = begin; first < end; first += 8) {
//     for (i in tile) for (j in 0..512) e[i - first][j] = exp(x[i][j]);
//     for (i in tile) s[i - first] = 0;
//     for (i in tile) for (j in 0..512) s[i - first] += e[i - first][j];
//     for (i in tile) for (j in 0..512)
//       y[i][j] = e[i - first][j] / s[i - first];
//   }

#include "CpuLoops.h"

#include "distopt/Exec/Exec.h"
#include "distopt/Support/CpuFeatures.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace distopt {
namespace {

int32_t floatsInAVector() {
  std::vector<std::string> features = hostCpuFeatures();
  if (llvm::is_contained(features, "avx512f"))
    return 16;
  return llvm::is_contained(features, "avx") ? 8 : 4;
}

/// Returns the loop that the runtime divides among threads: the outermost
/// parallel one, unless that is a batch that may have too few rows.
std::optional<size_t> findItemLoop(const LoopNest &nest) {
  constexpr int64_t kEnoughRows = 8;
  SmallVector<size_t> parallel = nest.loopsThatAre(/*sequential=*/false);
  if (parallel.empty())
    return std::nullopt;
  Size outermost = nest.loops[parallel[0]].size;
  bool isShort = !outermost.isStatic() && outermost.typical() < kEnoughRows;
  return parallel[isShort && parallel.size() > 2 ? 1 : 0];
}

class LoopBuilder {
public:
  LoopBuilder(const LoopNest &nest, ModuleOp module)
      : nest(nest),
        builder(module.getLoc(), OpBuilder::atBlockEnd(module.getBody())),
        pointer(LLVM::LLVMPointerType::get(module.getContext())),
        formulas(nest.formulas()), counters(nest.loops.size()) {}

  void run() { buildEntry(buildLoops()); }

private:
  /// Builds the function that holds the loops. Each view is a pointer argument
  /// of its own, because only an argument can be marked `noalias`.
  func::FuncOp buildLoops() {
    OpBuilder::InsertionGuard guard(builder);
    func::FuncOp kernel = nest.function;
    SmallVector<Type> types;
    for (Type type : kernel.getArgumentTypes())
      types.push_back(isa<MemRefType>(type) ? pointer : type);
    types.append(formulas.size() + 2, builder.getI64Type());
    auto function = func::FuncOp::create(builder, nest.name + "_loops",
                                         builder.getFunctionType(types, {}));
    function->setAttr(
        "llvm.linkage",
        LLVM::LinkageAttr::get(builder.getContext(), LLVM::Linkage::Internal));
    for (auto [number, type] : llvm::enumerate(types))
      if (type == pointer)
        function.setArgAttr(number, LLVM::LLVMDialect::getNoAliasAttrName(),
                            builder.getUnitAttr());
    builder.setInsertionPointToEnd(function.addEntryBlock());
    values.map(kernel.getArguments(),
               function.getArguments().take_front(kernel.getNumArguments()));
    formulaValues =
        function.getArguments().drop_front(kernel.getNumArguments());
    for (LoopNest::Loop loop : nest.loops)
      ranges.emplace_back(integer(0), integer(loop.size));
    if (std::optional<size_t> loop = findItemLoop(nest))
      ranges[*loop] = {function.getArguments().end()[-2],
                       function.getArguments().back()};

    if (nest.sections.size() == 1)
      buildSection(nest.sections.front(), /*firstLoop=*/0);
    else
      buildRows();
    func::ReturnOp::create(builder);
    return function;
  }

  /// Builds the `CpuKernel`, which unpacks its arrays of addresses and of
  /// scalars and calls `loops`.
  void buildEntry(func::FuncOp loops) {
    Type word = builder.getI64Type();
    auto entry = func::FuncOp::create(
        builder, nest.name,
        builder.getFunctionType({pointer, pointer, word, word}, {}));
    builder.setInsertionPointToEnd(entry.addEntryBlock());
    SmallVector<Value> arguments;
    std::array<int64_t, 2> next{};
    for (Type type : loops.getArgumentTypes().drop_back(2)) {
      unsigned array = type == pointer ? 0 : 1;
      arguments.push_back(LLVM::LoadOp::create(
          builder, type,
          addressOf(entry.getArgument(array), type, integer(next[array]++))));
    }
    llvm::append_range(arguments, entry.getArguments().take_back(2));
    func::CallOp::create(builder, loops, arguments);
    func::ReturnOp::create(builder);
  }

  /// Takes one tile of rows at a time through all sections. The tile stays in
  /// the cache, and a section with one value for each row has enough values to
  /// be vectorised.
  void buildRows() {
    constexpr int64_t kElementsOfATile = 4096, kMostRowsOfATile = 64;
    SmallVector<size_t> outer = nest.loopsThatAre(/*sequential=*/false);
    int64_t columns =
        std::max<int64_t>(nest.iterations(/*sequential=*/true).typical(), 1);
    int64_t rows =
        std::clamp<int64_t>(kElementsOfATile / columns, 1, kMostRowsOfATile);
    for (const LoopNest::Section &section : nest.sections)
      for (const LoopNest::Operand &operand : section.operands)
        if (operand.isLocal() && !values.contains(operand.view))
          values.map(operand.view, allocateRows(operand.view, rows));
    auto buildSections = [&](size_t firstLoop) {
      for (const LoopNest::Section &section : nest.sections)
        buildSection(section, firstLoop);
    };
    if (outer.empty())
      return buildSections(0);

    rowLoop = outer.pop_back_val();
    nestLoops(outer, {}, [&](Value) {
      auto [begin, end] = ranges[rowLoop];
      auto tiles = scf::ForOp::create(builder, begin, end, integer(rows));
      builder.setInsertionPointToStart(tiles.getBody());
      firstRow = tiles.getInductionVar();
      Value next = arith::AddIOp::create(builder, firstRow, integer(rows));
      if (rows > 1)
        next = arith::MinSIOp::create(builder, next, end);
      ranges[rowLoop] = {firstRow, next};
      buildSections(rowLoop);
      builder.setInsertionPointAfter(tiles);
      return Value();
    });
  }

  Value allocateRows(Value local, int64_t rows) {
    constexpr unsigned kCacheLineBytes = 64;
    auto type = cast<MemRefType>(local.getType());
    int64_t inRow =
        dist::numElementsOf(type) / nest.iterations(/*sequential=*/false);
    return LLVM::AllocaOp::create(builder, pointer,
                                  storedType(type.getElementType()),
                                  integer(rows * inRow), kCacheLineBytes);
  }

  /// The loops before `firstLoop` are open already.
  void buildSection(const LoopNest::Section &section, size_t firstLoop) {
    auto loops = llvm::to_vector(llvm::seq(firstLoop, section.numLoops));
    if (section.combiner)
      return buildReduction(section, loops);
    nestLoops(loops, {}, [&](Value) {
      buildBody(section);
      for (const LoopNest::Operand &operand : section.operands)
        if (operand.yielded)
          store(values.lookup(operand.yielded), operand.view,
                positionOf(operand));
      if (!loops.empty())
        annotatePolynomials(section, loops.back());
      return Value();
    });
  }

  /// A polynomial is a long chain of dependent operations, and a core stays
  /// busy only on several chains at once. LLVM interleaves the iterations of a
  /// reduction, but not those of a long map. It would also leave the vectors of
  /// f32 half empty in a loop that loads any i64, as a cross entropy does.
  void annotatePolynomials(const LoopNest::Section &section, size_t loop) {
    constexpr int64_t kLeastIterations = 512;
    if (nest.loops[loop].size.typical() < kLeastIterations ||
        llvm::none_of(*section.body, [](Operation &op) {
          return isa<math::ExpOp, math::LogOp, math::TanhOp, math::ErfOp,
                     math::ErfcOp>(op) &&
                 op.getResult(0).getType().isF32();
        }))
      return;
    MLIRContext *context = builder.getContext();
    auto fullWidth = LLVM::LoopVectorizeAttr::get(
        context, {}, {}, {}, builder.getI32IntegerAttr(floatsInAVector()), {},
        {}, {});
    auto fourfold =
        LLVM::LoopInterleaveAttr::get(context, builder.getI32IntegerAttr(4));
    counters[loop].getParentBlock()->getParentOp()->setAttr(
        "loop_annotation",
        LLVM::LoopAnnotationAttr::get(context, {}, fullWidth, fourfold, {}, {},
                                      {}, {}, {}, {}, {}, {}, {}, {}, {}, {}));
  }

  /// The innermost sequential loops keep the running value in a register.
  void buildReduction(const LoopNest::Section &section,
                      ArrayRef<size_t> loops) {
    const LoopNest::Operand &output = section.operands.back();
    auto isParallel = [&](size_t loop) { return !nest.loops[loop].sequential; };
    nestLoops(llvm::filter_to_vector(loops, isParallel), {}, [&](Value) {
      store(arith::ConstantOp::create(builder, section.initial), output.view,
            positionOf(output));
      return Value();
    });
    size_t outer = loops.size();
    while (outer > 0 && !isParallel(loops[outer - 1]))
      --outer;
    nestLoops(loops.take_front(outer), {}, [&](Value) {
      Value position = positionOf(output);
      Value total = nestLoops(loops.drop_front(outer),
                              load(output.view, position), [&](Value running) {
                                buildBody(section, running);
                                return values.lookup(output.yielded);
                              });
      store(total, output.view, position);
      return Value();
    });
  }

  /// Runs `inside` within `loops`, passing `carried`, if any, from one
  /// iteration to the next.
  Value nestLoops(ArrayRef<size_t> loops, Value carried,
                  function_ref<Value(Value)> inside) {
    if (loops.empty())
      return inside(carried);
    size_t loop = loops.front();
    auto [begin, end] = ranges[loop];
    auto op = scf::ForOp::create(builder, begin, end, integer(1),
                                 carried ? ValueRange(carried) : ValueRange());
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(op.getBody());
    counters[loop] = op.getInductionVar();
    Value next = nestLoops(loops.drop_front(),
                           carried ? op.getRegionIterArg(0) : Value(), inside);
    if (!carried)
      return {};
    scf::YieldOp::create(builder, next);
    return op.getResult(0);
  }

  void buildBody(const LoopNest::Section &section, Value running = {}) {
    for (const LoopNest::Operand &operand : section.operands)
      if (!operand.element.use_empty())
        values.map(operand.element,
                   running && operand.yielded
                       ? running
                       : load(operand.view, positionOf(operand)));
    auto position = [&](ValueRange indices) -> Value {
      return builder.createOrFold<arith::IndexCastOp>(
          builder.getI64Type(), values.lookup(indices.front()));
    };
    for (Operation &op : section.body->without_terminator()) {
      if (auto index = dyn_cast<linalg::IndexOp>(op))
        values.map(index.getResult(),
                   arith::IndexCastOp::create(builder, index.getType(),
                                              counters[index.getDim()]));
      else if (auto size = dyn_cast<exec::SizeOp>(op))
        values.map(size.getValue(), integer(size.getSize()));
      else if (auto read = dyn_cast<memref::LoadOp>(op))
        values.map(read.getResult(),
                   load(read.getMemRef(), position(read.getIndices())));
      else if (auto write = dyn_cast<memref::StoreOp>(op))
        store(values.lookup(write.getValue()), write.getMemRef(),
              position(write.getIndices()));
      else if (auto sum = dyn_cast<arith::AddFOp>(builder.clone(op, values));
               sum && &op == section.combiner)
        sum.setFastmath(arith::FastMathFlags::reassoc);
    }
  }

  Value integer(Size value) {
    if (!value.isStatic())
      return formulaValues[llvm::find(formulas, value) - formulas.begin()];
    return arith::ConstantOp::create(builder, builder.getI64IntegerAttr(value));
  }

  Value positionOf(const LoopNest::Operand &operand) {
    constexpr auto kNoWrap = arith::IntegerOverflowFlags::nsw;
    Value position = integer(0);
    for (auto [loop, stride] : llvm::enumerate(operand.strides)) {
      // A local buffer holds only the rows of the current tile.
      if (stride == 0 || (operand.isLocal() && loop < rowLoop))
        continue;
      Value counter = counters[loop];
      if (operand.isLocal() && firstRow && loop == rowLoop)
        counter = arith::SubIOp::create(builder, counter, firstRow, kNoWrap);
      position = arith::AddIOp::create(
          builder, position,
          arith::MulIOp::create(builder, counter, integer(stride), kNoWrap),
          kNoWrap);
    }
    return position;
  }

  Value addressOf(Value base, Type element, Value position) {
    return LLVM::GEPOp::create(builder, pointer, element, base,
                               ValueRange(position),
                               LLVM::GEPNoWrapFlags::inbounds);
  }

  /// An i1 is a byte in memory. A bf16 moves as an integer, since LLVM would
  /// round it once more, through a function that the system may lack.
  Type storedType(Type element) {
    if (element.isInteger(1))
      return builder.getI8Type();
    return element.isBF16() ? builder.getI16Type() : element;
  }

  Value load(Value view, Value position) {
    Type element = getElementTypeOrSelf(view), type = storedType(element);
    Value value = LLVM::LoadOp::create(
        builder, type, addressOf(values.lookup(view), type, position));
    if (element.isInteger(1))
      return arith::TruncIOp::create(builder, element, value);
    return builder.createOrFold<arith::BitcastOp>(element, value);
  }

  void store(Value value, Value view, Value position) {
    Type type = storedType(value.getType());
    if (value.getType().isInteger(1))
      value = arith::ExtUIOp::create(builder, type, value);
    LLVM::StoreOp::create(builder,
                          builder.createOrFold<arith::BitcastOp>(type, value),
                          addressOf(values.lookup(view), type, position));
  }

  const LoopNest &nest;
  ImplicitLocOpBuilder builder;
  Type pointer;
  IRMapping values;
  /// The sizes that the kernel takes as arguments, and those arguments.
  Sizes formulas;
  ValueRange formulaValues;
  /// The iterations of each loop that are to run.
  SmallVector<std::pair<Value, Value>> ranges;
  /// The induction variable of each loop that is open.
  SmallVector<Value> counters;
  /// The innermost loop over a kernel's rows, and the first row of the current
  /// tile.
  size_t rowLoop = 0;
  Value firstRow;
};

} // namespace

KernelInfo buildCpuLoops(const LoopNest &nest, ModuleOp module,
                         SizeTable &sizes) {
  LoopBuilder(nest, module).run();
  std::optional<size_t> itemLoop = findItemLoop(nest);
  Size items = 1, itemSize = 1;
  for (auto [number, loop] : llvm::enumerate(nest.loops))
    (number == itemLoop ? items : itemSize) *= loop.size;
  // A long body, such as a sort's, is worth sharing out for fewer elements.
  constexpr int64_t kOpsOfAnElement = 16;
  int64_t ops = 0;
  for (const LoopNest::Section &section : nest.sections)
    ops += std::ssize(section.body->getOperations());
  itemSize *= 1 + ops / kOpsOfAnElement;
  return {nest.name, sizes.numberOf(items), sizes.numberOf(itemSize),
          sizes.numbersOf(nest.formulas())};
}

} // namespace distopt

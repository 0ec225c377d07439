// Emits a kernel as a function with one `linalg.generic` for each section, and
// emits its launch. Each strided access becomes a memref argument that has just
// the loops on which the access depends, so all indexing maps are projected
// permutations and the strides are in the types.
//
// For example, in loops (i, j) of sizes 8 and 4, a read at i + 8 * j is a
// `memref<8x4xf32, strided<[1, 8]>>` with the map (i, j) -> (i, j), and a write
// at i is a `memref<8xf32>` with the map (i, j) -> (i).

#include "EmitKernel.h"

#include "distopt/Exec/Scalars.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace distopt::exec {
namespace {

/// The elements of a buffer that an access reaches.
struct View {
  Buffer buffer;
  Size first = 0;
  /// The loops on which the access depends, with the size and stride of each.
  SmallVector<unsigned> loops;
  Sizes sizes, strides;

  View(const KernelSection &section, const KernelSection::Access &access)
      : buffer(access.buffer), first(access.position.constant) {
    for (auto [loop, stride] : llvm::enumerate(access.position.scales)) {
      if (stride == 0)
        continue;
      loops.push_back(loop);
      sizes.push_back(section.loops[loop].size);
      strides.push_back(stride);
    }
  }

  bool operator==(const View &other) const {
    return buffer.isAt(other.buffer) && first == other.first &&
           loops == other.loops && strides == other.strides;
  }
};

Value buildPosition(ImplicitLocOpBuilder &body,
                    const KernelSection::Linear &position) {
  Value sum = buildInteger(body, position.constant);
  for (auto [loop, scale] : llvm::enumerate(position.scales)) {
    if (scale == 0)
      continue;
    Value counter = arith::IndexCastOp::create(
        body, body.getI64Type(), linalg::IndexOp::create(body, loop));
    sum = body.createOrFold<arith::AddIOp>(
        body.createOrFold<arith::MulIOp>(counter, buildInteger(body, scale)),
        sum);
  }
  return sum;
}

/// Whether each loop occurs in some operand, from which `linalg` takes the
/// loop's size.
bool operandsGiveSizes(const KernelSection &section) {
  auto movesSome = [&](size_t loop) {
    return llvm::any_of(accessesOf(section),
                        [&](const KernelSection::Access &access) {
                          return access.position.scales[loop] != 0;
                        });
  };
  return section.loops.empty()
             ? !section.writes.empty()
             : llvm::all_of(llvm::seq(section.loops.size()), movesSome);
}

/// The number of the write to `buffer`, if there is one.
std::optional<size_t> writeTo(const KernelSection &section,
                              const Buffer &buffer) {
  for (auto [number, write] : llvm::enumerate(section.writes))
    if (write.buffer.isAt(buffer))
      return number;
  return std::nullopt;
}

void buildBody(ImplicitLocOpBuilder &body, KernelSection &section,
               ValueRange elements) {
  ValueRange outputs = elements.take_back(section.writes.size());
  SmallVector<Value> results;
  for (const KernelSection::Access &write : section.writes)
    results.push_back(write.value);
  auto yield = linalg::YieldOp::create(body, results);
  body.setInsertionPoint(yield);

  unsigned next = 0;
  for (KernelSection::Access &read : section.reads) {
    std::optional<size_t> write = writeTo(section, read.buffer);
    read.value.replaceAllUsesWith(write ? outputs[*write] : elements[next++]);
  }
  for (auto &[position, placeholder] : section.positions)
    placeholder.replaceAllUsesWith(buildPosition(body, position));
  Block *block = yield->getBlock();
  block->getOperations().splice(Block::iterator(yield),
                                section.body->getOperations());
  if (section.reduction)
    yield->setOperand(0, buildCombine(body, *section.reduction, outputs[0],
                                      yield->getOperand(0)));
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

class KernelEmitter {
public:
  KernelEmitter(KernelSections &sections, ArrayRef<Value> locals,
                Lowering &lowering)
      : sections(sections), locals(locals), lowering(lowering),
        ops(sections.back().origin->getLoc(), lowering.builder().getContext()) {
  }

  void run() {
    lowering.builder().setLoc(ops.getLoc());
    kernel = func::FuncOp::create(
        ops.getLoc(),
        sections.size() > 1 ? "rows"
                            : sections[0].origin->getName().stripDialect(),
        ops.getFunctionType({}, {}));
    kernel.setPrivate();
    kernel->setAttr(kKernel, ops.getUnitAttr());
    ops.setInsertionPointToEnd(kernel.addEntryBlock());

    Size flops = 0;
    for (KernelSection &section : sections) {
      buildSection(section);
      flops += section.flops;
    }
    for (KernelSection &section : sections)
      for (auto [scalar, placeholder] : section.scalars)
        placeholder.replaceAllUsesWith(addArgument(scalar));
    func::ReturnOp::create(ops);
    kernel.setType(ops.getFunctionType(kernel.front().getArgumentTypes(), {}));
    LaunchOp::create(lowering.builder(),
                     lowering.symbols().addKernel(kernel).getName(), arguments,
                     flops);
  }

private:
  Value allocate(MemRefType type) {
    SmallVector<Value> sizes;
    for (Size size : dist::shapeOf(type))
      if (!size.isStatic())
        sizes.push_back(arith::IndexCastOp::create(ops, ops.getIndexType(),
                                                   buildInteger(ops, size)));
    return memref::AllocaOp::create(ops, type, sizes);
  }

  Value addArgument(Value given) {
    arguments.push_back(given);
    return kernel.front().addArgument(given.getType(), ops.getLoc());
  }

  /// Returns the kernel's memref for a view. Sections that use the same view
  /// share one argument, since an argument that is written may overlap no
  /// other.
  Value memoryOf(const View &view) {
    for (const auto &[known, memory] : memories)
      if (known == view)
        return memory;
    Value memory;
    if (llvm::is_contained(locals, view.buffer.base))
      memory = allocate(
          dist::viewType(view.sizes, view.buffer.type.getElementType()));
    else
      memory = addArgument(
          lowering.view(view.buffer, view.first, view.sizes, view.strides));
    return memories.emplace_back(view, memory).second;
  }

  /// Builds an operand that is never read, and only gives the loops their
  /// sizes.
  Value buildSizes(const KernelSection &section) {
    auto sizes = llvm::map_to_vector(
        section.loops, [](KernelSection::Loop loop) { return loop.size; });
    return allocate(
        dist::viewType(sizes, ops.getI1Type(), Sizes(sizes.size(), 0)));
  }

  void buildSection(KernelSection &section) {
    SmallVector<Value> inputs, outputs;
    SmallVector<AffineMap> maps;
    auto add = [&](SmallVector<Value> &operands, const View &view) {
      operands.push_back(memoryOf(view));
      maps.push_back(AffineMap::getMultiDimMapWithTargets(
          section.loops.size(), view.loops, ops.getContext()));
    };
    // A buffer that is updated in place is an output only.
    for (const KernelSection::Access &read : section.reads)
      if (!writeTo(section, read.buffer))
        add(inputs, View(section, read));
    if (!operandsGiveSizes(section)) {
      inputs.push_back(buildSizes(section));
      maps.push_back(ops.getMultiDimIdentityMap(section.loops.size()));
    }
    for (const KernelSection::Access &write : section.writes)
      add(outputs, View(section, write));
    for (KernelDraft::IndexedBuffer &indexed : section.indexedBuffers)
      indexed.placeholder.replaceAllUsesWith(
          addArgument(lowering.flatView(indexed.buffer)));

    if (section.reduction)
      linalg::FillOp::create(
          ops,
          buildConstant(ops, nn::identityOf(*section.reduction,
                                            getElementTypeOrSelf(outputs[0]))),
          outputs);
    auto iterators =
        llvm::map_to_vector(section.loops, [](KernelSection::Loop loop) {
          return loop.sequential ? utils::IteratorType::reduction
                                 : utils::IteratorType::parallel;
        });
    linalg::GenericOp::create(
        ops, inputs, outputs, maps, iterators,
        [&](OpBuilder &builder, Location location, ValueRange elements) {
          ImplicitLocOpBuilder body(location, builder);
          buildBody(body, section, elements);
        });
  }

  KernelSections &sections;
  ArrayRef<Value> locals;
  Lowering &lowering;
  ImplicitLocOpBuilder ops;
  func::FuncOp kernel;
  /// The launch's operands.
  SmallVector<Value> arguments;
  std::vector<std::pair<View, Value>> memories;
};

} // namespace

void emitKernel(KernelSections &sections, ArrayRef<Value> locals,
                Lowering &lowering) {
  KernelEmitter(sections, locals, lowering).run();
}

} // namespace distopt::exec

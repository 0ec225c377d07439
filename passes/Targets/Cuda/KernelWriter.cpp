#include "KernelWriter.h"

#include "Scalars.h"
#include "passes/Exec/Extents.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numeric>

using namespace mlir;

namespace distopt {

/// Chooses 32-bit indices, which are faster, if no index can overflow them.
static const char *indexTypeFor(const LoopNest &nest) {
  // The last threads of a grid or of a loop count past its end, but by less
  // than this.
  constexpr int64_t kOvershoot = 1 << 14;
  Sizes reaches{nest.iterations(false), nest.iterations(true)};
  for (const LoopNest::Section &section : nest.sections) {
    for (const LoopNest::Operand &operand : section.operands) {
      Size extent = 0;
      for (auto [loop, stride] : llvm::zip(nest.loops, operand.strides))
        extent += (loop.size - 1) * absOf(stride);
      reaches.push_back(extent);
    }
  }
  // A formula needs room to grow beyond its example.
  constexpr int64_t kMostReach = INT32_MAX - kOvershoot, kRoom = 64;
  if (llvm::any_of(reaches, [](Size reach) {
        return reach.typical() > kMostReach / (reach.isStatic() ? 1 : kRoom);
      }))
    return "long long";
  for (Size reach : reaches)
    assumeAtMost(reach, kMostReach);
  return "int";
}

KernelWriter::KernelWriter(const LoopNest &nest)
    : nest(nest), indexType(indexTypeFor(nest)) {
  func::FuncOp function = nest.function;
  for (BlockArgument argument : function.getArguments())
    names[argument] = concat(isa<MemRefType>(argument.getType()) ? "p" : "s",
                             argument.getArgNumber());
  for (size_t loop = 0; loop < nest.loops.size(); ++loop)
    counters.push_back(concat("i", loop));
}

//===----------------------------------------------------------------------===//
// Packs
//===----------------------------------------------------------------------===//

/// The widest pack that always starts at a multiple of its size.
static int64_t widestPack(const LoopNest::Operand &operand, int64_t alignment) {
  constexpr int64_t kMostBytes = 16;
  int64_t bytes = byteWidth(*dist::dtypeOf(operand.element.getType()));
  int64_t width = std::gcd(kMostBytes, alignment) / bytes;
  for (Size stride : ArrayRef(operand.strides).drop_back())
    width = std::gcd(width, stride.knownDivisor());
  return width;
}

void KernelWriter::usePacks(ArrayRef<int64_t> alignments) {
  if (nest.loops.empty())
    return;
  int64_t width = 0;
  for (const Section &section : nest.sections)
    for (const Operand &operand : section.operands)
      if (auto view = dyn_cast<BlockArgument>(operand.view);
          view && operand.strides.back() == 1)
        width = std::gcd(width,
                         widestPack(operand, alignments[view.getArgNumber()]));
  packWidth =
      width == 0 ? 1 : std::gcd(width, nest.loops.back().size.knownDivisor());
}

Size KernelWriter::packsIn(ArrayRef<size_t> loops) const {
  Size count = 1;
  for (size_t loop : loops)
    count *=
        nest.loops[loop].size / (loop + 1 == nest.loops.size() ? packWidth : 1);
  return count;
}

bool KernelWriter::isPacked(const Operand &operand) const {
  return packWidth > 1 && operand.strides.back() == 1;
}

std::string KernelWriter::packType(const Operand &operand) const {
  return concat("Pack<", cudaType(operand.element.getType()), ", ", packWidth,
                ">");
}

std::string KernelWriter::elementOf(const std::string &pack) const {
  return pack + (packWidth > 1 ? ".at[e]" : ".at[0]");
}

void KernelWriter::forEachElement(function_ref<void()> write) {
  if (packWidth == 1)
    return write();
  openUnrolled("e", packWidth);
  std::string first =
      std::exchange(counters.back(), concat("(", counters.back(), " + e)"));
  write();
  counters.back() = first;
  close();
}

void KernelWriter::storePack(const Operand &operand, const std::string &pack) {
  if (isPacked(operand))
    line("store(&", inMemory(operand), ", ", pack, ");");
  else
    forEachElement(
        [&] { line(inMemory(operand), " = ", elementOf(pack), ";"); });
}

void KernelWriter::hold(Value view, std::string pack) {
  held[view] = std::move(pack);
}

void KernelWriter::writePack(const Section &section) {
  SmallVector<std::pair<const Operand *, std::string>> packs;
  for (const Operand &operand : section.operands) {
    std::string pack = held.lookup(operand.view);
    std::string value;
    if (operand.isRead() && !operand.isLocal())
      value = concat(" = load<", packWidth, ">(&", inMemory(operand), ")");
    if (!pack.empty()) {
      if (filled.insert(operand.view).second && !value.empty())
        line(pack, value, ";");
    } else if (isPacked(operand) && places.lookup(operand.view).empty()) {
      pack = freshName("x");
      line(packType(operand), " ", pack, value, ";");
    } else {
      continue;
    }
    places[operand.view] = elementOf(pack);
    packs.emplace_back(&operand, pack);
  }

  forEachElement([&] { writeElement(section); });
  for (const auto &[operand, pack] : packs) {
    places.erase(operand->view);
    if (operand->yielded && !operand->isLocal())
      storePack(*operand, pack);
  }
}

//===----------------------------------------------------------------------===//
// Loops and positions
//===----------------------------------------------------------------------===//

void KernelWriter::close() {
  --depth;
  line("}");
}

void KernelWriter::openUnrolled(const char *counter, int64_t count) {
  line("#pragma unroll");
  open("for (int ", counter, " = 0; ", counter, " < ", count, "; ++", counter,
       ")");
}

void KernelWriter::openSequentialLoop(int64_t lanes) {
  SmallVector<size_t> loops = nest.loopsThatAre(/*sequential=*/true);
  // Unrolling puts several loads in flight at once.
  line("#pragma unroll 4");
  open("for (", indexType, " step = ", lanes > 1 ? "lane" : "0", "; step < ",
       indexOf(packsIn(loops)), "; step += ", lanes, ")");
  defineCounters("step", loops);
}

std::string KernelWriter::nameOf(Size formula) {
  if (!llvm::is_contained(arguments, formula))
    arguments.push_back(formula);
  return concat("n", llvm::find(arguments, formula) - arguments.begin());
}

std::string KernelWriter::indexOf(Size size) {
  return size.isStatic() ? size.toString()
                         : concat("(", indexType, ")", nameOf(size));
}

void KernelWriter::defineIndex(const std::string &name,
                               const std::string &expression) {
  line("const ", indexType, " ", name, " = ", expression, ";");
}

std::string KernelWriter::firstOfBlock(int64_t perBlock) const {
  return concat("(", indexType, ")blockIdx.x",
                perBlock > 1 ? concat(" * ", perBlock) : "");
}

void KernelWriter::defineCounters(const std::string &flat,
                                  ArrayRef<size_t> loops) {
  for (auto [number, loop] : llvm::enumerate(loops)) {
    Size inside = packsIn(loops.drop_front(number + 1));
    bool countsPacks = loop + 1 == nest.loops.size() && packWidth > 1;
    defineIndex(counters[loop],
                concat(flat, inside != 1 ? concat(" / ", indexOf(inside)) : "",
                       number > 0 ? concat(" % ", indexOf(packsIn(loop))) : "",
                       countsPacks ? concat(" * ", packWidth) : ""));
  }
}

std::string KernelWriter::inMemory(const Operand &operand) {
  std::string position;
  for (auto [counter, stride] : llvm::zip(counters, operand.strides))
    if (stride != 0)
      position += concat(position.empty() ? "" : " + ", counter,
                         stride == 1 ? "" : concat(" * ", indexOf(stride)));
  return concat(names.at(operand.view), "[", position.empty() ? "0" : position,
                "]");
}

//===----------------------------------------------------------------------===//
// Bodies
//===----------------------------------------------------------------------===//

std::string KernelWriter::freshName(const char *prefix) {
  return concat(prefix, nextName++);
}

std::string KernelWriter::redirect(Value view, std::string place) {
  return std::exchange(places[view], std::move(place));
}

std::string KernelWriter::placeOf(const Operand &operand) {
  std::string place = places.lookup(operand.view);
  return place.empty() ? inMemory(operand) : place;
}

void KernelWriter::define(Value value, const std::string &expression) {
  names[value] = freshName("v");
  line("const ", cudaType(value.getType()), " ", names[value], " = ",
       expression, ";");
}

void KernelWriter::writeElement(const Section &section) {
  for (const Operand &operand : section.operands)
    if (operand.isRead())
      define(operand.element, placeOf(operand));
  for (Operation &op : section.body->without_terminator()) {
    auto operands = llvm::map_to_vector(
        op.getOperands(), [&](Value value) { return names.at(value); });
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      define(index, counters[index.getDim()]);
    else if (auto size = dyn_cast<exec::SizeOp>(op))
      define(size, nameOf(size.getSize()));
    else if (auto load = dyn_cast<memref::LoadOp>(op))
      define(load, concat(operands[0], "[", operands[1], "]"));
    else if (isa<memref::StoreOp>(op))
      line(operands[1], "[", operands[2], "] = ", operands[0], ";");
    else
      for (OpResult result : op.getResults())
        define(result, cudaExpression(result, operands));
  }
  for (const Operand &operand : section.operands)
    if (operand.yielded)
      line(placeOf(operand), " = ", names.at(operand.yielded), ";");
}

std::string KernelWriter::combinerOf(const Section &section) {
  OpResult result = section.combiner->getResult(0);
  std::string type = cudaType(result.getType());
  return concat("[](", type, " a, ", type, " b) { return ",
                cudaExpression(result, {"a", "b"}), "; }");
}

std::string KernelWriter::finish(const std::string &symbol,
                                 int64_t threads) const {
  SmallVector<std::string> parameters, reaches;
  func::FuncOp function = nest.function;
  for (BlockArgument argument : function.getArguments()) {
    bool isView = isa<MemRefType>(argument.getType());
    parameters.push_back(
        concat(isView && !exec::isWrittenByKernel(argument) ? "const " : "",
               cudaType(getElementTypeOrSelf(argument)),
               isView ? " *__restrict__ " : " ", names.at(argument)));
    if (!isView)
      continue;
    ViewExtent extent = extentOf(argument);
    Size end = extent.offset + extent.bytes;
    reaches.push_back(names.at(argument) +
                      (extent.offset.isStatic() && end.isStatic()
                           ? concat(" [", extent.offset, ", ", end, ")")
                           : " [?, ?)"));
  }
  for (size_t number = 0; number < arguments.size(); ++number)
    parameters.push_back(concat("long long n", number));
  return concat("\n// Bytes in reach: ", llvm::join(reaches, ", "),
                "\nextern \"C\" __global__ void __launch_bounds__(", threads,
                ") ", symbol, "(", llvm::join(parameters, ", "), ") {\n", text,
                "}\n");
}

} // namespace distopt

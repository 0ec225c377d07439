// The row reduction: reductions along the innermost loop and the sections fused
// with them, as in a softmax or a norm. The threads that share a row are its
// *lanes*. In each *turn*, they take one pack each. A lane has the same columns
// in all sections, so it *holds* in registers what a later section needs, and
// never waits for another lane's stores.
//
// For example, exp(x) / sum(exp(x)) over rows of 1024 floats has 256 packs in a
// row, which 64 lanes take in 4 turns:
//
//   Pack<float, 4> held[4];
//   for (turn in 0..4) held[turn] = exp(load<4>(&x[row][column(turn)]));
//   for (turn in 0..4) sum += the elements of held[turn];
//   sum = acrossRow<64>(sum, add);        // warp shuffles, shared memory
//   for (turn in 0..4) store(&y[row][column(turn)], held[turn] / sum);
//
// Here column(turn) is (turn * 64 + lane) * 4. A row that is too long to hold
// is read again by each section, except that a maximum and a sum of
// exponentials share one pass (see OnlineSum.h).

#include "OnlineSum.h"
#include "Scalars.h"
#include "Schedules.h"
#include "distopt/Exec/HeldRows.h"

using namespace mlir;

namespace distopt {
namespace {

/// A block of this size leaves each thread 128 registers.
constexpr int64_t kMostLanes = 512;
constexpr int64_t kMostWordsOfALane = exec::kMostHeldWords / kMostLanes;

/// Writes the body of one kernel, section by section.
class RowWriter {
public:
  explicit RowWriter(KernelWriter &out)
      : out(out), nest(out.nest),
        columnLoops(nest.loopsThatAre(/*sequential=*/true)),
        packs(out.packsIn(columnLoops).typical()), lanes(chooseLanes()),
        turns(ceilDiv(packs, lanes)) {}

  Grid write() {
    Size rows = nest.iterations(/*sequential=*/false);
    int64_t perBlock = lanes > kWarpThreads ? 1 : kBlockThreads / lanes;
    out.defineIndex("row", concat(out.firstOfBlock(perBlock),
                                  " + (int)threadIdx.x / ", lanes));
    out.line("const int lane = threadIdx.x % ", lanes, ";");
    // Shuffles do not wait for threads that have ended.
    if (rows % perBlock != 0)
      out.line("if (row >= ", out.indexOf(rows), ") return;");
    out.defineCounters("row", nest.loopsThatAre(/*sequential=*/false));
    holdRows();
    for (const LoopNest::Section &section : nest.sections)
      writeSection(section);
    return {ceilDiv(rows, perBlock), perBlock * lanes};
  }

private:
  /// A view that has an element for each column, with the first and the last
  /// section that use it.
  struct LiveRange {
    const LoopNest::Operand *operand = nullptr;
    size_t first = 0, last = 0;

    int64_t words() const { return exec::wordsOf(operand->element.getType()); }
  };

  /// Returns the views to hold in registers: first the local ones, which have
  /// no other memory, and then the arguments that several sections use.
  SmallVector<LiveRange> rangesToHold() const {
    // Registers are counted when the kernel is compiled.
    if (!out.packsIn(columnLoops).isStatic())
      return {};
    llvm::MapVector<Value, LiveRange> ranges;
    for (auto [number, section] : llvm::enumerate(nest.sections))
      for (const LoopNest::Operand &operand : section.operands)
        if (nest.variesInRow(operand) &&
            (out.width() == 1 || out.isPacked(operand)))
          ranges.try_emplace(operand.view, LiveRange{&operand, number})
              .first->second.last = number;
    auto wanted = llvm::filter_to_vector(
        llvm::make_second_range(ranges), [](const LiveRange &range) {
          return range.operand->isLocal() || range.first < range.last;
        });
    std::ranges::stable_partition(wanted, [](const LiveRange &range) {
      return range.operand->isLocal();
    });
    return wanted;
  }

  /// Returns those of `rangesToHold` that fit into a lane's registers, if the
  /// lane has `elements` elements of each view.
  SmallVector<LiveRange> rangesThatFit(int64_t elements) const {
    SmallVector<LiveRange> kept;
    Shape wordsAfterSection(nest.sections.size(), 0);
    for (const LiveRange &range : rangesToHold()) {
      auto used = MutableArrayRef(wordsAfterSection)
                      .slice(range.first, range.last - range.first);
      int64_t words = elements * range.words();
      if (!range.operand->isLocal() &&
          *llvm::max_element(used) + words > kMostWordsOfALane)
        continue;
      for (int64_t &each : used)
        each += words;
      kept.push_back(range);
    }
    return kept;
  }

  /// While a row fits into a warp, each lane has one pack. More lanes need
  /// barriers, so each lane then takes several packs, as far as it can hold
  /// them.
  int64_t chooseLanes() const {
    constexpr int64_t kElementsOfALane = 16;
    int64_t count = std::min<int64_t>(
        llvm::PowerOf2Ceil(std::max<int64_t>(packs, 1)), kWarpThreads);
    for (; count < std::min(packs, kMostLanes); count *= 2) {
      int64_t elements = ceilDiv(packs, count) * out.width();
      if (elements <= kElementsOfALane &&
          rangesThatFit(elements).size() == rangesToHold().size())
        break;
    }
    return count;
  }

  void holdRows() {
    for (const LiveRange &range : rangesThatFit(turns * out.width())) {
      std::string name = out.freshName("held");
      out.line(out.packType(*range.operand), " ", name, "[", turns, "];");
      out.hold(range.operand->view, name + "[turn]");
    }
  }

  /// A result with one value for each row goes into a variable of every lane.
  void writeSection(const LoopNest::Section &section) {
    SmallVector<std::pair<const LoopNest::Operand *, std::string>> results;
    for (const LoopNest::Operand &operand : section.operands) {
      if (!operand.yielded || nest.variesInRow(operand))
        continue;
      std::string name = out.freshName("r");
      out.line(cudaType(operand.element.getType()), " ", name,
               section.combiner ? " = " + cudaLiteral(section.initial) : "",
               ";");
      out.redirect(operand.view, name);
      results.emplace_back(&operand, name);
    }

    if (section.numLoops < nest.loops.size())
      out.writeElement(section);
    else if (begun.contains(&section))
      finishOnlineSum(section);
    else if (usesHeldRow(section))
      writeTurns(section);
    else
      writeStreaming(section);

    for (const auto &[operand, name] : results) {
      if (section.combiner && lanes > 1)
        out.line(name, " = acrossRow<", lanes, ">(", name, ", ",
                 KernelWriter::combinerOf(section), ");");
      if (!operand->isLocal())
        out.line("if (lane == 0) ", out.inMemory(*operand), " = ", name, ";");
    }
  }

  bool usesHeldRow(const LoopNest::Section &section) const {
    return llvm::any_of(section.operands,
                        [&](const LoopNest::Operand &operand) {
                          return out.holds(operand.view);
                        });
  }

  /// Writes a section that uses held views. Its loop is unrolled, so that they
  /// stay in registers.
  void writeTurns(const LoopNest::Section &section) {
    out.openUnrolled("turn", turns);
    out.line("const int step = turn * ", lanes, " + lane;");
    if (packs % lanes != 0)
      out.line("if (step >= ", packs, ") continue;");
    out.defineCounters("step", columnLoops);
    out.writePack(section);
    out.close();
  }

  /// Writes a section that streams a row of any length from memory.
  void writeStreaming(const LoopNest::Section &section) {
    std::optional<OnlineSum> online = findOnlineSum(nest, section);
    if (online &&
        (begun.contains(online->section) || usesHeldRow(*online->section)))
      online.reset();
    std::string name;
    if (online) {
      name = out.freshName("online");
      out.line("OnlineSum<", cudaType(section.initial.getType()), "> ", name,
               ";");
      begun[online->section] = {name, online->shift};
    }
    out.openSequentialLoop(lanes);
    out.writePack(section);
    if (online) {
      out.line(name, ".raiseTo(", out.placeOf(section.operands.back()), ");");
      out.redirect(online->section->operands.back().view, name + ".sum");
      std::string shift = out.redirect(online->shift->view, name + ".shift");
      out.writePack(*online->section);
      out.redirect(online->shift->view, shift);
    }
    out.close();
  }

  void finishOnlineSum(const LoopNest::Section &section) {
    const auto &[name, shift] = begun.at(&section);
    out.line(out.placeOf(section.operands.back()), " = ", name, ".shiftedBy(",
             out.placeOf(*shift), ");");
  }

  KernelWriter &out;
  const LoopNest &nest;
  SmallVector<size_t> columnLoops;
  /// The numbers of packs, lanes and turns in one row of the example.
  int64_t packs, lanes, turns;
  /// The online sums that ran with an earlier section: each one's variable, and
  /// the shift that it waits for.
  DenseMap<const LoopNest::Section *,
           std::pair<std::string, const LoopNest::Operand *>>
      begun;
};

} // namespace

Grid writeRows(KernelWriter &out) { return RowWriter(out).write(); }

} // namespace distopt

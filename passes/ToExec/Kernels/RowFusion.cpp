// Row fusion merges reductions and the maps around them into one kernel, which
// takes each row through all of its sections. RowFusion.h defines the rows.
//
// Each new section looks back over a few kernels. It fuses with one if the two
// depend on each other or share a large input, go over the same rows, and pass
// no value from one row or column to another, other than a value for the whole
// row. For example, with x: [8, 4], these sections become one kernel:
//
//   e[i, j] = exp(x[i, j])
//   s[i]   += e[i, j]
//   y[i, j] = e[i, j] / s[i]
//
// Nothing else uses e and s, so they become local buffers, which a back end
// keeps in registers or on the stack. If x were square and the last section
// divided by s[j], it would need the sums of other rows, and would stay a
// kernel of its own.

#include "RowFusion.h"

#include "distopt/Exec/HeldRows.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <set>

using namespace mlir;

namespace distopt::exec {
namespace {

// The first limit bounds the compile time for each section, and the second the
// registers of a kernel.
constexpr size_t kKernelsToLookBack = 8, kMostSections = 12;

using SectionList = SmallVector<const KernelSection *, kMostSections>;

SectionList listOf(ArrayRef<KernelSection> first,
                   ArrayRef<KernelSection> second = {}) {
  SectionList all(llvm::make_pointer_range(first));
  llvm::append_range(all, llvm::make_pointer_range(second));
  return all;
}

//===----------------------------------------------------------------------===//
// Dependences
//===----------------------------------------------------------------------===//

bool overlap(const Buffer &a, const Buffer &b) {
  // The tensors in one piece of memory lie side by side.
  return a.isAt(b) && !a.isEmpty() && !b.isEmpty();
}

bool isWritten(const KernelDraft::IndexedBuffer &indexed) {
  return llvm::any_of(indexed.placeholder.getUsers(),
                      llvm::IsaPred<memref::StoreOp>);
}

bool indexesInto(const KernelSection &section, const Buffer &buffer) {
  return llvm::any_of(section.indexedBuffers,
                      [&](const KernelDraft::IndexedBuffer &indexed) {
                        return overlap(indexed.buffer, buffer);
                      });
}

bool writesWhatIsUsed(const KernelSection &writer, const KernelSection &user) {
  auto isUsed = [&](const auto &written) {
    return indexesInto(user, written.buffer) ||
           llvm::any_of(accessesOf(user),
                        [&](const KernelSection::Access &access) {
                          return overlap(access.buffer, written.buffer);
                        });
  };
  return llvm::any_of(writer.writes, isUsed) ||
         llvm::any_of(llvm::make_filter_range(writer.indexedBuffers, isWritten),
                      isUsed);
}

bool mustKeepOrder(const KernelSections &first, const KernelSections &second) {
  for (const KernelSection &a : first)
    for (const KernelSection &b : second)
      if (writesWhatIsUsed(a, b) || writesWhatIsUsed(b, a))
        return true;
  return false;
}

/// Whether both kernels read one tensor that is as large as their loops.
bool shareAnInput(const KernelSections &first, const KernelSections &second) {
  SmallVector<Buffer> inputs;
  for (const KernelSection &section : second)
    for (const KernelSection::Access &read : section.reads)
      if (!section.loops.empty() &&
          !llvm::is_contained(read.position.scales, 0))
        inputs.push_back(read.buffer);
  for (const KernelSection &section : first)
    for (const KernelSection::Access &read : section.reads)
      for (const Buffer &input : inputs)
        if (input.isAt(read.buffer))
          return true;
  return false;
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

/// The rows of a kernel. Elements are numbered row by row, and each section
/// goes through them, or through the rows, in that order.
class Rows {
public:
  /// Returns the rows of the first reduction, if there is one.
  static std::optional<Rows> of(const SectionList &sections) {
    for (const KernelSection *section : sections)
      if (section->reduction)
        return Rows(*section);
    return std::nullopt;
  }

  bool canShareAKernel(const SectionList &sections) const {
    if (!llvm::all_of(sections,
                      [&](const KernelSection *each) { return fits(*each); }))
      return false;
    Sizes strides = loopStridesOf(sections);
    for (auto [outer, inner] : llvm::zip(strides, llvm::drop_begin(strides)))
      if (outer % inner != 0)
        return false;
    for (size_t writer = 0; writer < sections.size(); ++writer)
      for (const KernelSection::Access &write : sections[writer]->writes)
        if (!staysInItsThread(sections, writer, write))
          return false;
    return true;
  }

  /// Splits each section's loops wherever a loop of another section ends, so
  /// that all sections have the same loops.
  void alignLoops(KernelSections &sections) const {
    Sizes strides = loopStridesOf(listOf(sections));
    for (KernelSection &section : sections)
      for (size_t loop = 0; loop < section.loops.size(); ++loop)
        if (Size size = strides[loop] / strides[loop + 1];
            size != section.loops[loop].size)
          section.splitLoop(loop, section.loops[loop].size / size);
  }

  /// Whether the section writes one value for each row.
  bool writesPerRow(const KernelSection &section) const {
    return section.reduction || section.iterations() == count;
  }

  Size count, columns;

private:
  explicit Rows(const KernelSection &reduction)
      : count(reduction.iterations(/*sequential=*/false)),
        columns(reduction.iterations(/*sequential=*/true)) {}

  bool fits(const KernelSection &section) const {
    if (llvm::any_of(section.indexedBuffers, isWritten))
      return false;
    Size items = section.iterations(/*sequential=*/false);
    Size reduced = section.iterations(/*sequential=*/true);
    if (!section.reduction)
      return reduced == 1 && (items == count || items == count * columns);
    return items == count && reduced == columns &&
           std::ranges::is_sorted(section.loops, {},
                                  &KernelSection::Loop::sequential);
  }

  /// Returns the size of each of the section's loops over all elements, with
  /// the access's stride in it. Neighbouring loops are collapsed where they can
  /// be, so that accesses which reach the same places in the same order compare
  /// equal.
  SmallVector<std::pair<Size, Size>>
  accessPatternOf(const KernelSection &section,
                  const KernelSection::Access &access) const {
    SmallVector<std::pair<Size, Size>> pattern;
    auto append = [&](Size size, Size scale) {
      bool collapses =
          !pattern.empty() && pattern.back().second == size * scale;
      pattern.emplace_back(
          collapses ? pattern.pop_back_val().first * size : size, scale);
    };
    for (auto [loop, scale] : llvm::zip(section.loops, access.position.scales))
      append(loop.size, scale);
    if (section.iterations() == count)
      append(columns, 0);
    return pattern;
  }

  /// Whether each section uses a written element only at the row and column
  /// that write it, so that no thread has to wait for another's stores.
  bool staysInItsThread(const SectionList &sections, size_t writer,
                        const KernelSection::Access &write) const {
    auto pattern = accessPatternOf(*sections[writer], write);
    for (auto [user, section] : llvm::enumerate(sections)) {
      if (indexesInto(*section, write.buffer))
        return false;
      for (const KernelSection::Access &access : accessesOf(*section)) {
        if (&access == &write || !overlap(access.buffer, write.buffer))
          continue;
        // All threads of a row would read the old value as one of them writes.
        bool races = user <= writer && writesPerRow(*sections[writer]);
        if (races || !access.buffer.isAt(write.buffer) ||
            access.value.getType() != write.value.getType() ||
            access.position.constant != write.position.constant ||
            accessPatternOf(*section, access) != pattern)
          return false;
      }
    }
    return true;
  }

  /// Returns the numbers of elements after which a loop of some section
  /// advances or ends, from the largest down.
  Sizes loopStridesOf(const SectionList &sections) const {
    std::set<Size> strides{count * columns};
    for (const KernelSection *section : sections) {
      Size stride = count * columns;
      for (KernelSection::Loop loop : section->loops)
        strides.insert(stride /= loop.size);
    }
    Sizes sorted = strides;
    std::ranges::stable_sort(sorted, std::greater<>(), &Size::magnitude);
    return sorted;
  }
};

bool shouldFuse(const KernelSections &first, const KernelSections &second) {
  if (first.size() + second.size() > kMostSections)
    return false;
  SectionList sections = listOf(first, second);
  std::optional<Rows> rows = Rows::of(sections);
  return rows &&
         (mustKeepOrder(first, second) || shareAnInput(first, second)) &&
         rows->canShareAKernel(sections);
}

/// Fuses two kernels, unless a kernel between them has to follow the first and
/// precede the second. Returns the position of the fused kernel.
std::optional<size_t> fuseKernels(std::vector<KernelSections> &kernels,
                                  size_t first, size_t second) {
  SmallVector<size_t> before, after{first};
  for (size_t between = first + 1; between < second; ++between) {
    bool follows = llvm::any_of(after, [&](size_t earlier) {
      return mustKeepOrder(kernels[earlier], kernels[between]);
    });
    if (follows && mustKeepOrder(kernels[between], kernels[second]))
      return std::nullopt;
    (follows ? after : before).push_back(between);
  }

  llvm::move(kernels[second], std::back_inserter(kernels[first]));
  kernels.erase(kernels.begin() + second);
  std::vector<KernelSections> reordered;
  for (size_t number : llvm::concat<size_t>(before, after))
    reordered.push_back(std::move(kernels[number]));
  llvm::move(reordered, kernels.begin() + first);
  return first + before.size();
}

} // namespace

void appendFusingRows(std::vector<KernelSections> &kernels,
                      KernelSection section) {
  kernels.emplace_back().push_back(std::move(section));
  size_t own = kernels.size() - 1;
  size_t farthest = own - std::min(own, kKernelsToLookBack);
  for (size_t other = own; other-- > farthest;)
    if (shouldFuse(kernels[other], kernels[own]))
      if (std::optional<size_t> fused = fuseKernels(kernels, other, own))
        other = own = *fused;
}

SmallVector<Value> prepareRows(KernelSections &kernel,
                               function_ref<bool(const Buffer &)> isPrivate) {
  if (kernel.size() == 1)
    return {};
  Rows rows = *Rows::of(listOf(kernel));
  rows.alignLoops(kernel);

  SetVector<Value> locals;
  int64_t room = kMostHeldWords;
  for (const KernelSection &section : kernel) {
    for (const KernelSection::Access &write : section.writes) {
      Size words = rows.writesPerRow(section)
                       ? Size()
                       : rows.columns * wordsOf(write.value.getType());
      if (words.isStatic() && words <= room && isPrivate(write.buffer) &&
          locals.insert(write.buffer.base))
        room -= words.value();
    }
  }
  return llvm::to_vector(locals);
}

} // namespace distopt::exec

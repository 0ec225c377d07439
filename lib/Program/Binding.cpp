// Binds a manifest's named sizes. The shards of a formula are formulas of the
// coordinates, so the rank classes follow only now.
//
// For example, take one program for dp = 4 whose rows are `shard(batch, 4,
// @0)`. With a batch of 8 it stays one program. With a batch of 5 it becomes
// three, of 2, 1 and 0 rows, which all launch the same kernels with other
// arguments.

#include "distopt/Program/Binding.h"

#include "FunctionBinder.h"
#include "distopt/Sharding/RankClasses.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

/// Says that `condition` is not negative, as a bound on a symbol if it is one.
static std::string inWords(Size condition) {
  for (const std::string &name : condition.symbols()) {
    if (Size least = Size::symbol(name) - condition; least.isStatic())
      return concat(name, " to be at least ", least);
    if (Size most = Size::symbol(name) + condition; most.isStatic())
      return concat(name, " to be at most ", most);
  }
  return concat(condition, " to be at least 0");
}

std::string explainBrokenCondition(Size condition, const SymbolValues &values) {
  std::string given;
  for (const std::string &name : condition.symbols())
    if (values.contains(name))
      given +=
          concat(given.empty() ? "" : " and ", name, " is ", values.at(name));
  return concat("the program needs ", inWords(condition), ", but ", given);
}

void requireBound(const Manifest &manifest) {
  if (!manifest.named.empty())
    symbolsFor(manifest, {});
}

SymbolValues symbolsFor(const Manifest &manifest,
                        const std::map<std::string, Shape> &shapes) {
  Sizes declared;
  Shape given;

  std::string wanted, found;
  for (const TensorInfo &tensor : manifest.tensors) {
    Sizes own = tensor.layout.shape();
    auto shape = shapes.find(tensor.name);
    for (const std::string &alias : tensor.aliases)
      shape = shape == shapes.end() ? shapes.find(alias) : shape;
    if (tensor.role == Role::Result ||
        (own.isStatic() && shape == shapes.end()))
      continue;
    if (shape == shapes.end())
      throw Error(inQuotes(tensor.name),
                  " has dynamic dims, so its shape must be given");
    if (own == shape->second)
      continue;
    declared.insert(declared.end(), own.begin(), own.end());
    given.insert(given.end(), shape->second.begin(), shape->second.end());
    wanted +=
        concat(wanted.empty() ? "" : ", ", tensor.name, " ", toString(own));
    found += concat(found.empty() ? "" : ", ", tensor.name, " ",
                    toString(shape->second));
    if (declared.size() != given.size())
      break;
  }
  std::optional<SymbolValues> values = declared.size() == given.size()
                                           ? solveForSymbols(declared, given)
                                           : std::nullopt;
  if (!values)
    throw SizeError(
        {}, "the program takes ", wanted,
        ", where each name is at least 1, and cannot take ", found,
        manifest.whyStatic.empty()
            ? ""
            : "\nnote: it has fewer named sizes than its source, after ",
        manifest.whyStatic);
  return *values;
}

namespace {

class ManifestBinder {
public:
  ManifestBinder(const Manifest &source, const SymbolValues &values)
      : source(source), mesh(source.mesh), values(values) {}

  Manifest run() {
    Manifest bound = source;
    bound.named = {};
    bound.programs.clear();
    if (source.named.modelFlops != 0)
      bound.modelFlops = source.named.modelFlops.approximate(values);
    findRuns();
    for (const Program &program : source.programs)
      addClassesOf(program, bound.programs);
    for (TensorInfo &tensor : bound.tensors)
      tensor.layout = tensor.layout.resized(
          [&](Size size) { return size.evaluate(values); });
    bound.kernels = kernels.kernels;
    bound.work = kernels.work;
    requireWellFormed(bound);
    return bound;
  }

  BoundKernels kernels;

private:
  SymbolValues valuesAt(const Coordinates &at) const {
    SymbolValues all = values;
    for (int axis = 0; axis < std::ssize(at); ++axis)
      all[Size::nameOfCoordinate(axis)] = at[axis];
    return all;
  }

  /// Splits each axis wherever the size of some shard changes.
  void findRuns() {
    std::set<Size> shards;
    for (const Sizes *sizes :
         {&source.named.formulas, &source.named.conditions})
      for (Size size : *sizes)
        std::ranges::copy(size.shards(), std::inserter(shards, shards.end()));
    RankClasses classes(mesh);
    for (Size shard : shards) {
      std::set<std::string> symbols = shard.symbols();
      Axes axes;
      for (int axis = 0; axis < std::ssize(mesh.axes); ++axis)
        if (symbols.contains(Size::nameOfCoordinate(axis)))
          axes.push_back(mesh.axis(axis));
      classes.add(axes, [&](const Coordinates &at) {
        return Sizes{shard.evaluate(valuesAt(at))};
      });
    }
    for (int axis = 0; axis < std::ssize(mesh.axes); ++axis)
      runs.push_back(classes.runsOf(axis));
  }

  void requireConditionsAt(const Coordinates &at) const {
    SymbolValues all = valuesAt(at);
    for (Size condition : source.named.conditions)
      if (condition.evaluate(all) < 0)
        throw SizeError(condition.symbols(),
                        explainBrokenCondition(condition, all));
  }

  void addClassesOf(const Program &program, std::vector<Program> &programs) {
    std::vector<std::vector<Interval>> parts;
    Shape counts, microBatches{0};
    for (size_t axis = 0; axis < runs.size(); ++axis) {
      Interval own = program.ranks.at(axis);
      std::vector<Interval> &inside = parts.emplace_back();
      for (Interval run : runs[axis]) {
        int64_t first = std::max(own.offset, run.offset),
                end = std::min(own.end(), run.end());
        // One rank runs all micro-batches, so they make variants and no
        // classes.
        if (mesh.axes[axis].kind == AxisKind::Time && first > 0)
          microBatches.push_back(first);
        else if (mesh.axes[axis].kind == AxisKind::Time)
          inside.push_back(own);
        else if (first < end)
          inside.push_back({first, end - first});
      }
      counts.push_back(std::ssize(inside));
    }
    forEachIndex(counts, [&](const Shape &indices) {
      Program &bound = programs.emplace_back(
          Program{.streams = program.streams, .events = program.events});
      for (size_t axis = 0; axis < parts.size(); ++axis)
        bound.ranks.push_back(parts[axis][indices[axis]]);
      bindFunctions(program, microBatches, bound);
    });
  }

  /// `microBatches` has the first micro-batch of each size.
  void bindFunctions(const Program &program, const Shape &microBatches,
                     Program &bound) {
    // Under a causal mask, the last rank of a class has the most work.
    Coordinates last;
    for (Interval range : bound.ranks)
      last.push_back(range.end() - 1);
    FunctionVariants variants;
    std::vector<FunctionBinder> binders;
    for (int64_t first : microBatches) {
      Coordinates at = mesh.moved(last, AxisKind::Time, first);
      requireConditionsAt(at);
      binders.emplace_back(source, valuesAt(at), at, variants, kernels);
    }
    for (const Function &function : program.functions) {
      std::vector<FunctionVariant> own;
      for (size_t i = 0; i < (function.microBatch ? binders.size() : 1); ++i) {
        auto [variant, arenaBytes] = binders[i].bind(function);
        if (i > 0)
          variant.name += concat(".from", microBatches[i]);
        own.push_back({microBatches[i],
                       static_cast<int>(bound.functions.size()), arenaBytes});
        bound.functions.push_back(std::move(variant));
        bound.arenaBytes = arenaBytes;
      }
      variants.push_back(std::move(own));
    }
  }

  const Manifest &source;
  const Mesh &mesh;
  const SymbolValues &values;
  std::vector<std::vector<Interval>> runs;
};

} // namespace

Manifest bindSizes(const Manifest &manifest, const SymbolValues &values) {
  return manifest.named.empty() ? manifest
                                : ManifestBinder(manifest, values).run();
}

Bundle bindSizes(const Bundle &bundle, const SymbolValues &values) {
  if (bundle.manifest.named.empty())
    return bundle;
  ManifestBinder binder(bundle.manifest, values);
  Bundle bound{binder.run(), bundle.files, {}, bundle.cpuCode};
  if (!bundle.cpuKernels.empty())
    for (int origin : binder.kernels.origins)
      bound.cpuKernels.push_back(bundle.cpuKernels[origin]);
  return bound;
}

} // namespace distopt

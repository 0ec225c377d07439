#include "AxesSyntax.h"
#include "SettingsSyntax.h"
#include "distopt/Dist/Dist.h"
#include "distopt/Plan/Plan.h"
#include "distopt/Support/Spelling.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace distopt {

// Attributes are uniqued by these hashes, which need not cover every field.

static llvm::hash_code hash_value(const Axes &axes) {
  llvm::hash_code hash(0);
  for (const Axis &axis : axes)
    hash = llvm::hash_combine(hash, axis.index, axis.size);
  return hash;
}

static llvm::hash_code hash_value(const Mesh &mesh) {
  return llvm::hash_combine(mesh.axes.size(), mesh.numRanks());
}

static llvm::hash_code hash_value(const Sharding &sharding) {
  llvm::hash_code hash = hash_value(sharding.partial);
  for (const DimSharding &dim : sharding.dims)
    for (const Factor &factor : dim.factors)
      hash = llvm::hash_combine(hash, factor.size, factor.axes);
  return hash;
}

static llvm::hash_code hash_value(const Pipelining &schedule) {
  return llvm::hash_combine(schedule.kind, schedule.lists.size());
}

static llvm::hash_code hash_value(const Rule &rule) {
  llvm::hash_code hash(rule.operands.size());
  for (const Rule::SizedFactor &factor : rule.factors)
    hash = llvm::hash_combine(hash, factor.size, factor.kind);
  return hash;
}

static llvm::hash_code hash_value(const Sizes &sizes) {
  return llvm::hash_combine_range(sizes.begin(), sizes.end());
}

static llvm::hash_code hash_value(const IndexMap &map) {
  llvm::hash_code hash(0);
  for (const DimMap &dim : map)
    hash = llvm::hash_combine(hash, dim.size, dim.start, dim.step);
  return hash;
}

} // namespace distopt

#define GET_ATTRDEF_CLASSES
#include "distopt/Dist/Attrs.cpp.inc"

namespace distopt::dist {

void DistDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "distopt/Dist/Attrs.cpp.inc"
      >();
}

using EmitError = function_ref<InFlightDiagnostic()>;

static LogicalResult report(EmitError emitError,
                            const std::optional<std::string> &why) {
  return why ? emitError() << *why : success();
}

static ParseResult parseIntegers(AsmParser &parser,
                                 std::vector<int64_t> &values) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parser.parseInteger(values.emplace_back());
  });
}

//===----------------------------------------------------------------------===//
// MeshAttr
//===----------------------------------------------------------------------===//

Attribute MeshAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  Mesh mesh;
  auto parseEntry = [&]() -> ParseResult {
    MeshAxis axis;
    if (parser.parseKeywordOrString(&axis.name))
      return failure();
    if (failed(parser.parseOptionalEqual()))
      return axis.name == "ranks" ? parseIntegers(parser, mesh.rankIds)
                                  : parser.parseEqual();
    if (parser.parseInteger(axis.size))
      return failure();
    if (succeeded(parser.parseOptionalKeyword("stages")))
      axis.kind = AxisKind::Stages;
    else if (succeeded(parser.parseOptionalKeyword("time")))
      axis.kind = AxisKind::Time;
    mesh.axes.push_back(axis);
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseEntry))
    return {};
  return parser.getChecked<MeshAttr>(start, parser.getContext(), mesh);
}

void MeshAttr::print(AsmPrinter &printer) const {
  const Mesh &mesh = getValue();
  printer << "<";
  llvm::interleaveComma(mesh.axes, printer, [&](const MeshAxis &axis) {
    printer.printKeywordOrString(axis.name);
    printer << " = " << axis.size;
    if (axis.kind != AxisKind::Space)
      printer << (axis.kind == AxisKind::Stages ? " stages" : " time");
  });
  if (!mesh.rankIds.empty())
    printer << (mesh.axes.empty() ? "" : ", ") << "ranks ["
            << ArrayRef(mesh.rankIds) << "]";
  printer << ">";
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): ODS declares it so.
LogicalResult MeshAttr::verify(EmitError emitError, Mesh mesh) {
  return report(emitError, mesh.whyInvalid());
}

//===----------------------------------------------------------------------===//
// AxesAttr
//===----------------------------------------------------------------------===//

static ParseResult parseAxis(AsmParser &parser, const Mesh &mesh, Axes &axes) {
  SMLoc start = parser.getCurrentLocation();
  std::string name;
  if (parser.parseKeywordOrString(&name))
    return failure();
  std::optional<Axis> found = mesh.find(name);
  if (!found) {
    std::vector<std::string> names;
    for (const MeshAxis &axis : mesh.axes)
      names.push_back(axis.name);
    return parser.emitError(start, "the mesh has no axis ")
           << inQuotes(name) << suggest(name, names);
  }
  Axis &axis = axes.emplace_back(*found);
  if (failed(parser.parseOptionalColon()))
    return success();
  return failure(parser.parseLParen() || parser.parseInteger(axis.major) ||
                 parser.parseRParen() || parser.parseInteger(axis.size));
}

ParseResult parseAxisList(AsmParser &parser, const Mesh &mesh, Axes &axes,
                          bool *open) {
  if (succeeded(parser.parseOptionalRBrace()))
    return success();
  do {
    if (open && succeeded(parser.parseOptionalQuestion())) {
      *open = true;
      break;
    }
    if (parseAxis(parser, mesh, axes))
      return failure();
  } while (succeeded(parser.parseOptionalComma()));
  return parser.parseRBrace();
}

void printAxisList(AsmPrinter &printer, const Mesh &mesh, const Axes &axes,
                   bool open) {
  printer << "{";
  llvm::interleaveComma(axes, printer, [&](const Axis &axis) {
    printer.printKeywordOrString(mesh.axes[axis.index].name);
    if (axis != mesh.axis(axis.index))
      printer << ":(" << axis.major << ")" << axis.size;
  });
  if (open)
    printer << (axes.empty() ? "?" : ", ?");
  printer << "}";
}

Attribute AxesAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  MeshAttr mesh;
  Axes axes;
  if (parser.parseLess() || parser.parseAttribute(mesh) ||
      parser.parseComma() || parser.parseLBrace() ||
      parseAxisList(parser, mesh.getValue(), axes) || parser.parseGreater())
    return {};
  return parser.getChecked<AxesAttr>(start, parser.getContext(), mesh, axes);
}

void AxesAttr::print(AsmPrinter &printer) const {
  printer << "<" << getMeshAttr() << ", ";
  printAxisList(printer, getMeshAttr().getValue(), getValue());
  printer << ">";
}

LogicalResult AxesAttr::verify(EmitError emitError, MeshAttr mesh, Axes axes) {
  return report(emitError,
                Sharding{{}, std::move(axes)}.whyInvalid(mesh.getValue()));
}

//===----------------------------------------------------------------------===//
// ShardingAttr
//===----------------------------------------------------------------------===//

static ParseResult parseDim(AsmParser &parser, const Mesh &mesh,
                            DimSharding &dim) {
  Factor *factor = &dim.factors.front();
  if (succeeded(parser.parseOptionalLBrace()))
    return parseAxisList(parser, mesh, factor->axes, &dim.open);

  SMLoc start = parser.getCurrentLocation();
  bool hasAxes = false;
  while (true) {
    if (parseSize(parser, factor->size))
      return failure();
    hasAxes = succeeded(parser.parseOptionalLBrace());
    if (hasAxes && parseAxisList(parser, mesh, factor->axes, &dim.open))
      return failure();
    if (failed(parser.parseOptionalStar()))
      break;
    factor = &dim.factors.emplace_back();
  }
  if (hasAxes || dim.factors.size() > 1)
    return success();

  // A number alone is the shorthand of a dims mapping.
  if (!factor->size.isStatic())
    return parser.emitError(start, "a formula needs axes, or another factor");
  int64_t number = std::exchange(factor->size, DimSharding::kUnsized);
  if (number < -1 || number >= std::ssize(mesh.axes))
    return parser.emitError(start, "the mesh has no axis number ") << number;
  if (number != -1)
    factor->axes = {mesh.axis(static_cast<int>(number))};
  return success();
}

static void printDim(AsmPrinter &printer, const Mesh &mesh,
                     const DimSharding &dim) {
  auto printFactor = [&](const Factor &factor) {
    bool open = dim.open && &factor == &dim.factors.back();
    if (factor.size != DimSharding::kUnsized)
      printSize(printer, factor.size);
    if (open || !factor.axes.empty() || dim.factors.size() == 1)
      printAxisList(printer, mesh, factor.axes, open);
  };
  llvm::interleave(dim.factors, printer, printFactor, " * ");
}

static ParseResult parseReductionName(AsmParser &parser, Reduction &reduction) {
  SMLoc start = parser.getCurrentLocation();
  StringRef name;
  (void)parser.parseOptionalKeyword(&name);
  std::optional<Reduction> parsed = parseReduction(name);
  if (!parsed)
    return parser.emitError(start, "expected 'sum', 'max' or 'min'");
  reduction = *parsed;
  return success();
}

Attribute ShardingAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  MeshAttr mesh;
  Sharding sharding;
  if (parser.parseLess() || parser.parseAttribute(mesh) ||
      parser.parseComma() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parseDim(parser, mesh.getValue(), sharding.dims.emplace_back());
      }))
    return {};
  if (succeeded(parser.parseOptionalComma()) &&
      (parseReductionName(parser, sharding.reduction) || parser.parseLBrace() ||
       parseAxisList(parser, mesh.getValue(), sharding.partial)))
    return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<ShardingAttr>(start, parser.getContext(), mesh,
                                         sharding);
}

void ShardingAttr::print(AsmPrinter &printer) const {
  const Mesh &mesh = getMeshAttr().getValue();
  const Sharding &sharding = getValue();
  printer << "<" << getMeshAttr() << ", [";
  llvm::interleaveComma(sharding.dims, printer, [&](const DimSharding &dim) {
    printDim(printer, mesh, dim);
  });
  printer << "]";
  if (!sharding.partial.empty()) {
    printer << ", " << StringRef(toString(sharding.reduction));
    printAxisList(printer, mesh, sharding.partial);
  }
  printer << ">";
}

// NOLINTBEGIN(performance-unnecessary-value-param): ODS declares it so.
LogicalResult ShardingAttr::verify(EmitError emitError, MeshAttr mesh,
                                   Sharding sharding) {
  return report(emitError, sharding.whyInvalid(mesh.getValue()));
}
// NOLINTEND(performance-unnecessary-value-param)

//===----------------------------------------------------------------------===//
// IndexMapAttr
//===----------------------------------------------------------------------===//

Attribute IndexMapAttr::parse(AsmParser &parser, Type) {
  IndexMap map;
  auto parseDim = [&]() -> ParseResult {
    DimMap &dim = map.emplace_back();
    auto field = [&](StringRef keyword, int64_t &value) {
      return failed(parser.parseOptionalKeyword(keyword))
                 ? ParseResult(success())
                 : parser.parseInteger(value);
    };
    int64_t window = -1;
    if (parseSize(parser, dim.size) ||
        (succeeded(parser.parseOptionalKeyword("from")) &&
         parseSize(parser, dim.start)) ||
        field("by", dim.step) || field("scale", dim.scale) ||
        field("window", window) || field("spaced", dim.spacing))
      return failure();
    if (window != -1)
      dim.window = window;
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseDim))
    return {};
  return get(parser.getContext(), map);
}

void IndexMapAttr::print(AsmPrinter &printer) const {
  auto field = [&](StringRef keyword, int64_t value, int64_t usual) {
    if (value != usual)
      printer << " " << keyword << " " << value;
  };
  printer << "<";
  llvm::interleaveComma(getValue(), printer, [&](const DimMap &dim) {
    printSize(printer, dim.size);
    if (dim.start != 0) {
      printer << " from ";
      printSize(printer, dim.start);
    }
    field("by", dim.step, 1);
    field("scale", dim.scale, 1);
    field("window", dim.window.value_or(-1), -1);
    field("spaced", dim.spacing, 1);
  });
  printer << ">";
}

//===----------------------------------------------------------------------===//
// ScheduleAttr and PlanAttr
//===----------------------------------------------------------------------===//

Attribute ScheduleAttr::parse(AsmParser &parser, Type) {
  Pipelining schedule;
  if (parseSettings(parser, [&](StringRef json) {
        schedule = Pipelining::parse(json.trim('"'));
      }))
    return {};
  return get(parser.getContext(), schedule);
}

void ScheduleAttr::print(AsmPrinter &printer) const {
  std::string text = getValue().toText();
  printSettings(printer, getValue().lists.empty() ? '"' + text + '"' : text);
}

Attribute PlanAttr::parse(AsmParser &parser, Type) {
  std::string filledIn;
  if (parseSettings(parser, [&](const std::string &json) {
        filledIn = Plan::parse(json, "#dist.plan").toJson();
      }))
    return {};
  return get(parser.getContext(), filledIn);
}

void PlanAttr::print(AsmPrinter &printer) const {
  printSettings(printer, getJson());
}

//===----------------------------------------------------------------------===//
// PlaceAttr and ReductionAttr
//===----------------------------------------------------------------------===//

static constexpr std::array<StringLiteral, 8> kPhaseNames = {
    "before", "prepass", "between", "F", "B", "I", "W", "after"};

StringRef nameOf(Phase phase) { return kPhaseNames[static_cast<int>(phase)]; }

Attribute PlaceAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseLess() || parser.parseKeyword(&name))
    return {};
  const auto *phase = llvm::find(kPhaseNames, name);
  if (phase == kPhaseNames.end()) {
    parser.emitError(
        start,
        "expected a phase: before, prepass, between, F, B, I, W or after");
    return {};
  }
  int64_t chunk = 0;
  std::vector<int64_t> stages;
  if (succeeded(parser.parseOptionalComma()) &&
      (parser.parseKeyword("chunk") || parser.parseInteger(chunk) ||
       parser.parseComma() || parser.parseKeyword("stages") ||
       parseIntegers(parser, stages)))
    return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<PlaceAttr>(
      start, parser.getContext(),
      static_cast<Phase>(phase - kPhaseNames.begin()), chunk, ArrayRef(stages));
}

void PlaceAttr::print(AsmPrinter &printer) const {
  printer << "<" << nameOf(getPhase());
  if (isComplete())
    printer << ", chunk " << getChunk() << ", stages [" << getStages() << "]";
  printer << ">";
}

LogicalResult PlaceAttr::verify(EmitError emitError, Phase, int64_t chunk,
                                ArrayRef<int64_t> stages) {
  if (chunk < 0 || (!stages.empty() && stages.front() < 0) ||
      std::ranges::adjacent_find(stages, std::greater_equal<>()) !=
          stages.end())
    return emitError() << "chunks and stages count from 0, and stages ascend";
  if (chunk >= Mesh::kMaxRanks ||
      (!stages.empty() && stages.back() >= Mesh::kMaxRanks))
    return emitError() << "a chunk or a stage is past the limit of "
                       << Mesh::kMaxRanks;
  return success();
}

Attribute ReductionAttr::parse(AsmParser &parser, Type) {
  Reduction reduction = Reduction::Sum;
  if (parseReductionName(parser, reduction))
    return {};
  return get(parser.getContext(), reduction);
}

void ReductionAttr::print(AsmPrinter &printer) const {
  printer << " " << StringRef(toString(getValue()));
}

} // namespace distopt::dist

// The syntax of `#dist.rule`, and the check that a rule fits its op.

#include "AxesSyntax.h"
#include "distopt/Dist/Annotations.h"

#include <ranges>

using namespace mlir;

namespace distopt::dist {

/// These keywords are in the order of their enumerators.
static constexpr std::array<StringRef, 7> kFactorKinds{
    "parallel", "reduced", "unsharded", "mapped", "window", "taken", "given"};
static constexpr std::array<StringRef, 5> kLinearities{
    "none", "together", "separately", "first", "moves"};
static constexpr std::array<StringRef, 3> kReductions{"sum", "max", "min"};

/// Factors are named `a` to `z`, and then `z1` and so on.
static std::string nameOfFactor(int factor) {
  constexpr int kLast = 'z' - 'a';
  return factor <= kLast ? std::string(1, 'a' + factor)
                         : "z" + std::to_string(factor - kLast);
}

void RuleAttr::print(AsmPrinter &printer) const {
  const Rule &rule = getValue();
  auto printTensors = [&](ArrayRef<Rule::TensorMap> tensors) {
    printer << "(";
    llvm::interleaveComma(tensors, printer, [&](const Rule::TensorMap &tensor) {
      printer << "[";
      llvm::interleaveComma(tensor, printer, [&](const std::vector<int> &dim) {
        printer << (dim.empty() ? "1"
                                : llvm::join(llvm::map_range(dim, nameOfFactor),
                                             " * "));
      });
      printer << "]";
    });
    printer << ")";
  };
  auto printAxes = [&](StringRef keyword, const Axes &axes) {
    if (axes.empty())
      return;
    printer << " " << keyword << " ";
    printAxisList(printer, getMeshAttr().getValue(), axes);
  };

  printer << "<";
  if (getMeshAttr())
    printer << getMeshAttr() << ", ";
  printTensors(rule.operands);
  printer << " -> ";
  printTensors(rule.results);
  printer << " {";
  llvm::interleaveComma(
      llvm::enumerate(rule.factors), printer, [&](auto numbered) {
        const Rule::SizedFactor &factor = numbered.value();
        printer << nameOfFactor(numbered.index()) << " = ";
        printSize(printer, factor.size);
        if (factor.kind != Rule::Kind::Parallel)
          printer << " " << kFactorKinds[static_cast<size_t>(factor.kind)];
        if (factor.granule != 1) {
          printer << " granule ";
          printSize(printer, factor.granule);
        }
        printAxes("over", factor.axes);
      });
  printer << "}";
  for (const IndexMap &map : rule.maps) {
    printer << " map";
    IndexMapAttr::get(getContext(), map).print(printer);
  }
  printAxes("takes", rule.partialIn);
  printAxes("gives", rule.partialOut);
  if (rule.reduction != Reduction::Sum)
    printer << " by " << StringRef(toString(rule.reduction));
  if (rule.linearity != Rule::Linearity::None)
    printer << " linear " << kLinearities[static_cast<size_t>(rule.linearity)];
  printer << (rule.heavy ? " heavy" : "");
  if (rule.routing)
    printer << " routes " << nameOfFactor(rule.routing->tokens) << " to "
            << nameOfFactor(rule.routing->experts);
  printer << ">";
}

namespace {

class RuleParser {
public:
  explicit RuleParser(AsmParser &parser) : parser(parser) {}

  ParseResult parse() {
    SMLoc start = parser.getCurrentLocation();
    if (parser.parseLess())
      return failure();
    isInParentheses = succeeded(parser.parseOptionalLParen());
    if (!isInParentheses &&
        (parser.parseAttribute(mesh) || parser.parseComma()))
      return failure();
    if (parseTensors(rule.operands) || parser.parseArrow() ||
        parseTensors(rule.results) ||
        parser.parseCommaSeparatedList(AsmParser::Delimiter::Braces,
                                       [&] { return parseFactor(); }))
      return failure();
    for (const std::string &name : names)
      if (!sized.contains(name))
        return parser.emitError(start, "the factor ") << name << " has no size";
    renumber();

    while (takes("map")) {
      auto map = cast_if_present<IndexMapAttr>(IndexMapAttr::parse(parser, {}));
      if (!map)
        return failure();
      rule.maps.push_back(map.getValue());
    }
    if (parseAxes("takes", rule.partialIn) ||
        parseAxes("gives", rule.partialOut) ||
        (takes("by") && !takesOneOf(kReductions, rule.reduction)) ||
        (takes("linear") && !takesOneOf(kLinearities, rule.linearity)))
      return parser.emitError(
          parser.getCurrentLocation(),
          "expected a reduction after 'by', or one of 'together', "
          "'separately', 'first' and 'moves' after 'linear'");
    rule.heavy = takes("heavy");
    if (takes("routes")) {
      Rule::Routing &routing = rule.routing.emplace();
      if (parseUse(routing.tokens) || parser.parseKeyword("to") ||
          parseUse(routing.experts))
        return failure();
    }
    return parser.parseGreater();
  }

  Rule rule;
  MeshAttr mesh;

private:
  bool takes(StringRef keyword) {
    return succeeded(parser.parseOptionalKeyword(keyword));
  }

  template <typename Enum>
  bool takesOneOf(ArrayRef<StringRef> keywords, Enum &value) {
    StringRef found;
    if (failed(parser.parseOptionalKeyword(&found, keywords)))
      return false;
    value = static_cast<Enum>(llvm::find(keywords, found) - keywords.begin());
    return true;
  }

  ParseResult parseAxes(StringRef keyword, Axes &axes) {
    if (!takes(keyword))
      return success();
    if (!mesh)
      return parser.emitError(parser.getCurrentLocation(),
                              "a rule that names axes begins with its mesh");
    return failure(parser.parseLBrace() ||
                   parseAxisList(parser, mesh.getValue(), axes));
  }

  /// Until `renumber`, factors are numbered in the order of their first use.
  ParseResult parseDim(std::vector<int> &dim) {
    if (int one = 0; parser.parseOptionalInteger(one).has_value())
      return one == 1 ? ParseResult(success())
                      : parser.emitError(parser.getCurrentLocation(),
                                         "a dim is a product of factors, or 1");
    do {
      StringRef name;
      if (parser.parseKeyword(&name))
        return failure();
      if (!llvm::is_contained(names, name))
        names.push_back(name.str());
      dim.push_back(llvm::find(names, name) - names.begin());
    } while (succeeded(parser.parseOptionalStar()));
    return success();
  }

  /// If the rule has no mesh, `parse` has already consumed the operands'
  /// opening parenthesis.
  ParseResult parseTensors(std::vector<Rule::TensorMap> &tensors) {
    if (!std::exchange(isInParentheses, false) && parser.parseLParen())
      return failure();
    if (succeeded(parser.parseOptionalRParen()))
      return success();
    auto parseTensor = [&] {
      Rule::TensorMap &tensor = tensors.emplace_back();
      return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parseDim(tensor.emplace_back());
      });
    };
    return failure(parser.parseCommaSeparatedList(parseTensor) ||
                   parser.parseRParen());
  }

  ParseResult parseFactor() {
    SMLoc start = parser.getCurrentLocation();
    StringRef name;
    Rule::SizedFactor &factor = rule.factors.emplace_back();
    if (parser.parseKeyword(&name) || parser.parseEqual() ||
        parseSize(parser, factor.size))
      return failure();
    if (isKnownLess(factor.size, 0) ||
        !sized.try_emplace(name, sized.size()).second)
      return parser.emitError(start, "the factor ")
             << name << " needs one size of at least 0";
    takesOneOf(kFactorKinds, factor.kind);
    return failure((takes("granule") && parseSize(parser, factor.granule)) ||
                   parseAxes("over", factor.axes));
  }

  ParseResult parseUse(int &factor) {
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    if (!sized.contains(name))
      return parser.emitError(parser.getCurrentLocation(), "the factor ")
             << name << " has no size";
    factor = sized.at(name);
    return success();
  }

  void renumber() {
    for (Rule::TensorMap &tensor :
         llvm::concat<Rule::TensorMap>(rule.operands, rule.results))
      for (std::vector<int> &dim : tensor)
        for (int &factor : dim)
          factor = sized.at(names[factor]);
  }

  AsmParser &parser;
  bool isInParentheses = false;
  std::vector<std::string> names;
  /// The factors' final numbers, which follow the order of their sizes.
  llvm::StringMap<int> sized;
};

} // namespace

Attribute RuleAttr::parse(AsmParser &parser, Type) {
  RuleParser reader(parser);
  if (reader.parse())
    return {};
  return get(parser.getContext(), reader.rule, reader.mesh);
}

static bool fitsTypes(const Rule &rule, ArrayRef<Rule::TensorMap> tensors,
                      TypeRange types) {
  return llvm::all_of_zip(
      tensors, types, [&](const Rule::TensorMap &tensor, Type type) {
        auto shaped = dyn_cast<RankedTensorType>(type);
        std::set<int> seen;
        return shaped &&
               llvm::all_of_zip(tensor, shapeOf(shaped),
                                [&](const std::vector<int> &dim, Size size) {
                                  Sizes sizes;
                                  for (int factor : dim)
                                    sizes.push_back(rule.factors[factor].size);
                                  return product(sizes) == size &&
                                         llvm::all_of(dim, [&](int factor) {
                                           return seen.insert(factor).second;
                                         });
                                });
      });
}

LogicalResult verifyRule(Operation *op, const Rule &rule) {
  if (auto shardable = dyn_cast<ShardableOpInterface>(op)) {
    if (shardable.getRule() == rule)
      return success();
    return op->emitOpError("has a rule of its own, which differs from its ")
           << kRule;
  }
  if (!fitsTypes(rule, rule.operands, op->getOperandTypes()) ||
      !fitsTypes(rule, rule.results, op->getResultTypes()))
    return op->emitOpError(
        "needs a rule with a list for each operand and result, in which the "
        "factors are distinct and multiply to the static sizes of the dims");
  for (auto [number, factor] : llvm::enumerate(rule.factors)) {
    auto holders =
        llvm::count_if(rule.results, [&](const Rule::TensorMap &tensor) {
          return std::ranges::count(tensor | std::views::join,
                                    static_cast<int>(number)) > 0;
        });
    bool isPlain = factor.kind == Rule::Kind::Unsharded ||
                   (factor.kind == Rule::Kind::Reduced && holders == 0) ||
                   (factor.kind == Rule::Kind::Parallel &&
                    holders == std::ssize(rule.results));
    if (!isPlain || !factor.axes.empty() || factor.granule != 1)
      return op->emitOpError("needs a rule whose factors are parallel and in "
                             "all results, reduced and in none, or unsharded");
  }
  if (!rule.maps.empty() || !rule.partialIn.empty() ||
      !rule.partialOut.empty() || rule.routing ||
      (op->getNumOperands() == 0 && rule.linearity != Rule::Linearity::None))
    return op->emitOpError(
        "needs its rule in code for maps, routing or partial axes");
  return success();
}

} // namespace distopt::dist

#include "SettingsSyntax.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Json.h"

using namespace mlir;

namespace distopt::dist {

static void printSetting(AsmPrinter &printer, const Json &value) {
  if (value.is_object()) {
    printer << "{";
    llvm::ListSeparator comma;
    for (const auto &[key, member] : value.items()) {
      printer << StringRef(comma);
      printer.printKeywordOrString(key);
      printer << " = ";
      printSetting(printer, member);
    }
    printer << "}";
  } else if (value.is_array()) {
    printer << "[";
    llvm::interleaveComma(value, printer, [&](const Json &element) {
      printSetting(printer, element);
    });
    printer << "]";
  } else if (value.is_string()) {
    printer.printString(value.get<std::string>());
  } else {
    // MLIR's floats need a point, and JSON writes `1e-08`.
    std::string text = value.dump();
    if (value.is_number_float() && text.find('.') == std::string::npos)
      text.insert(text.find('e'), ".0");
    printer << text;
  }
}

void printSettings(AsmPrinter &printer, StringRef json) {
  printer << "<";
  printSetting(printer, Json::parse(json));
  printer << ">";
}

static ParseResult parseSetting(AsmParser &parser, Json &value) {
  if (succeeded(parser.parseOptionalLBrace())) {
    value = Json::object();
    auto parseMember = [&]() -> ParseResult {
      std::string key;
      SMLoc start = parser.getCurrentLocation();
      if (parser.parseKeywordOrString(&key) || parser.parseEqual())
        return failure();
      if (value.contains(key))
        return parser.emitError(start, "the key ") << key << " is there twice";
      return parseSetting(parser, value[key]);
    };
    return failure(
        failed(parser.parseOptionalRBrace()) &&
        (parser.parseCommaSeparatedList(parseMember) || parser.parseRBrace()));
  }
  if (succeeded(parser.parseOptionalLSquare())) {
    value = Json::array();
    auto parseElement = [&] {
      return parseSetting(parser, value.emplace_back());
    };
    return failure(failed(parser.parseOptionalRSquare()) &&
                   (parser.parseCommaSeparatedList(parseElement) ||
                    parser.parseRSquare()));
  }
  if (succeeded(parser.parseOptionalKeyword("null")))
    return success();

  SMLoc start = parser.getCurrentLocation();
  Attribute scalar;
  if (parser.parseAttribute(scalar))
    return failure();
  if (auto text = dyn_cast<StringAttr>(scalar))
    value = text.str();
  else if (auto flag = dyn_cast<BoolAttr>(scalar))
    value = flag.getValue();
  else if (auto number = dyn_cast<FloatAttr>(scalar))
    value = number.getValueAsDouble();
  else if (auto integer = dyn_cast<IntegerAttr>(scalar);
           integer && integer.getType().isSignlessInteger(64))
    value = integer.getInt();
  else
    return parser.emitError(start,
                            "expected a number, a string, true or false");
  return success();
}

ParseResult parseSettings(AsmParser &parser,
                          function_ref<void(const std::string &)> read) {
  SMLoc start = parser.getCurrentLocation();
  Json value;
  if (parser.parseLess() || parseSetting(parser, value) ||
      parser.parseGreater())
    return failure();
  return diagnoseCheck([&] { return parser.emitError(start); },
                       [&] { read(toText(value)); });
}

LogicalResult diagnoseCheck(function_ref<InFlightDiagnostic()> emitError,
                            function_ref<void()> read) {
  try {
    read();
    return success();
  } catch (const Error &error) {
    auto [place, message] = StringRef(error.what()).split(": error: ");
    return emitError() << (message.empty() ? place : message);
  }
}

} // namespace distopt::dist

#include "distopt/Api/Compiler.h"

#include "distopt/Support/Error.h"
#include "distopt/Support/Text.h"
#include "passes/Import/Text/BooleanLiterals.h"
#include "passes/Import/Text/ParserGuards.h"

using namespace std::string_view_literals;

namespace distopt {

Source Source::of(std::string bytes, const std::string &name) {
  auto has = [&](std::string_view part) {
    return bytes.find(part) != std::string::npos;
  };
  bool isArchive = bytes.starts_with("PK\3\4"),
       isBytecode = bytes.starts_with("ML\xefR");
  if (isArchive || (isBytecode && (has("stablehlo\0"sv) || has("vhlo\0"sv))))
    throw errorIn(name, "this is ",
                  isArchive ? "an archive, such as PyTorch's .pt2"
                            : "StableHLO's bytecode",
                  "\nnote: convert it with `distopt-import ", name,
                  " -o model.mlir`");
  if (isBytecode)
    return {std::move(bytes), name};
  std::string text = decodeText(std::move(bytes), name);
  if (std::optional<ParserHazard> hazard = findParserHazard(text))
    throw errorIn(concat(name, ":", hazard->line), hazard->message);
  return {packBooleanLiterals(text), name};
}

Source Source::read(const Path &path) {
  if (std::error_code ignored;
      std::filesystem::exists(path / Bundle::kManifestFile, ignored))
    throw errorIn(
        path,
        "this is a bundle, which is compiled already; its program is its ",
        Bundle::kSourceFile);
  return of(readFile(path, limits::kTextBytes), path);
}

} // namespace distopt

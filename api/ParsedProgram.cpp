#include "ParsedProgram.h"

#include "distopt/Api/Pipelines.h"
#include "distopt/Dist/Annotations.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace distopt {

ParsedProgram::ParsedProgram(const Source &source)
    // An error about a whole file, such as the plan, has no line to show.
    : wholeFiles(&context, [this](Diagnostic &diagnostic) {
        auto place = dyn_cast<FileLineColLoc>(diagnostic.getLocation());
        if (!place || place.getLine() != 0)
          return failure();
        stream << errorIn(place.getFilename().str(), diagnostic.str()).what()
               << "\n";
        return success();
      }) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer(source.text, source.name), {});
  parsed = parseSourceFile<ModuleOp>(sources, &context);
  require([&] { return success(bool(parsed)); });
  // The locations of a stopped compilation are those of its source.
  if (module()->hasAttr(dist::kCompiledTo))
    module()->setLoc(FileLineColLoc::get(&context, source.name, 0, 0));
}

std::string ParsedProgram::name() const {
  return sources.getMemoryBuffer(sources.getMainFileID())
      ->getBufferIdentifier()
      .str();
}

void ParsedProgram::enableRemarks(const std::string &remarks,
                                  const std::string &statistics) {
  if (remarks.empty() && statistics.empty())
    return;
  for (const std::string &filter : {remarks, statistics})
    if (std::string why; !filter.empty() && !llvm::Regex(filter).isValid(why))
      throw Error(inQuotes(filter), " is not a regular expression: ", why);
  remark::RemarkCategories categories{.all = "",
                                      .passed = remarks,
                                      .missed = remarks,
                                      .analysis = statistics,
                                      .failed = ""};
  require([&] {
    return remark::enableOptimizationRemarks(
        context, nullptr, std::make_unique<remark::RemarkEmittingPolicyAll>(),
        categories, /*printAsEmitRemarks=*/true);
  });
}

void ParsedProgram::run(function_ref<void(OpPassManager &)> build) {
  PassManager passes(&context);
  passes.enableVerifier(false);
  build(passes);
  require([&] { return passes.run(module()); });
}

void ParsedProgram::require(function_ref<LogicalResult()> work) const {
  if (failed(work()))
    throw Error(StringRef(diagnostics).rtrim().str());
}

} // namespace distopt

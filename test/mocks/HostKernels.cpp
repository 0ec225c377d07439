#include "HostKernels.h"

#include "Gpu.h"
#include "Sanitizer.h"
#include "Subprocess.h"
#include "distopt/Support/SharedLibrary.h"

#include <algorithm>
#include <regex>

namespace distopt::mocks {
namespace {

constexpr const char *kEntryPrefix = "distoptEnter_";

HostKernel parseDeclaration(const std::string &line) {
  static const std::regex kStart(
      R"(extern "C" __global__ void __launch_bounds__\((\d+)\) (\w+)\()");
  std::smatch match;
  require(std::regex_search(line, match, kStart) &&
              match.suffix().str().find(')') != std::string::npos,
          "the mock cannot read this declaration: ", line);
  HostKernel kernel{match[2], std::stoi(match[1]), {}};

  std::string rest = match.suffix();
  std::istringstream parameters(rest.substr(0, rest.find(')')));
  for (std::string parameter; std::getline(parameters, parameter, ',');) {
    bool isPointer = parameter.find('*') != std::string::npos;
    require(isPointer || parameter.find("long long") != std::string::npos,
            "the parameter \"", parameter, "\" of ", kernel.name,
            " is neither a pointer nor a long long");
    kernel.isPointer.push_back(isPointer);
  }
  return kernel;
}

void parseReaches(const std::string &line, HostKernel &kernel) {
  static const std::regex kRange(R"(\[(-?\d+|\?), (-?\d+|\?)\))");
  // A reach that depends on named sizes is all of the allocation.
  constexpr int64_t kFar = int64_t{1} << 36;
  if (!line.starts_with("// Bytes in reach:"))
    return;
  for (std::sregex_iterator range(line.begin(), line.end(), kRange), end;
       range != end; ++range)
    if ((*range)[1] == "?")
      kernel.reaches.emplace_back(-kFar, kFar);
    else
      kernel.reaches.emplace_back(std::stoll((*range)[1]),
                                  std::stoll((*range)[2]));
  require(std::ssize(kernel.reaches) ==
              std::ranges::count(kernel.isPointer, true),
          kernel.name, " needs one reach for each pointer");
}

HostKernels findKernels(const std::string &source) {
  HostKernels kernels;
  std::istringstream lines(source);
  for (std::string line, previous; std::getline(lines, line); previous = line)
    if (line.starts_with("extern \"C\" __global__")) {
      HostKernel kernel = parseDeclaration(line);
      parseReaches(previous, kernel);
      kernels.emplace(kernel.name, kernel);
    }
  return kernels;
}

/// Returns the prelude, the source, and a `KernelEntry` for each kernel.
std::string translationUnit(const HostKernels &kernels) {
  std::string text = "#include \"Prelude.h\"\n#include \"kernels.cu\"\n";
  for (const auto &[name, kernel] : kernels) {
    text += concat("extern \"C\" DISTOPT_EXPORT void ", kEntryPrefix, name,
                   "(const long long *arguments) { ", name, "(");
    for (size_t index = 0; index < kernel.isPointer.size(); ++index)
      text += concat(index > 0 ? ", " : "", "DistoptArgument{arguments[", index,
                     "]}");
    text += "); }\n";
  }
  return text;
}

std::vector<std::string> commandFor(const Path &unit, const Path &output) {
  std::vector<std::string> command{DISTOPT_HOST_COMPILER,
                                   "-shared",
                                   "-nostartfiles",
                                   "-Wl,-Bsymbolic",
                                   "-I",
                                   DISTOPT_PRELUDE_DIR,
                                   unit,
                                   "-o",
                                   output};
  std::istringstream flags(DISTOPT_HOST_FLAGS);
  for (std::string flag; flags >> flag;)
    command.push_back(flag);
  if (hasSanitizer())
    command.insert(command.end(), {"-g1", "-fsanitize=address,alignment",
                                   "-fno-sanitize-recover=all"});
  else
    command.insert(command.end(), {"-include", DISTOPT_PRECOMPILED_PRELUDE});
  return command;
}

HostKernels compile(const std::string &source) {
  HostKernels kernels = findKernels(source);
  auto folder = std::make_unique<TemporaryFolder>();
  Path unit = folder->path() / "host.cpp";
  Path output = folder->path() / "host.so";
  writeFile(folder->path() / "kernels.cu", source);
  writeFile(unit, translationUnit(kernels));
  runSubprocess(commandFor(unit, output),
                "the kernels do not compile for the host:\n");

  SharedLibrary library(output);
  for (auto &[name, kernel] : kernels) {
    kernel.entry = library.get<KernelEntry>(kEntryPrefix + name);
    kernel.module = library.get<KernelModule>("distoptKernelModule");
    // The sanitizer's own variables, and its guards, lie among the shared ones.
    if (hasSanitizer())
      kernel.module->sharedEnd = kernel.module->sharedBegin;
  }
  // A sanitizer's report takes its lines from these files.
  static std::vector<std::unique_ptr<TemporaryFolder>> kept;
  if (hasSanitizer())
    kept.push_back(std::move(folder));
  return kernels;
}

} // namespace

HostKernels &compileForHost(const std::string &source) {
  static auto *compiled = new std::map<std::string, HostKernels>;
  auto found = compiled->find(source);
  if (found == compiled->end())
    found = compiled->emplace(source, compile(source)).first;
  return found->second;
}

} // namespace distopt::mocks

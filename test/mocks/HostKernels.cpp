#include "HostKernels.h"

#include "Gpu.h"
#include "Sanitizer.h"
#include "distopt/Support/SharedLibrary.h"

#include <algorithm>
#include <cstdio>
#include <regex>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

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
  static const std::regex kRange(R"(\[(-?\d+), (-?\d+)\))");
  if (!line.starts_with("// Bytes in reach:"))
    return;
  for (std::sregex_iterator range(line.begin(), line.end(), kRange), end;
       range != end; ++range)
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

/// Runs a command, and fails with its messages, which it keeps in `log`.
void runCompiler(std::vector<std::string> command, const Path &log) {
  std::vector<char *> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string &word : command)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  // The compiler has no use for the mocks, or for a preloaded sanitizer.
  std::vector<char *> environment;
  for (char **variable = environ; *variable; ++variable)
    if (!std::string_view(*variable).starts_with("LD_PRELOAD="))
      environment.push_back(*variable);
  environment.push_back(nullptr);

  std::unique_ptr<std::FILE, int (*)(std::FILE *)> messages(
      std::fopen(log.c_str(), "we"), std::fclose);
  require(messages != nullptr, "cannot write ", log.string());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(messages.get()),
                                   STDERR_FILENO);
  pid_t child = 0;
  int error = posix_spawn(&child, arguments.front(), &actions, nullptr,
                          arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  require(error == 0, "cannot run ", command.front());

  int status = -1;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  require(status == 0, "the kernels do not compile for the host:\n",
          readFile(log));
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
  runCompiler(commandFor(unit, output), folder->path() / "log");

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

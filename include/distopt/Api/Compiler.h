#ifndef DISTOPT_API_COMPILER_H
#define DISTOPT_API_COMPILER_H

#include "distopt/Api/CompilePhase.h"
#include "distopt/Plan/Plan.h"
#include "distopt/Program/Bundle.h"
#include "distopt/TensorIO/Safetensors.h"

#include <functional>

namespace distopt {

std::string_view version();

/// Writes a line of a search's progress to standard error.
void printProgress(const std::string &line);

/// IR text, and the name by which messages refer to it.
struct Source {
  std::string text;
  std::string name;

  /// From a file's contents. Refuses those that are past a limit, or that only
  /// `distopt-import` reads.
  static Source of(std::string bytes, const std::string &name);
  static Source read(const Path &path);
};

/// Compiles single-device programs into bundles. Different compilers may work
/// at the same time.
struct Compiler {
  /// Without one, a program's own annotations decide.
  std::optional<Plan> plan;
  /// `cpu` or `cuda`.
  std::string target = "cpu";
  /// For CUDA. If it is empty, a bundle is for this machine's first GPU, or for
  /// `sm_90` if there is none.
  std::string arch;
  /// Whether the bundle is to be saved, and not only run in this process.
  bool toBeSaved = false;
  /// Whether a training step also gives its gradients as results.
  bool keepGradients = false;
  /// Whether to ignore all that is said of distribution, in the plan and in the
  /// program. That gives the result against which any other is right or wrong.
  bool onOneDevice = false;
  /// Whether the value of every op is a result too, named for its location.
  bool probesOps = false;
  /// By name, the shapes of arguments that have dynamic dims. Any other such
  /// argument keeps them, and the bundle's sizes are bound before it runs.
  std::map<std::string, Shape> shapes;
  /// Values for some symbols of the source's named sizes. The compiler adds the
  /// example's value of any symbol that it needs as a number.
  SymbolValues fixedSymbols;
  /// Under `auto`, it gets a line for each plan that is tried.
  std::function<void(const std::string &)> progress = [](const std::string &) {
  };

  /// The phase to which the source is compiled already.
  CompilePhase from = CompilePhase::Source;
  /// Regular expressions for the passes whose remarks, and whose statistics, go
  /// to standard error. An empty one matches none.
  std::string remarks, statistics;

  /// Stops after a phase, and gives the IR from which compilation can resume.
  std::string compileTo(CompilePhase last, const Source &source) const;
  /// Throws an `Error` with the diagnostics. Warnings go to standard error.
  Bundle compile(const Source &source) const;
  /// The same, but only as far as a `Report` needs: no kernel is compiled.
  /// Named sizes have the values of the source's example.
  Manifest estimate(const Source &source) const;

  /// Runs one step from `start`, distributed and on one device, and says which
  /// op is the first whose values differ. Nothing, if none does.
  std::optional<std::string>
  findFirstDifference(const Source &source, const HostTensors &start) const;
};

} // namespace distopt

#endif // DISTOPT_API_COMPILER_H

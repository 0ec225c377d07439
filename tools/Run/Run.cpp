#include "Run.h"

#include "Compilation.h"
#include "DivergenceCheck.h"
#include "Progress.h"
#include "distopt/Runtime/Checkpoint/Checkpoint.h"
#include "distopt/Runtime/Checkpoint/CheckpointLock.h"
#include "distopt/Runtime/Job/SignalWatch.h"
#include "distopt/Runtime/Session/Checker.h"
#include "distopt/Runtime/Session/PublishedNames.h"
#include "distopt/Runtime/Session/TensorFiles.h"
#include "distopt/Schedule/Playback.h"
#include "distopt/TensorIO/TensorSet.h"
#include "distopt/Verifier/Verifier.h"
#include "tools/Destinations.h"
#include "tools/ShapeOption.h"

#include <algorithm>
#include <iostream>

namespace fs = std::filesystem;

namespace distopt {
namespace {

/// A long run must not end on a mistake in where its results go.
void requireWritable(const RunOptions &options) {
  NamedPaths kept{{"MODEL", options.model},
                  {"--plan", options.plan},
                  {"--data", options.data},
                  {"--expect", options.expect}};
  // The outputs may replace the inputs, from which the next run then goes on.
  requireDestinations({{"--outputs", options.outputs}}, kept);
  kept.emplace_back("--outputs", options.outputs);
  for (const std::string &path : options.inputs)
    kept.emplace_back("--inputs", path);
  requireDestinations(
      {{"--report", options.report}, {"--trace", options.trace}}, kept);
  if (!options.save.empty())
    requireCheckpointable(options.save);
}

Bundle loadBundle(const RunOptions &options) {
  Bundle bundle = Bundle::load(options.model);
  if (!options.plan.empty() || !options.arch.empty() ||
      (!options.shapes.empty() && bundle.manifest.named.empty()))
    throw errorIn(
        options.model,
        "a bundle is compiled already; leave out --plan, --arch and --shape");
  return bundle;
}

/// Gives dynamic dims the sizes of `--shape`, and else those of the inputs.
Bundle withSizesBound(Bundle bundle, const RunOptions &options,
                      const TensorViews &inputs) {
  if (bundle.manifest.named.empty())
    return bundle;
  std::map<std::string, Shape> shapes = readShapes(options.shapes);
  for (const auto &[name, tensor] : inputs)
    shapes.try_emplace(name, tensor.shape);
  Bundle bound = bindToShapes(bundle, shapes);
  requireShapesTaken(options.shapes, bound.manifest);
  return bound;
}

bool savesInPlace(const RunOptions &options) {
  return !options.save.empty() && !options.resume.empty() &&
         isSamePlace(options.save, options.resume);
}

/// A job that resumes from where it saves may be at its first start.
bool resumes(const RunOptions &options) {
  bool isFirstStart = savesInPlace(options) && !options.weightsOnly &&
                      !hasCheckpoint(options.resume) &&
                      !TensorSet::isIn(options.resume);
  return !options.resume.empty() && !isFirstStart;
}

std::optional<SafetensorsFile> openIfGiven(const std::string &path) {
  return path.empty() ? std::nullopt : std::optional(SafetensorsFile(path));
}

void loadTensors(Session &session, const RunOptions &options,
                 TensorSet inputs) {
  inputs.tensors = withProgramNames(session.manifest(), inputs.tensors);
  requireUnneeded(session, inputs.foreign, inputs.name);
  bool hasEarlierRun = resumes(options);
  std::set<Role> required;
  if (options.data.empty())
    required.insert(Role::Input);
  if (!hasEarlierRun)
    required.insert({Role::Parameter, Role::Frozen});
  if (!options.inputs.empty())
    loadInputs(session, inputs.tensors, inputs.name, required);
  resumeRows(session, inputs);
  if (!hasEarlierRun)
    return;
  loadCheckpoint(session, options.resume, {.weightsOnly = options.weightsOnly});
  // A setting that the user gives wins over the checkpoint's.
  TensorViews settings = inputs.tensors;
  std::erase_if(settings, [&](const auto &entry) {
    return session.tensor(entry.first).role != Role::Setting;
  });
  loadInputs(session, settings, inputs.name, /*required=*/{});
}

/// Locks the folder of `--save`, and fails now if a save would be refused.
void claimFolder(Session &session, const RunOptions &options,
                 std::optional<CheckpointLock> &lock) {
  session.client().together("locking the checkpoint's folder", [&] {
    if (!session.client().leads())
      return;
    lock.emplace(options.save);
    bool saves = session.stepsDone < options.steps || !savesInPlace(options);
    if (saves && !options.overwrite)
      requireReplaceable(session, options.save);
  });
}

SaveOptions saveOptionsOf(const RunOptions &options) {
  return {.overwrite = options.overwrite, .isLocked = true};
}

void train(Session &session, const RunOptions &options,
           std::optional<BatchFile> &batches, std::ostream &out) {
  DivergenceCheck divergence(session, resumes(options));
  SaveOptions saving = saveOptionsOf(options);
  saving.inspect = [&](const NonFiniteTensors &found) {
    divergence.requireNoDivergence(found);
  };
  std::unique_ptr<Check> check =
      options.check ? startCheck(session, options) : nullptr;
  if (!options.trace.empty())
    session.executable().startTrace();

  SignalWatch betweenSteps;
  Progress progress(out, options.steps);
  while (session.stepsDone < options.steps) {
    if (batches)
      batches->feed();
    check ? check->step() : session.step();
    // NaN in a result need not reach the weights: f16 skips such a step.
    if (progress.noteStep(session))
      divergence.run();
    if (!options.save.empty() &&
        (session.stepsDone == options.steps ||
         (options.saveEvery > 0 && session.stepsDone % options.saveEvery == 0)))
      saveCheckpoint(session, options.save, saving);
  }
  if (options.save.empty())
    divergence.run();
  if (check)
    out << check->summary();
  std::vector<double> seconds = session.executable().report().stepSeconds;
  std::ranges::sort(seconds);
  if (seconds.size() > 2)
    out << concat("median step: ", std::fixed, std::setprecision(2),
                  1000 * seconds[seconds.size() / 2], " ms\n");
}

/// Ends a run whose checkpoint has done all of the steps already.
void finishAtOnce(Session &session, const RunOptions &options,
                  std::ostream &out) {
  if (!options.outputs.empty() || !options.expect.empty())
    throw Error("the checkpoint has done ", session.stepsDone,
                " steps, and --steps counts those too, so no step is left to "
                "give results");
  out << "no step is left of " << options.steps
      << ", so none is checked, traced or reported\n";
  if (!options.save.empty() && !savesInPlace(options))
    saveCheckpoint(session, options.save, saveOptionsOf(options));
}

bool outputsReplaceInputs(const RunOptions &options) {
  return std::ranges::any_of(options.inputs, [&](const Path &path) {
    return isSamePlace(fs::is_directory(path) ? path / "model.safetensors"
                                              : path,
                       options.outputs);
  });
}

void saveResults(Session &session, const RunOptions &options) {
  if (!options.outputs.empty()) {
    // The file may hold the only copy of the frozen weights.
    std::optional<SafetensorsFile> replaced =
        openIfGiven(outputsReplaceInputs(options) ? options.outputs : "");
    saveOutputs(session, options.outputs,
                replaced
                    ? withProgramNames(session.manifest(), replaced->tensors)
                    : TensorViews());
  }
  std::string trace =
      options.trace.empty() ? "" : session.executable().takeTrace();
  if (!session.client().leads())
    return;
  if (!options.report.empty())
    session.executable().report().save(options.report);
  if (!options.trace.empty())
    writeFile(options.trace, trace);
}

} // namespace

void run(const RunOptions &options) {
  if (options.steps < 1)
    throw Error("--steps must be at least 1, not ", options.steps);
  // From here on, the other processes learn of it if this one gives up.
  if (!options.backend.empty())
    jobOf(options.backend);
  TensorSet inputs(options.inputs);
  std::optional<SafetensorsFile> expected = openIfGiven(options.expect);
  // All that is expected is compared, and all that is replaced is kept.
  if (expected)
    requireNone(expected->foreign, options.expect);
  if (!options.outputs.empty() && outputsReplaceInputs(options))
    requireNone(inputs.foreign, inputs.name);
  Bundle bundle = fs::is_directory(options.model)
                      ? loadBundle(options)
                      : compileModel(options, inputs.tensors);
  bundle = withSizesBound(std::move(bundle), options, inputs.tensors);
  std::string backend =
      options.backend.empty() ? bundle.manifest.target : options.backend;
  if (options.backend.empty() && backend == "cpu" &&
      Job::launchedProcesses() > 1)
    throw Error("a launcher has started ", Job::launchedProcesses(),
                " processes; add --backend mpi to give each a rank, or "
                "--backend cpu for each to run all ranks by itself");
  if (jobOf(backend).process() == 0)
    requireWritable(options);

  Session session(std::move(bundle), backend, options.client);
  std::ostream out(session.client().leads() ? std::cout.rdbuf() : nullptr);
  // A checkpoint without a position counts its steps in this file's rows.
  std::optional<BatchFile> batches;
  if (!options.data.empty())
    batches.emplace(session, options.data);
  loadTensors(session, options, std::exchange(inputs, TensorSet()));
  // A made-up batch is valid only as far as the inputs' bounds go.
  session.waivesChecks = options.inputs.empty() && options.data.empty() &&
                         session.stepsDone < options.steps;
  std::optional<CheckpointLock> lock;
  if (!options.save.empty())
    claimFolder(session, options, lock);
  if (!options.resume.empty())
    out << (resumes(options) ? concat("resumed after step ", session.stepsDone)
                             : "no checkpoint yet in " + options.resume)
        << "\n";
  if (session.stepsDone >= options.steps)
    return finishAtOnce(session, options, out);
  if (resumes(options) && session.waivesChecks)
    out << "warning: without --data or --inputs, the batch is random\n";
  if (options.timeline)
    out << draw(session.manifest().schedule);

  train(session, options, batches, out);
  saveResults(session, options);
  if (expected)
    out << concat("expect: all ", expected->tensors.size(),
                  " tensors are right, to within ", std::setprecision(2),
                  compareWithFile(session, *expected), " of their magnitude\n");
}

} // namespace distopt

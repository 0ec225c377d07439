#ifndef DISTOPT_RUNTIME_CLIENT_EXECUTABLE_H
#define DISTOPT_RUNTIME_CLIENT_EXECUTABLE_H

#include "distopt/Report/Report.h"
#include "distopt/Runtime/Client/Buffer.h"

namespace distopt {

class Executor;
class TensorTable;

/// A bundle that is loaded on a client's ranks, and runs on its buffers.
///
/// It owns the kernels, the prepared GEMMs, any CUDA graph, and the tensors
/// that only the program cares about: its constants and its checks. It makes no
/// thread, and only such groups as the client lacks.
class Executable {
public:
  /// Tells which tensors the caller is about to allocate buffers for.
  using TensorFilter = std::function<bool(const TensorInfo &)>;

  /// Refuses a bundle that does not suit the client, or that does not fit in
  /// memory together with those buffers.
  Executable(std::shared_ptr<Client> client,
             std::shared_ptr<const Bundle> bundle,
             const TensorFilter &willAllocate = {});
  Executable(const Executable &) = delete;
  Executable &operator=(const Executable &) = delete;
  ~Executable();

  const std::shared_ptr<Client> &client() const { return owner; }
  const Bundle &bundle() const { return *loaded; }
  const Manifest &manifest() const { return loaded->manifest; }
  const TensorTable &tensors() const { return *table; }
  size_t numberOf(const TensorInfo &tensor) const {
    return &tensor - manifest().tensors.data();
  }
  /// Returns whether the executable has the tensor's buffer itself.
  static bool isInternal(const TensorInfo &tensor);
  /// Returns whether a call gives a buffer for the tensor.
  static bool isOutput(const TensorInfo &tensor) {
    return !isInternal(tensor) &&
           (tensor.written || tensor.role == Role::Result);
  }
  Buffer &internalBuffer(const TensorInfo &tensor) {
    return internal.at(numberOf(tensor));
  }

  /// Returns buffers with no value, laid out for these tensors of the program.
  std::vector<Buffer> allocate(const std::vector<const TensorInfo *> &wanted);
  /// Gives buffers the initial values of the program's tensors of their names.
  void initialize(const std::vector<Buffer *> &buffers);

  /// Runs one step in place. `buffers` has an entry for each of the manifest's
  /// tensors, which is ignored for an internal one, and otherwise must be
  /// accepted by the tensor's spec. After a failure on any rank, the client
  /// refuses further work. A check of the program that fails is only an
  /// `Error`, and the step then has updated nothing; with `waivesChecks` it
  /// goes ahead.
  void run(std::vector<Buffer *> buffers, std::string_view activity,
           bool waivesChecks = false);

  struct Argument {
    const TensorInfo *tensor = nullptr;
    Buffer *buffer = nullptr;
    /// The step may reuse a donated buffer's memory, and success empties it.
    bool isDonated = false;
  };
  /// Runs one step as a function, which changes no argument's value. Each
  /// tensor that is neither internal nor a result needs an argument, which is
  /// resharded if it is laid out otherwise. Returns a buffer for each of the
  /// manifest's tensors, which is empty unless the tensor is an output.
  std::vector<Buffer> call(const std::vector<Argument> &arguments);

  bool hasRun() const { return !stepSeconds.empty(); }
  /// One process alone may ask for the report.
  Report report() const;
  /// From now on, records when each rank does each piece of work.
  void startTrace();
  /// Ends the trace, and returns Chrome's trace events for its steps.
  std::string takeTrace();

private:
  void requireSuitsClient() const;
  void load(const TensorFilter &willAllocate);
  void unload();
  /// Points the executors at the buffers, and returns whether any rank's memory
  /// has moved since the last step.
  bool bind(const std::vector<Buffer *> &buffers, std::string_view activity);
  Executor &executorOf(int64_t rank) const;

  std::shared_ptr<Client> owner;
  std::shared_ptr<const Bundle> loaded;
  std::unique_ptr<TensorTable> table;
  /// These two have an entry for each of the manifest's tensors.
  std::vector<Buffer::Spec> specs;
  std::vector<Buffer> internal;
  std::unique_ptr<Kernels> kernels;
  std::vector<std::unique_ptr<Executor>> executors;
  bool usesArena = false;

  std::vector<double> stepSeconds;
  /// Every rank's `StepStats` of the last step, as text.
  std::vector<std::string> stats;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_CLIENT_EXECUTABLE_H

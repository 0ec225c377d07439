#ifndef DISTOPT_RUNTIME_SESSION_H
#define DISTOPT_RUNTIME_SESSION_H

#include "distopt/Cost/Report.h"
#include "distopt/Runtime/Backend.h"
#include "distopt/Runtime/Bundle.h"
#include "distopt/Runtime/Safetensors.h"

#include <functional>

namespace distopt {

class TensorTable;
class ThreadTeam;

/// A bundle that is loaded on all of its ranks, each a thread of this process.
/// The host sees whole tensors, which the session cuts and joins.
class Session {
public:
  /// Each rank is a thread, so there cannot be as many as on a cluster.
  static constexpr int64_t kMaxRanks = 1024;

  /// The bundle that it is given outlives the back end that it returns.
  using BackendFactory =
      std::function<std::unique_ptr<Backend>(const Bundle &)>;

  Session(Bundle bundle, const std::string &backendName);
  Session(Bundle bundle, const BackendFactory &makeBackend);
  Session(const Session &) = delete;
  Session &operator=(const Session &) = delete;
  ~Session();

  const Bundle &bundle() const { return loaded; }
  const Manifest &manifest() const { return loaded.manifest; }
  /// The tensor with that name or alias, which must exist.
  const TensorInfo &tensor(std::string_view name) const;

  /// Fills the tensor, and those that are a `copyOf` it. Weights and state go
  /// to one rank for each block, which broadcasts it to its replicas. Refuses
  /// values that are out of the tensor's bound, and then changes nothing.
  void write(const TensorInfo &tensor, std::span<const std::byte> data);
  void read(const TensorInfo &tensor, std::span<std::byte> data);
  HostTensor read(const TensorInfo &tensor);
  /// Two ranks that should hold the same block of the tensor and do not.
  std::optional<std::pair<int64_t, int64_t>>
  findUnequalReplicas(const TensorInfo &tensor);

  /// Tensors that were never written are first generated from the seed. After
  /// a failure on any rank, the session refuses further work.
  void step();

  Report report() const;

  /// From now on, notes when each rank does each piece of work.
  void startTrace();
  /// Ends that, and gives Chrome's trace events for the steps in between.
  std::string takeTrace();

private:
  struct Rank;

  void onRanks(const std::function<void(Rank &)> &work);
  void close();
  /// Each rank draws its own blocks of these tensors, so nothing is sent.
  void generate(const std::vector<const TensorInfo *> &tensors);
  /// The blocks of the ranks that hold the tensor; of replicas only the first,
  /// unless `withReplicas`.
  std::map<int64_t, std::vector<std::byte>> download(const TensorInfo &tensor,
                                                     bool withReplicas);

  Bundle loaded;
  std::unique_ptr<TensorTable> table;
  std::unique_ptr<Backend> backend;
  std::vector<Rank> ranks;
  std::unique_ptr<ThreadTeam> threads;
  std::optional<std::string> failure;
  std::vector<double> stepSeconds;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_SESSION_H

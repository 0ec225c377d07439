#ifndef DISTOPT_RUNTIME_SESSION_H
#define DISTOPT_RUNTIME_SESSION_H

#include "distopt/Program/Bundle.h"
#include "distopt/Report/Report.h"
#include "distopt/Runtime/Backend.h"
#include "distopt/Runtime/Lineage.h"
#include "distopt/Runtime/SessionOptions.h"
#include "distopt/Support/OwningProcess.h"
#include "distopt/TensorIO/Safetensors.h"
#include "distopt/TensorIO/TensorPieces.h"

#include <functional>

namespace distopt {

class Crew;
class FrozenMoments;
class Loan;
class TensorTable;

/// A bundle that is loaded on all of its ranks. The host sees whole tensors,
/// which the session cuts and joins.
///
/// In a job of several processes, each has a session for its own rank, and all
/// make the same calls in the same order, except for the `const` ones and
/// `readAlone`. A forked child can do nothing with it but destroy it.
class Session {
public:
  /// Each is a thread, so one process cannot run as many as a cluster.
  static constexpr int64_t kMaxRanks = 1024;

  /// The bundle that it is given outlives the back end that it returns.
  using BackendFactory =
      std::function<std::unique_ptr<Backend>(const Bundle &)>;

  Session(Bundle bundle, const std::string &backendName,
          const SessionOptions &options = {});
  /// `job` outlives the session.
  Session(Bundle bundle, const std::string &backendName, Job &job,
          const SessionOptions &options = {});
  Session(Bundle bundle, const BackendFactory &makeBackend,
          Job &job = Job::solo(), const SessionOptions &options = {});

  /// Whether a borrower's steps count as its lender's, or leave no trace there.
  enum class Purpose : uint8_t { Training, Evaluation };
  /// Loads another program for the weights, state and settings of `lender`,
  /// which outlives it: the same model for another shape of batch, say. Tensors
  /// go by name. The two must not work at the same time.
  Session(Bundle bundle, Session &lender, Purpose purpose);
  Session(const Session &) = delete;
  Session &operator=(const Session &) = delete;
  ~Session();

  /// The session that owns the weights: the lender, or else this one.
  Session &home();
  const Bundle &bundle() const { return loaded; }
  const Manifest &manifest() const { return loaded.manifest; }
  /// The tensor with that name or alias, which must exist.
  const TensorInfo &tensor(std::string_view name) const;
  /// Such a tensor follows from its master, so files leave it out.
  bool isRoundedCopy(const TensorInfo &copy) const {
    return copy.copyOf && copy.bytes() < tensor(*copy.copyOf).bytes();
  }
  /// The ranks of this process.
  Interval ownRanks() const;
  /// Whether this is the one process that prints and writes for all.
  bool leads() const { return ownRanks().offset == 0; }

  /// Fills the tensor, and those that are a `copyOf` it. Weights and state go
  /// to one rank for each block, which broadcasts it to its replicas. Refuses
  /// values that are out of the tensor's bound, and then changes nothing.
  void write(const TensorInfo &tensor, std::span<const std::byte> data);
  /// The same for some indices of an input's dim 0.
  void writeRows(const TensorInfo &tensor, Interval rows,
                 std::span<const std::byte> data);
  /// The same from pieces, which need only have this process's `blocksRead`.
  /// Floats are converted to the tensor's type.
  void write(const TensorInfo &tensor, const TensorPieces &values);
  std::vector<TensorShard> blocksRead(const TensorInfo &tensor) const;

  void read(const TensorInfo &tensor, std::span<std::byte> data);
  HostTensor read(const TensorInfo &tensor);
  /// Reads weights or state with no other process taking part. Returns false
  /// unless this process's ranks hold the whole tensor, and it has a value.
  bool readAlone(const TensorInfo &tensor, std::span<std::byte> data);
  /// Two ranks that should hold the same block of the tensor and do not.
  std::optional<std::pair<int64_t, int64_t>>
  findUnequalReplicas(const TensorInfo &tensor);

  /// Tensors that were never written are first generated from the seed. After
  /// a failure on any rank, the session refuses further work. A check of the
  /// program that fails is only an `Error`: the step changes and counts
  /// nothing.
  void step();
  /// Whether steps go ahead although checks fail, as made-up inputs need.
  bool waivesChecks = false;
  /// The steps so far, with those before the checkpoint that it started from.
  int64_t stepsDone = 0;
  /// The position in the data, to which each step adds `rowsPerStep`. That is
  /// dim 0 of the first input that has rows, unless the host knows better.
  int64_t rowsDone = 0, rowsPerStep = 1;
  Lineage lineage;
  /// The loaded checkpoint's moments for weights that the program does not
  /// train, if they are kept.
  std::shared_ptr<const FrozenMoments> frozenMoments;

  Report report() const;

  /// From now on, notes when each rank does each piece of work.
  void startTrace();
  /// Ends that, and gives Chrome's trace events for the steps in between.
  std::string takeTrace();

  /// Runs `work` on all ranks at once, and gives every process all results. An
  /// `Error` on one rank is thrown in all processes, and leaves the session
  /// usable. `activity` is for messages, as in `saving a checkpoint`.
  std::vector<std::string>
  gather(std::string_view activity,
         const std::function<std::string(int64_t rank)> &work);
  /// The same, once in each process.
  void together(std::string_view activity, const std::function<void()> &work);
  /// Gives every process's `text`, in order.
  std::vector<std::string> meet(std::string_view activity, std::string text);
  /// Gives the tensors that have no value yet theirs from the seed.
  void initialize(std::vector<const TensorInfo *> tensors);
  /// Gives the tensors their initial values, whatever they hold.
  void reset(const std::vector<const TensorInfo *> &tensors);
  /// A rank's block of an initialized tensor, for that rank's `work`.
  std::string download(const TensorInfo &tensor, int64_t rank);

private:
  friend class Loan;
  struct Rank;

  void start();
  void load();
  void close();
  /// Fills these tensors alone, whether or not they have copies.
  void store(const std::vector<const TensorInfo *> &targets,
             const TensorPieces &values);
  void prepareToRead(const TensorInfo &tensor);
  const Rank &rankAt(int64_t number) const;
  /// By rank, the blocks of those that hold the tensor; of replicas only the
  /// first, unless `withReplicas`.
  std::vector<std::string> collect(const TensorInfo &tensor, bool withReplicas);

  OwningProcess owner;
  Bundle loaded;
  BackendFactory makeBackend;
  Job &job;
  SessionOptions options;
  std::unique_ptr<Loan> loan;
  std::unique_ptr<TensorTable> table;
  std::unique_ptr<Backend> backend;
  std::vector<Rank> ranks;
  std::unique_ptr<Crew> crew;
  std::vector<double> stepSeconds;
  /// What each rank did in the last step.
  std::vector<std::string> tallies;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_SESSION_H

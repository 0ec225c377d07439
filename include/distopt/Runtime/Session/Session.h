#ifndef DISTOPT_RUNTIME_SESSION_SESSION_H
#define DISTOPT_RUNTIME_SESSION_SESSION_H

#include "distopt/Runtime/Client/Executable.h"
#include "distopt/Runtime/Session/Lineage.h"

namespace distopt {

class FrozenMoments;

/// A training run: an executable, a buffer for each of its tensors by name, and
/// the progress that a checkpoint holds. The rules of `Client` hold for its
/// calls.
///
/// A session may run *beside* another, its *home*, as the same model does for
/// another shape of batch or for evaluation. It then runs on the home's buffers
/// for the weights, state and settings that have the same names.
class Session {
public:
  /// Starts a client of its own, on the back end's job.
  Session(Bundle bundle, const std::string &backendName,
          const ClientOptions &options = {});
  Session(Bundle bundle, std::shared_ptr<Client> client);

  /// An evaluation's steps neither count nor change the optimizer's state,
  /// though they may add to its accumulated gradients.
  enum class Purpose : uint8_t { Training, Evaluation };
  /// Starts beside the home of `other`. Refuses a program that does not fit it.
  Session(Bundle bundle, const std::shared_ptr<Session> &other,
          Purpose purpose);
  Session(const Session &) = delete;
  Session &operator=(const Session &) = delete;

  /// Returns the session that has the weights, which may be this one.
  Session &home() { return homeSession ? *homeSession : *this; }
  Client &client() const { return *loaded->client(); }
  Executable &executable() const { return *loaded; }
  const Manifest &manifest() const { return loaded->manifest(); }
  /// Returns the tensor with that name or alias, and throws if there is none.
  const TensorInfo &tensor(std::string_view name) const;
  /// A rounded copy follows from its master weight, so files leave it out.
  bool isRoundedCopy(const TensorInfo &copy) const {
    return copy.copyOf && copy.bytes() < tensor(*copy.copyOf).bytes();
  }

  /// Fills the tensor, and those that are a `copyOf` it, as `Buffer::write`
  /// does.
  void write(const TensorInfo &tensor, const HostShards &values);
  /// Does the same from the global tensor's bytes.
  void write(const TensorInfo &tensor, std::span<const std::byte> data);
  /// Does the same from some indices of an input's dim 0.
  void writeRows(const TensorInfo &tensor, Interval rows,
                 std::span<const std::byte> data);
  /// Does the same from a buffer, with no copy if that is laid out alike.
  void write(const TensorInfo &tensor, const Buffer &source);
  /// Returns the shards that this process reads to fill the tensor.
  std::vector<TensorShard> shardsRead(const TensorInfo &tensor) const;

  /// Returns the buffer with the tensor's present value.
  const Buffer &buffer(const TensorInfo &tensor);
  HostTensor read(const TensorInfo &tensor) { return buffer(tensor).read(); }
  /// Reads weights or state as `Buffer::readAlone` does.
  bool readAlone(const TensorInfo &tensor, std::span<std::byte> data);
  /// Returns a rank's shard of a tensor of the home that has a value. Only that
  /// rank's thread may call it.
  std::string download(const TensorInfo &tensor, int64_t rank) const {
    return slotOf(tensor).buffer->download(rank);
  }

  /// Gives the tensors that have no value yet theirs from the seed.
  void initialize(const std::vector<const TensorInfo *> &tensors);
  /// Gives tensors of the home their initial values, whatever they hold.
  void reset(const std::vector<const TensorInfo *> &tensors);

  /// Initializes the tensors that were never written, and runs the executable.
  /// A step whose check fails does not count.
  void step();

  /// Whether steps go ahead although checks fail, as made-up inputs need.
  bool waivesChecks = false;
  /// The rows that a step consumes. That is dim 0 of the first input that has
  /// rows, unless the host knows better.
  int64_t rowsPerStep = 1;

  // Only a home keeps the rest up to date.

  /// The steps so far, with those before the checkpoint that it started from.
  int64_t stepsDone = 0;
  /// The position in the data.
  int64_t rowsDone = 0;
  Lineage lineage;
  /// The loaded checkpoint's moments for weights that the program does not
  /// train, if they are kept.
  std::shared_ptr<const FrozenMoments> frozenMoments;

private:
  /// Where one of the program's tensors has its value.
  struct Slot {
    /// The buffer that steps run on: `own`, the home's or the executable's.
    Buffer *buffer = nullptr;
    Buffer own;
    /// The home's tensor that has the value, if any.
    const TensorInfo *atHome = nullptr;
    /// A slot that cannot run on the home's buffer reshards it into `own`.
    /// These are the versions of the two when they last had the same value.
    std::pair<int64_t, int64_t> equalAt;

    bool reshards() const { return atHome && buffer == &own; }
  };

  void start(Bundle bundle, std::shared_ptr<Client> client);
  /// Connects a tensor of a program beside the home to the home's of its name.
  void findAtHome(const Manifest &manifest, const TensorInfo &tensor,
                  Slot &slot) const;
  /// Returns whether a step's change to the tensor is to reach the home.
  bool keepsChangesTo(const TensorInfo &tensor) const;
  /// Brings a resharded copy up to date with the home's buffer.
  void refresh(Slot &slot);
  const Slot &slotOf(const TensorInfo &tensor) const {
    return slots.at(loaded->numberOf(tensor));
  }
  Slot &slotOf(const TensorInfo &tensor) {
    return slots.at(loaded->numberOf(tensor));
  }

  std::shared_ptr<Session> homeSession;
  Purpose purpose = Purpose::Training;
  std::vector<Slot> slots;
  std::unique_ptr<Executable> loaded;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_SESSION_SESSION_H

#ifndef DISTOPT_RUNTIME_CLIENT_BUFFER_H
#define DISTOPT_RUNTIME_CLIENT_BUFFER_H

#include "distopt/Runtime/Client/BufferSpec.h"
#include "distopt/Runtime/Client/Client.h"
#include "distopt/TensorIO/HostShards.h"
#include "distopt/TensorIO/Safetensors.h"

namespace distopt {

/// A tensor whose shards live on a client's ranks. The host writes and reads
/// the global tensor, which the buffer shards and joins.
///
/// A buffer is a value. Its copies and its lent views share its memory, and
/// whatever changes a buffer first gives it memory of its own (copy on write).
/// So after `Buffer before = weights`, a step updates new memory and `before`
/// keeps the old values. Without that copy, the step updates `weights` in
/// place, which is all that donation is.
class Buffer {
public:
  using Spec = std::shared_ptr<const BufferSpec>;

  /// An empty buffer can only be assigned to.
  Buffer() = default;
  explicit operator bool() const { return owner != nullptr; }

  /// Returns a buffer for each spec, with no value yet.
  static std::vector<Buffer> allocate(const std::shared_ptr<Client> &client,
                                      const std::vector<Spec> &specs);

  Client &client() const { return *owner; }
  const BufferSpec &spec() const { return *described; }
  const TensorInfo &tensor() const { return described->tensor; }
  /// Returns a number that changes whenever the value may have, in all
  /// processes alike.
  int64_t version() const { return valueVersion; }
  bool hasValue() const { return valueVersion != 0; }

  /// Fills buffers of one shape and client from `values`, which need only have
  /// this process's `shardsRead`. Floats are converted. Weights and state go to
  /// one rank for each shard, which broadcasts it to its replicas. Values that
  /// are out of a tensor's bound are refused, and then nothing changes.
  static void write(const std::vector<Buffer *> &targets,
                    const HostShards &values);
  std::vector<TensorShard> shardsRead() const;
  /// Takes the value of a buffer of any layout or client, through the host.
  void copyFrom(const Buffer &source);
  /// Does the same, but shares the source's memory if it is laid out alike.
  void assign(const Buffer &source);
  /// Fills each buffer with the initial values of the tensor beside it, which
  /// is the buffer's own or one of which it is a copy in another type.
  static void
  generate(const std::vector<std::pair<Buffer *, const TensorInfo *>> &targets,
           uint64_t seed);

  void read(std::span<std::byte> data) const;
  HostTensor read() const;
  /// Reads with no other process taking part. Returns false unless this
  /// process's ranks hold the global tensor, and the buffer has a value.
  bool readAlone(std::span<std::byte> data) const;
  /// Returns two ranks that should hold the same shard and do not.
  std::optional<std::pair<int64_t, int64_t>> findUnequalReplicas() const;
  /// Returns a rank's shard. Only that rank's thread may call it.
  std::string download(int64_t rank) const;

  /// Returns the memory of a shard of this process, with no copy and no other
  /// process taking part. The runtime never changes that memory again while the
  /// borrower holds it.
  ///
  /// A borrower's write would change one replica and not the others. So unless
  /// the borrower `isTrusted`, the shard's checksum is noted now. The buffer's
  /// next use leaves the memory to the borrower, and fails if the sum differs.
  DeviceMemory lend(int64_t rank, bool isTrusted = false) const;
  /// Lends the memory to a trusted borrower that will come again. Fresh pages
  /// cost more than a copy, so the shard keeps that memory to take turns with.
  DeviceMemory snapshot(int64_t rank) const;

  // An executable uses the rest around a step.

  /// Returns a rank's memory for a step that uses the buffer as the tensor
  /// `use`. Only that rank's thread may call it.
  const DeviceMemory &acquire(int64_t rank, const TensorInfo &use);
  void noteWritten() { valueVersion = owner->nextVersion(); }
  /// Returns a copy under another spec, which must accept this buffer's.
  Buffer viewedAs(Spec other) const {
    Buffer copy = *this;
    copy.described = std::move(other);
    return copy;
  }

private:
  /// One rank's memory, which copies of a buffer share.
  struct Shard {
    /// It is null on a pipeline stage that lacks the tensor.
    DeviceMemory memory;
    /// The checksum when the memory was lent, until it has been verified.
    std::optional<uint64_t> lentChecksum;
    /// Whether a snapshot has borrowed `memory`.
    bool isSnapshot = false;
    /// The memory that an earlier snapshot has borrowed.
    DeviceMemory spare;
  };

  /// Returns values of the rank's shard, for which it may use `staging`.
  using Source = std::function<std::span<const std::byte>(
      const TensorShard &shard, std::vector<std::byte> &staging)>;

  Shard &shardAt(int64_t rank) const;
  DeviceMemory allocateShard(int64_t rank) const;
  /// Copies the shard to `into`, or to new memory if that is null.
  DeviceMemory duplicate(int64_t rank, DeviceMemory into = nullptr) const;
  uint64_t checksum(int64_t rank) const;
  /// Takes a lent shard back, and throws if the borrower has written to it.
  void reclaim(int64_t rank) const;
  /// Gives the buffer memory of its own, with the same contents.
  void unshare(int64_t rank);

  std::optional<TensorShard> shardRead(int64_t rank) const;
  void upload(int64_t rank, DType sourceType, const Source &source);
  void downloadInto(int64_t rank, std::span<std::byte> global) const;
  /// Returns each rank's shard; of replicas only the first's, unless
  /// `withReplicas`.
  std::vector<std::string> collect(bool withReplicas) const;
  void requireValue() const;

  std::shared_ptr<Client> owner;
  Spec described;
  /// There is an entry for each rank of this process.
  std::vector<std::shared_ptr<Shard>> shards;
  int64_t valueVersion = 0;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_CLIENT_BUFFER_H

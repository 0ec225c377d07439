#ifndef DISTOPT_LIB_RUNTIME_EXECUTOR_EXCHANGER_H
#define DISTOPT_LIB_RUNTIME_EXECUTOR_EXCHANGER_H

#include "distopt/Runtime/Device/Communicator.h"

namespace distopt {

/// One rank's copies and messages for one exchange, worked out ahead of time.
///
/// A piece that is contiguous in its shard travels from there, or to there. Any
/// other passes through the scratch. Say that a 4 x 4 tensor goes from two
/// shards of rows to two shards of columns. Rank 0 packs columns 2 and 3 of its
/// rows and sends them, copies columns 0 and 1 to the top of its new shard, and
/// receives the bottom of that shard in place.
class Exchanger {
public:
  Exchanger(const Mesh &mesh, const instr::Exchange &exchange,
            const Coordinates &at);

  struct Buffers {
    std::byte *from, *to, *scratch;
  };

  void run(Device &device, Communicator &communicator, Buffers buffers,
           Stream stream);

  const std::vector<Message> &transfers() const { return messages; }

private:
  /// Where a message's bytes are.
  struct Place {
    bool inScratch = false;
    int64_t offset = 0;
  };

  std::vector<StridedCopy> kept, packs, unpacks;
  std::vector<Message> messages;
  std::vector<Place> places;
};

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_EXECUTOR_EXCHANGER_H

#ifndef DISTOPT_LIB_RUNTIME_EXCHANGER_H
#define DISTOPT_LIB_RUNTIME_EXCHANGER_H

#include "distopt/Program/Instructions.h"

namespace distopt {

/// One rank's copies and messages for one exchange, worked out ahead of time.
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

#endif // DISTOPT_LIB_RUNTIME_EXCHANGER_H

#ifndef DISTOPT_RUNTIME_INSTRUCTIONS_H
#define DISTOPT_RUNTIME_INSTRUCTIONS_H

#include "distopt/Runtime/Communicator.h"
#include "distopt/Sharding/Exchange.h"

#include <map>
#include <variant>

/// The steps of a bundle. Each mirrors the `exec` op of the same name, whose
/// description says what it does.
namespace distopt {

/// Numbers a run-time scalar or address of one call of a function. The
/// function's arguments come first.
using Register = int;

struct Address {
  enum class Base : uint8_t {
    /// The running function's part of the arena.
    Arena,
    /// This rank's block of the manifest's tensor number `index`.
    Tensor,
    /// The address in register `index`.
    Register,
  };

  Base base = Base::Arena;
  int index = 0;
  int64_t offset = 0;

  bool operator==(const Address &) const = default;
};

/// The bytes around an address that an instruction may touch.
struct Extent {
  /// Below zero for a view that runs backward.
  int64_t offset = 0;
  int64_t bytes = 0;
  bool isWritten = false;
};

/// One of the reasons for which an instruction communicates.
struct CauseShare {
  /// Indexes the manifest's causes.
  int cause = 0;
  /// Of the instruction's bytes. It is below 1 in a bucket.
  double share = 1;
};

struct Instruction;
using Instructions = std::vector<Instruction>;

namespace step {

struct Constant {
  Register result = 0;
  int64_t value = 0;
};

struct Add {
  Register result = 0, lhs = 0, rhs = 0;
};

struct BlockOffset {
  Register result = 0;
  Factor factor;
  std::optional<Register> microBatch;
};

struct Slot {
  Register result = 0;
  Address ring;
  Register index = 0;
  int64_t slots = 1;
  int64_t slotBytes = 0;
};

struct Launch {
  int kernel = 0;
  std::vector<Address> buffers;
  std::vector<Register> scalars;
  /// The matmul work of a kernel that stands in for a GEMM.
  int64_t flops = 0;
  Stream stream = 0;
};

struct Gemm {
  GemmShape shape;
  Address a, b, c;
  Stream stream = 0;
  /// Means something only if the shape has a bias.
  Address bias;

  /// In the order of the instruction's extents.
  std::vector<Address> addresses() const {
    return shape.hasBias ? std::vector{a, b, c, bias} : std::vector{a, b, c};
  }
};

struct Copy {
  Address from, to;
  int64_t bytes = 0;
  Stream stream = 0;
};

struct Collective {
  CollectiveKind kind = CollectiveKind::AllReduce;
  /// Indexes the manifest's groups.
  int group = 0;
  DType type = DType::F32;
  Reduction reduction = Reduction::Sum;
  /// The elements in one piece.
  int64_t count = 0;
  Address from, to;
  Stream stream = 0;
};

struct Exchange {
  DType type = DType::F32;
  distopt::Exchange what;
  Address from, to, scratch;
  std::optional<Register> microBatch;
  Stream stream = 0;
};

/// A send or a receive.
struct Transfer {
  bool isSend = false;
  int64_t stage = 0;
  Address buffer;
  int64_t bytes = 0;
  Stream stream = 0;
  /// What it is, which both ends must agree on: its number in its function, and
  /// a tensor.
  int64_t message = 0;
  DType type = DType::F32;
  Shape shape;
};

struct Group {
  Instructions body;
  Stream stream = 0;
};

struct Event {
  bool isRecord = false;
  int event = 0;
  Stream stream = 0;
};

struct Call {
  int function = 0;
  /// The callee's registers get the buffers, and then the scalars.
  std::vector<Address> buffers;
  std::vector<Register> scalars;
  /// Where the callee's part of the arena starts within the caller's.
  int64_t arenaOffset = 0;
};

struct For {
  Register index = 0;
  int64_t count = 0;
  Instructions body;
  int64_t stride = 1;
};

struct While {
  Address condition;
  Instructions body;
};

struct If {
  Address condition;
  Instructions thenBody, elseBody;
};

} // namespace step

struct Instruction {
  std::variant<step::Constant, step::Add, step::BlockOffset, step::Slot,
               step::Launch, step::Gemm, step::Copy, step::Collective,
               step::Exchange, step::Transfer, step::Group, step::Event,
               step::Call, step::For, step::While, step::If>
      step;
  /// For each address of a step that touches memory, in the order of its
  /// fields.
  std::vector<Extent> extents;
  std::vector<CauseShare> causes;
};

Stream streamOf(const Instruction &instruction);
std::vector<const Instructions *> bodiesOf(const Instruction &instruction);
/// Whether it needs other ranks.
bool communicates(const Instruction &instruction);
/// Whether the host has to read a value from the device to go on.
bool dependsOnData(const Instruction &instruction);

/// How often a rank ran each body of a `While` or an `If` in one step.
using BodyRuns = std::map<const Instructions *, int64_t>;

struct Function {
  std::string name;
  int registers = 0;
  Instructions body;
  /// Of a task that runs for each micro-batch: the argument that says which,
  /// and the sums to which it adds that one's part.
  std::optional<Register> microBatch;
  std::vector<Address> accumulators;
};

} // namespace distopt

#endif // DISTOPT_RUNTIME_INSTRUCTIONS_H

#ifndef DISTOPT_PROGRAM_INSTRUCTIONS_H
#define DISTOPT_PROGRAM_INSTRUCTIONS_H

#include "distopt/Program/CollectiveKind.h"
#include "distopt/Program/Gemm.h"
#include "distopt/Program/Routine.h"
#include "distopt/Schedule/Arena.h"
#include "distopt/Sharding/Exchange.h"

#include <map>
#include <variant>

/// The instructions of a bundle. Each mirrors the `exec` op of the same name,
/// whose description says what it does.
namespace distopt {

/// Numbers a queue of one rank's work. Work on a stream runs in order; work on
/// different streams is ordered only by events. Stream 0 is the default.
using Stream = int;

/// Every allocation, and every buffer that a function is passed, starts at a
/// multiple of this many bytes. A view, or a small temporary, may be less
/// aligned.
constexpr int64_t kBufferAlignment = 256;

/// Numbers a run-time scalar or address of one call of a function. The
/// function's arguments come first.
using Register = int;

struct Address {
  enum class Base : uint8_t {
    /// The running function's part of the arena. While sizes are named, it is
    /// the function's temporary number `index`.
    Arena,
    /// This rank's shard of the manifest's tensor number `index`.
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
  /// The offset is negative for a view that runs backward.
  int64_t offset = 0;
  int64_t bytes = 0;
  bool isWritten = false;
};

/// One of the reasons for which an instruction communicates.
struct CauseShare {
  /// Indexes the manifest's causes.
  int cause = 0;
  /// The cause's share of the instruction's bytes, which is below 1 in a
  /// bucket.
  double share = 1;
};

struct Instruction;
using Instructions = std::vector<Instruction>;

/// Each instruction declares its `kKind`, and its `operands()`: the memory that
/// it touches itself, in the order of its extents. Code that visits
/// instructions has a case for each or for its kind, and no default, so a new
/// instruction does not compile until it is priced, counted and verified.
namespace instr {

enum class Kind : uint8_t {
  /// The host computes a scalar or an address, which costs nothing.
  Scalar,
  /// The device works on its own memory.
  Compute,
  /// Ranks exchange data.
  Communication,
  /// The instruction orders streams.
  Synchronization,
  /// The instruction runs other instructions.
  Control,
};

template <typename Op, Kind... Kinds>
concept OfKind = ((Op::kKind == Kinds) || ...);

struct Constant {
  static constexpr Kind kKind = Kind::Scalar;
  Register result = 0;
  int64_t value = 0;

  static std::vector<Address> operands() { return {}; }
};

struct Add {
  static constexpr Kind kKind = Kind::Scalar;
  Register result = 0, lhs = 0, rhs = 0;

  static std::vector<Address> operands() { return {}; }
};

struct BlockOffset {
  static constexpr Kind kKind = Kind::Scalar;
  Register result = 0;
  Factor factor;
  std::optional<Register> microBatch;

  static std::vector<Address> operands() { return {}; }
};

struct Slot {
  static constexpr Kind kKind = Kind::Scalar;
  Register result = 0;
  Address ring;
  Register index = 0;
  int64_t slots = 1;
  int64_t slotBytes = 0;
  /// Unless it is empty, this repeating table gives each index its slot.
  Shape table;
  /// Tells apart the frames whose slots come from one pool.
  int64_t frame = 0;

  int64_t offsetAt(int64_t number) const {
    return (table.empty() ? number % slots : table[number % table.size()]) *
           slotBytes;
  }

  static std::vector<Address> operands() { return {}; }
};

struct Launch {
  static constexpr Kind kKind = Kind::Compute;
  int kernel = 0;
  std::vector<Address> buffers;
  std::vector<Register> scalars;
  /// The matmul FLOPs of a kernel that replaces a GEMM.
  int64_t flops = 0;
  Stream stream = 0;

  std::vector<Address> operands() const { return buffers; }
};

struct Gemm {
  static constexpr Kind kKind = Kind::Compute;
  GemmShape shape;
  Address a, b, c;
  Stream stream = 0;
  /// The address is used only if the shape has a bias.
  Address bias;

  std::vector<Address> operands() const {
    return shape.hasBias ? std::vector{a, b, c, bias} : std::vector{a, b, c};
  }
};

struct LibraryCall {
  static constexpr Kind kKind = Kind::Compute;
  Routine routine;
  /// The address of each of the routine's views, and then of its workspace if
  /// it has one.
  std::vector<Address> buffers;
  std::vector<Register> scalars;
  int64_t flops = 0;
  /// Further attributes, each with a value for each coordinate of `axes`.
  std::map<std::string, Shape> byRank;
  Axes axes;
  Stream stream = 0;

  std::vector<Address> operands() const { return buffers; }
  /// Returns the routine with the attributes of the rank at `at`.
  Routine routineAt(const Mesh &mesh, const Coordinates &at) const;
};

struct Copy {
  static constexpr Kind kKind = Kind::Compute;
  Address from, to;
  int64_t bytes = 0;
  Stream stream = 0;

  std::vector<Address> operands() const { return {from, to}; }
};

struct Collective {
  static constexpr Kind kKind = Kind::Communication;
  CollectiveKind kind = CollectiveKind::AllReduce;
  /// Indexes the manifest's groups.
  int group = 0;
  DType type = DType::F32;
  Reduction reduction = Reduction::Sum;
  /// The number of elements in one member's piece of the buffer.
  int64_t count = 0;
  Address from, to;
  Stream stream = 0;

  /// A further tensor that the same call serves.
  struct Part {
    int64_t count = 0;
    Address from, to;
  };
  std::vector<Part> others;

  int64_t totalCount() const;
  std::vector<Address> operands() const;
};

struct Permute {
  static constexpr Kind kKind = Kind::Communication;
  /// Indexes the manifest's groups.
  int group = 0;
  /// For each member of the group, the member whose bytes it gets.
  Shape sources;
  int64_t bytes = 0;
  Address from, to;
  Stream stream = 0;

  std::vector<Address> operands() const { return {from, to}; }
};

struct RaggedAllToAll {
  static constexpr Kind kKind = Kind::Communication;
  bool isCombine = false;
  /// Indexes the manifest's groups.
  int group = 0;
  int64_t rowBytes = 0;
  /// The slots for experts that each member has.
  int64_t slots = 0;
  /// The rows that this rank has of its own, and that its experts have room
  /// for.
  int64_t ownRows = 0, capacity = 0;
  /// The rows that the cost model expects a member to send.
  int64_t load = 0;
  Address from, to, counts;
  std::optional<Address> round;
  Stream stream = 0;

  std::vector<Address> operands() const {
    return round ? std::vector{from, to, counts, *round}
                 : std::vector{from, to, counts};
  }
};

struct Exchange {
  static constexpr Kind kKind = Kind::Communication;
  DType type = DType::F32;
  distopt::Exchange what;
  Address from, to, scratch;
  std::optional<Register> microBatch;
  Stream stream = 0;

  std::vector<Address> operands() const { return {from, to, scratch}; }
};

/// A send or a receive.
struct Transfer {
  static constexpr Kind kKind = Kind::Communication;
  bool isSend = false;
  int64_t stage = 0;
  Address buffer;
  int64_t bytes = 0;
  Stream stream = 0;
  /// Both ends must agree on the transfer's number within its function, and on
  /// the tensor's type and shape.
  int64_t message = 0;
  DType type = DType::F32;
  Shape shape;

  std::vector<Address> operands() const { return {buffer}; }
};

struct Group {
  static constexpr Kind kKind = Kind::Control;
  Instructions body;
  Stream stream = 0;

  static std::vector<Address> operands() { return {}; }
};

struct Event {
  static constexpr Kind kKind = Kind::Synchronization;
  bool isRecord = false;
  int event = 0;
  Stream stream = 0;

  static std::vector<Address> operands() { return {}; }
};

struct Call {
  static constexpr Kind kKind = Kind::Control;
  int function = 0;
  /// The callee's registers get the buffers, and then the scalars.
  std::vector<Address> buffers;
  std::vector<Register> scalars;
  /// Where the callee's part of the arena starts within the caller's.
  /// While sizes are named, it is the number of the temporary that holds it.
  int64_t arenaOffset = 0;

  static std::vector<Address> operands() { return {}; }
};

struct For {
  static constexpr Kind kKind = Kind::Control;
  Register index = 0;
  int64_t count = 0;
  Instructions body;
  int64_t stride = 1;

  static std::vector<Address> operands() { return {}; }
};

struct While {
  static constexpr Kind kKind = Kind::Control;
  Address condition;
  Instructions body;
  bool isUnlikely = false;

  std::vector<Address> operands() const { return {condition}; }
};

struct If {
  static constexpr Kind kKind = Kind::Control;
  Address condition;
  Instructions thenBody, elseBody;

  std::vector<Address> operands() const { return {condition}; }
};

} // namespace instr

struct Instruction {
  std::variant<instr::Constant, instr::Add, instr::BlockOffset, instr::Slot,
               instr::Launch, instr::Gemm, instr::Copy, instr::Collective,
               instr::Exchange, instr::Transfer, instr::Group, instr::Event,
               instr::Call, instr::For, instr::While, instr::If,
               instr::LibraryCall, instr::Permute, instr::RaggedAllToAll>
      op;
  /// The extent of each operand.
  std::vector<Extent> extents;
  std::vector<CauseShare> causes;
};

instr::Kind kindOf(const Instruction &instruction);
std::vector<Address> operandsOf(const Instruction &instruction);
Stream streamOf(const Instruction &instruction);
std::vector<const Instructions *> bodiesOf(const Instruction &instruction);
/// Whether the instruction needs other ranks.
bool communicates(const Instruction &instruction);
/// Whether the host has to read a value from the device to go on.
bool dependsOnData(const Instruction &instruction);

/// How often a rank ran each body of a `While` or an `If` in one step.
using BodyRuns = std::map<const Instructions *, int64_t>;

struct Function {
  std::string name;
  int registers = 0;
  Instructions body;
  /// A task that runs for each micro-batch has an argument that says which, and
  /// accumulators to which it adds that micro-batch's part.
  std::optional<Register> microBatch;
  std::vector<Address> accumulators;
  /// While sizes are named, these are the buffers that await their offsets.
  std::vector<Lifetime> temporaries;
};

} // namespace distopt

#endif // DISTOPT_PROGRAM_INSTRUCTIONS_H

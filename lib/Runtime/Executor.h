#ifndef DISTOPT_LIB_RUNTIME_EXECUTOR_H
#define DISTOPT_LIB_RUNTIME_EXECUTOR_H

#include "Exchanger.h"
#include "Journal.h"
#include "MeteredCommunicator.h"
#include "Tracer.h"
#include "distopt/Program/Manifest.h"
#include "distopt/Runtime/Backend.h"

#include <set>
#include <unordered_map>

namespace distopt {

/// Runs one rank's program on any back end. The constructor allocates and
/// prepares everything, so that a step only issues work.
class Executor {
public:
  /// `lender` has the memory that the manifest marks as borrowed.
  Executor(const Manifest &manifest, int64_t rank,
           const RankResources &resources, Journal &journal,
           const Executor *lender = nullptr);

  /// This rank's block of one of the manifest's tensors, or null.
  std::byte *blockOf(const TensorInfo &tensor) const {
    return tensors[&tensor - manifest.tensors.data()];
  }

  /// The communicator's number for each of the manifest's groups.
  const std::vector<int> &groupNumbers() const { return groups; }

  /// Returns when the device has finished the step.
  void step();
  /// What this rank received in the last step.
  const Traffic &traffic() const { return communicator.traffic; }
  const BodyRuns &bodyRuns() const { return runs; }

  /// While there is one, it notes all steps' work.
  std::optional<Tracer> tracer;
  /// Whether the second step is captured, and replayed from then on. The first
  /// lets the libraries finish their set-up, and traced ones run op by op.
  bool capturesStep = false;

private:
  /// A register holds one or the other.
  struct Word {
    int64_t scalar = 0;
    std::byte *address = nullptr;
  };

  struct Frame {
    std::vector<Word> &registers;
    std::byte *arena;
    const Function *task = nullptr;
    std::optional<int64_t> microBatch;
  };

  /// Whether this rank sends, and to or from which.
  using Links = std::set<std::pair<bool, int64_t>>;

  std::vector<int64_t> membersOf(const Axes &axes) const;
  void prepare(const Instructions &body);
  void findLinks(const Instructions &body, Links &links) const;
  void warmUp(Communicator &connection) const;
  void issueStep();
  Coordinates atMicroBatch(int64_t microBatch) const;
  std::byte *resolve(const Address &address, const Frame &frame) const;
  bool holds(const Address &condition, const Frame &frame);
  void flushMessages(Stream stream);

  std::optional<Tracer::Slice> sliceOf(const Instruction &instruction,
                                       const Frame &frame) const;

  void run(const Instructions &body, const Frame &frame);
  static void run(const instr::Constant &constant, const Frame &frame);
  static void run(const instr::Add &add, const Frame &frame);
  void run(const instr::BlockOffset &offset, const Frame &frame);
  void run(const instr::Slot &slot, const Frame &frame);
  void run(const instr::Launch &launch, const Frame &frame);
  void run(const instr::Gemm &gemm, const Frame &frame);
  void run(const instr::Copy &copy, const Frame &frame);
  void run(const instr::Collective &collective, const Frame &frame);
  void run(const instr::Exchange &exchange, const Frame &frame);
  void run(const instr::Transfer &transfer, const Frame &frame);
  void run(const instr::Group &group, const Frame &frame);
  void run(const instr::Event &event, const Frame &frame);
  void run(const instr::Call &call, const Frame &frame);
  void run(const instr::For &loop, const Frame &frame);
  void run(const instr::While &loop, const Frame &frame);
  void run(const instr::If &branch, const Frame &frame);

  const Manifest &manifest;
  Coordinates at;
  const Program &program;
  Device &device;
  MeteredCommunicator communicator;
  Journal &journal;

  std::byte *arena = nullptr;
  std::vector<std::byte *> tensors;
  std::vector<int> groups;
  /// This rank's peer on each stage.
  std::vector<int64_t> peers;
  /// For each function, since none recurses.
  std::vector<std::vector<Word>> registers;

  std::unordered_map<const instr::Gemm *, int> gemms;
  /// These two have an entry for each micro-batch that the step depends on.
  std::unordered_map<const instr::BlockOffset *, std::vector<int64_t>> offsets;
  std::unordered_map<const instr::Exchange *, std::vector<Exchanger>> exchanges;

  BodyRuns runs;

  /// Lists that steps reuse.
  std::vector<std::byte *> buffers;
  std::vector<int64_t> scalars;
  std::vector<Message> messages;
  bool inGroup = false;
  bool hasStepped = false, isCapturing = false, isCaptured = false;
};

/// Refuses a program whose steps cannot be captured.
void requireCapturable(const Manifest &manifest);

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_EXECUTOR_H

#ifndef DISTOPT_TEST_MOCKS_CAPTURE_H
#define DISTOPT_TEST_MOCKS_CAPTURE_H

#include "Gpu.h"

#include <thread>
#include <variant>
#include <vector>

namespace distopt::mocks {

/// Puts one captured call's work on a stream, each time that a graph runs.
using Replay = std::function<void(Gpu &, Gpu::Stream &)>;

/// What the streams of a capture were given, in the host's order. Each stream
/// is a *lane*, and lane 0 is the one on which the capture began.
struct Graph {
  /// A record of an event, or a wait for it.
  struct Edge {
    bool isRecord = false;
    size_t mark = 0;
  };
  struct Node {
    size_t lane = 0;
    std::variant<Replay, Edge> what;
  };

  /// The lanes are streams again, and so run as late as their events allow.
  void launch(Gpu &on, Gpu::Stream &stream) const;

  int gpu = 0;
  size_t lanes = 1, marks = 0;
  std::vector<Node> nodes;
};

/// The time from `cudaStreamBeginCapture` to `cudaStreamEndCapture`. A breach
/// of its rules is an error at once, and again at the end.
class Capture : public std::enable_shared_from_this<Capture> {
public:
  /// Which threads may not allocate, free or synchronise meanwhile.
  enum class Bars : uint8_t { AllThreads, OwnThread, NoThread };

  static void begin(Gpu &gpu, Gpu::Stream &origin, Bars bars);
  /// Gives the streams back, whether it then throws or not.
  static Graph end(Gpu::Stream &origin);
  /// Requires that no capture bars this thread from what `call` does.
  static void requireNoneBars(std::string_view call);

  void add(Gpu::Stream &stream, Replay replay);
  /// Returns the mark by which to wait for the record.
  size_t record(Gpu::Stream &stream);
  /// A stream outside the capture joins it through such a wait.
  void wait(Gpu::Stream &stream, size_t mark);
  /// Ends the capture's use, and throws.
  [[noreturn]] void breach(int status, const std::string &reason);
  /// Spoils the capture, for a stream that is destroyed in its course.
  void lose(const Gpu::Stream &stream);
  bool isOver() const { return streams.empty(); }
  bool isSpoilt() const { return !firstBreach.empty(); }

private:
  /// For each lane, how many of its steps are known to come before.
  using Clock = std::vector<size_t>;

  size_t laneOf(const Gpu::Stream &stream) const;
  void enter(Gpu::Stream &stream);
  void release();

  static inline std::set<Capture *> running;

  Graph graph;
  Bars bars = Bars::AllThreads;
  std::thread::id thread = std::this_thread::get_id();
  std::string firstBreach;
  /// These two lists have an entry for each lane.
  std::vector<Gpu::Stream *> streams;
  std::vector<Clock> clocks;
  /// This list has an entry for each mark.
  std::vector<Clock> records;
};

} // namespace distopt::mocks

#endif // DISTOPT_TEST_MOCKS_CAPTURE_H

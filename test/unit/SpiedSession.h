#ifndef DISTOPT_TEST_UNIT_SPIEDSESSION_H
#define DISTOPT_TEST_UNIT_SPIEDSESSION_H

#include "distopt/Runtime/Session/Session.h"

namespace distopt {

using Values = std::vector<double>;

/// What one rank has asked of its device and of its communicator.
struct RankLog {
  int64_t deviceBytes = 0, hostBytes = 0;
  std::vector<std::vector<std::byte>> uploads;
  /// The members that each `addGroup` was given.
  std::vector<std::vector<int64_t>> groups;
  int64_t broadcasts = 0;
  std::vector<std::pair<std::weak_ptr<std::byte>, int64_t>> allocations;

  /// Returns the bytes of the device that are still allocated.
  int64_t liveBytes() const;
};

/// Returns a client on the CPU with a rank for each of the logs, which it
/// fills.
std::shared_ptr<Client> spiedClient(std::vector<RankLog> &logs);

/// Returns a bundle for the CPU that holds `tensors`, and whose step is `body`.
Bundle bundleHolding(const Mesh &mesh, std::vector<TensorInfo> tensors,
                     const Instructions &body = {});

/// A session on the CPU that keeps a log of each rank.
struct SpiedSession {
  explicit SpiedSession(Bundle bundle);

  void write(std::string_view name, const Values &values);
  Values read(std::string_view name);
  /// Returns, for each rank, all that it has uploaded, read as 32-bit floats.
  std::vector<Values> uploads() const;

  std::vector<RankLog> logs;
  Session session;
};

HostTensor hostTensor(const TensorInfo &tensor, const Values &values);
/// Returns `count` numbers from `first` on.
Values ramp(int64_t count, double first = 0);

} // namespace distopt

#endif // DISTOPT_TEST_UNIT_SPIEDSESSION_H

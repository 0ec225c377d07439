#ifndef DISTOPT_LIB_RUNTIME_BACKENDS_MPI_CHECK_H
#define DISTOPT_LIB_RUNTIME_BACKENDS_MPI_CHECK_H

#include "distopt/Support/Error.h"

#include <array>
#include <mpi.h>

namespace distopt {

/// Counts are `int`s, so no single call moves more than this.
constexpr int64_t kMaxMpiBytes = int64_t{1} << 30;

/// Throws an `Error` that reads "MPI cannot ACTION: REASON", unless the status
/// is success.
inline void checkMpi(int status, std::string_view action) {
  if (status == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  MPI_Error_string(status, reason.data(), &length);
  throw Error("MPI cannot ", action, ": ", reason.data());
}

/// Calls `visit(offset, count)` for stretches of `total` that are at most
/// `limit` long.
template <typename Visitor>
void inStretches(int64_t total, int64_t limit, const Visitor &visit) {
  for (int64_t offset = 0; offset < total; offset += limit)
    visit(offset, static_cast<int>(std::min(limit, total - offset)));
}

} // namespace distopt

#endif // DISTOPT_LIB_RUNTIME_BACKENDS_MPI_CHECK_H

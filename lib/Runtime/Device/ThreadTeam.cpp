#include "ThreadTeam.h"

#include "distopt/Support/Error.h"

#include <system_error>

namespace distopt {

ThreadTeam::ThreadTeam(int size, bool spin) : spin(spin) {
  try {
    for (int member = 0; member < size; ++member)
      threads.emplace_back([this, member] { serve(member); });
  } catch (const std::system_error &error) {
    stop();
    throw Error("cannot start ", size, " threads: ", error.what());
  }
}

ThreadTeam::~ThreadTeam() { stop(); }

void ThreadTeam::stop() {
  invoke = nullptr;
  begin();
  for (std::thread &thread : threads)
    thread.join();
}

void ThreadTeam::begin() {
  working = size();
  ++tasks;
  started.notify();
}

void ThreadTeam::finish() {
  finished.waitUntil([&] { return working == 0; }, spin);
}

void ThreadTeam::serve(int member) {
  for (uint64_t done = 0;; ++done) {
    started.waitUntil([&] { return tasks > done; }, spin);
    if (!invoke)
      return;
    invoke(context, member);
    if (--working == 0)
      finished.notify();
  }
}

} // namespace distopt

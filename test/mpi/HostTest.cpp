// A host that has started MPI gives distopt a part of its processes.

#include "distopt-c/distopt.h"

#include <filesystem>
#include <gmock/gmock.h>
#include <mpi.h>
#include <sys/wait.h>

static int numCommunicators = 0;

// MPI's profiling interface lets a program count the library's calls.
int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *newcomm) {
  ++numCommunicators;
  return PMPI_Comm_dup(comm, newcomm);
}

int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm *newcomm) {
  ++numCommunicators;
  return PMPI_Comm_split(comm, color, key, newcomm);
}

namespace {

int64_t numThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                       {});
}

constexpr const char *kSum = R"(
func.func @main(%x: tensor<2xf32>) -> tensor<f32> {
  %0 = nn.reduce sum %x over [0] : tensor<2xf32> -> tensor<f32>
  return %0 : tensor<f32>
})";

void succeed(DistOptError *error) {
  ASSERT_EQ(error, nullptr) << distoptErrorMessage(error);
}

TEST(Host, TwoHalvesRunJobsOfTheirOwn) {
  int level = 0, rank = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

  DistOptJob *job = nullptr;
  DistOptBundle *bundle = nullptr;
  DistOptSession *session = nullptr;
  succeed(distoptJobOverMpi(static_cast<const void *>(&half), &job));
  MPI_Comm_free(&half);
  succeed(distoptCompile(kSum, nullptr, R"({"mesh": {"dp": 2}})", nullptr,
                         nullptr, &bundle));
  succeed(distoptSessionStart(bundle, "mpi", job, nullptr, &session));
  EXPECT_EQ(distoptSessionRank(session), rank / 2);

  // A forked child, such as a data loader's worker, leaves the job alone.
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    bool isRefused = distoptSessionStep(session) != nullptr;
    distoptJobDestroy(job);
    distoptSessionDestroy(session);
    std::exit(isRefused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);

  auto own = static_cast<float>(1 << rank);
  float sum = 0;
  succeed(
      distoptSessionWriteRows(session, "arg0", rank / 2, 1, &own, sizeof own));
  succeed(distoptSessionStep(session));
  succeed(distoptSessionRead(session, "result0", &sum, sizeof sum));
  EXPECT_EQ(sum, rank % 2 ? 2 + 8 : 1 + 4);

  // More programs make neither threads nor communicators.
  int communicatorsBefore = numCommunicators;
  int64_t threadsBefore = numThreads();
  std::vector<DistOptSession *> others(30);
  for (DistOptSession *&other : others) {
    succeed(distoptSessionStartBeside(bundle, session, 0, &other));
    succeed(distoptSessionStep(other));
  }
  // Past the test's own split and the job's two, the count has the client's.
  EXPECT_GT(communicatorsBefore, 3);
  EXPECT_EQ(numCommunicators, communicatorsBefore);
  // The watchdog's last thread may not have left the list yet.
  EXPECT_LE(numThreads(), threadsBefore + 1);
  for (DistOptSession *other : others)
    distoptSessionDestroy(other);

  distoptBundleDestroy(bundle);
  distoptJobDestroy(job);
  distoptSessionDestroy(session);
  EXPECT_EQ(MPI_Finalize(), MPI_SUCCESS);
}

} // namespace

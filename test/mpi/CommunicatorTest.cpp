// Each process runs all tests, as one rank.

#include "distopt/Runtime/Job/Job.h"
#include "lib/Runtime/Backends/Mpi/MpiCommunicator.h"

#include <cmath>
#include <cstring>
#include <gmock/gmock.h>

namespace distopt {
namespace {

using Values = std::vector<double>;
using Bytes = std::vector<std::byte>;

Job &job() {
  static Job *started = distoptMpiJob();
  return *started;
}

Bytes encode(DType type, const Values &values) {
  Bytes bytes(values.size() * byteWidth(type));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    storeElement(type, bytes.data(), i, values[i]);
  return bytes;
}

/// The parameter is the most bytes of one call of MPI.
class Mpi : public testing::TestWithParam<int64_t> {
protected:
  static constexpr int64_t kCount = 11;

  /// The members go backward, so a piece's place is not its rank.
  Mpi()
      : ranks(job().numProcesses()), self(ranks - 1 - job().process()),
        communicator(MPI_COMM_WORLD, GetParam()) {
    std::vector<int64_t> members(ranks);
    for (int64_t place = 0; place < ranks; ++place)
      members[place] = ranks - 1 - place;
    group = communicator.addGroup(members);
  }

  /// Returns a value that is small enough for every type to add exactly.
  static double valueOf(int64_t place, int64_t index) {
    return static_cast<double>((place * 7 + index * 3) % 41 - 20);
  }

  static double combine(Reduction reduction, double left, double right) {
    if (reduction == Reduction::Sum)
      return left + right;
    return reduction == Reduction::Max ? std::max(left, right)
                                       : std::min(left, right);
  }

  Values reduced(Reduction reduction, int64_t first) const {
    Values values(kCount);
    for (int64_t i = 0; i < kCount; ++i) {
      values[i] = valueOf(0, first + i);
      for (int64_t place = 1; place < ranks; ++place)
        values[i] = combine(reduction, values[i], valueOf(place, first + i));
    }
    return values;
  }

  Values joined(int64_t first) const {
    Values values(ranks * kCount);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = valueOf(i / kCount, first + i % kCount);
    return values;
  }

  void expectResult(CollectiveKind kind, DType type, Reduction reduction,
                    const Values &expected) {
    Values own(ranks * kCount);
    for (int64_t i = 0; i < std::ssize(own); ++i)
      own[i] = valueOf(self, i);
    Bytes from = encode(type, own), to(expected.size() * byteWidth(type));
    communicator.collective(
        {kind, group, type, reduction, kCount, from.data(), to.data()}, 0);
    EXPECT_EQ(to, encode(type, expected))
        << toString(type) << " " << toString(reduction);
  }

  int64_t ranks, self;
  MpiCommunicator communicator;
  int group = 0;
};
INSTANTIATE_TEST_SUITE_P(InOneCallOrMany, Mpi,
                         testing::Values(kMaxMpiBytes, 24));

TEST_P(Mpi, RunsEveryCollectiveOnEveryType) {
  using enum DType;
  for (DType type : {I8, I16, I32, I64, F16, BF16, F32, F64}) {
    for (Reduction how : {Reduction::Sum, Reduction::Max, Reduction::Min}) {
      expectResult(CollectiveKind::AllReduce, type, how, reduced(how, 0));
      expectResult(CollectiveKind::ReduceScatter, type, how,
                   reduced(how, self * kCount));
    }
    expectResult(CollectiveKind::AllGather, type, {}, joined(0));
    expectResult(CollectiveKind::AllToAll, type, {}, joined(self * kCount));
  }
}

TEST_P(Mpi, KeepsANanFromAnyRankInAMaximum) {
  Values own(ranks, 1);
  own[self] = NAN;
  for (DType type : {DType::BF16, DType::F32}) {
    Bytes from = encode(type, own), to(from.size());
    communicator.collective({CollectiveKind::AllReduce, group, type,
                             Reduction::Max, ranks, from.data(), to.data()},
                            0);
    for (int64_t i = 0; i < ranks; ++i)
      EXPECT_TRUE(std::isnan(loadElement(type, to.data(), i)));
  }
}

TEST_P(Mpi, MatchesMessagesToOnePeerInOrder) {
  int64_t rank = job().process(), next = (rank + 1) % ranks,
          previous = (rank + ranks - 1) % ranks;
  auto filled = [](int64_t sender) {
    Bytes bytes(100);
    for (int64_t i = 0; i < std::ssize(bytes); ++i)
      bytes[i] = static_cast<std::byte>(sender * 50 + i);
    return bytes;
  };
  Bytes from = filled(rank), to(from.size());
  std::array messages{Message{true, next, from.data(), 70},
                      Message{true, next, &from[70], 30},
                      Message{false, previous, to.data(), 70},
                      Message{false, previous, &to[70], 30}};
  communicator.transfer(messages, 0);
  EXPECT_EQ(to, filled(previous));
  communicator.broadcast(group, from.data(), 100, 0);
  EXPECT_EQ(from, filled(ranks - 1));
}

TEST(MpiJob, GivesAllProcessesTextsOfAnySize) {
  for (size_t unit : {3, 1 << 24}) {
    auto textOf = [&](int64_t process) {
      return std::string(process * unit, static_cast<char>('a' + process));
    };
    std::vector<std::string> texts =
        job().meet("testing", textOf(job().process()));
    for (int64_t process = 0; process < job().numProcesses(); ++process)
      EXPECT_TRUE(texts.at(process) == textOf(process));
  }
}

TEST(MpiJob, SaysWhoStrays) {
  EXPECT_THAT(
      [] { job().meet(job().process() == 1 ? "saving" : "stepping"); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("rank 1: saving")));
}

/// This test needs two ranks, with 4 GiB each.
TEST(Large, CountsPastTwoToThe31) {
  constexpr int64_t kCount = (int64_t{1} << 31) + 1000;
  ASSERT_EQ(job().numProcesses(), 2);
  int64_t rank = job().process();
  std::unique_ptr<Communicator> communicator = job().connect();
  int group = communicator->addGroup({0, 1});
  Bytes from(kCount, static_cast<std::byte>(1 + rank)), to(kCount);
  from.back() = std::byte{20};
  auto expectAll = [&](int value, int last) {
    EXPECT_EQ(to.back(), static_cast<std::byte>(last));
    EXPECT_EQ(to.front(), static_cast<std::byte>(value));
    EXPECT_EQ(std::memcmp(to.data(), &to[1], kCount - 2), 0);
  };

  communicator->collective({CollectiveKind::AllReduce, group, DType::I8,
                            Reduction::Sum, kCount, from.data(), to.data()},
                           0);
  expectAll(3, 40);
  std::array messages{Message{true, 1 - rank, from.data(), kCount},
                      Message{false, 1 - rank, to.data(), kCount}};
  communicator->transfer(messages, 0);
  expectAll(rank == 0 ? 2 : 1, 20);
}

} // namespace
} // namespace distopt

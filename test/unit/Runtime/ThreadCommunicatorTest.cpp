// Many calls with no pause between them, above all for ThreadSanitizer.

#include "lib/Runtime/Backends/Cpu/ThreadCommunicator.h"
#include "test/unit/Fails.h"

#include <random>

namespace distopt {
namespace thread_communicator_test {

constexpr int64_t kRanks = 4, kCount = 37;

using Numbers = std::vector<int64_t>;

int64_t valueOf(int64_t round, int64_t rank, int64_t index) {
  return round * 100'000 + rank * 1000 + index;
}

std::byte *bytesOf(Numbers &numbers) {
  return reinterpret_cast<std::byte *>(numbers.data());
}

void onRanks(bool spin,
             const std::function<void(int64_t, Communicator &)> &body) {
  ThreadWorld world(kRanks, spin);
  std::vector<std::jthread> threads(kRanks);
  for (int64_t rank = 0; rank < kRanks; ++rank)
    threads[rank] = std::jthread([&, rank] {
      ThreadCommunicator communicator(world, rank);
      body(rank, communicator);
    });
}

/// Element `index` of what member `self` gets.
int64_t expected(CollectiveKind kind, const Numbers &members, int64_t self,
                 int64_t round, int64_t index) {
  int64_t sum = 0;
  for (int64_t member : members)
    sum += valueOf(round, member,
                   index +
                       (kind == CollectiveKind::AllReduce ? 0 : self * kCount));
  if (kind == CollectiveKind::AllReduce ||
      kind == CollectiveKind::ReduceScatter)
    return sum;
  return valueOf(round, members[index / kCount],
                 index % kCount +
                     (kind == CollectiveKind::AllToAll ? self * kCount : 0));
}

class Threads : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Spinning, Threads, testing::Bool());

TEST_P(Threads, ReuseTheirBuffersAtOnce) {
  onRanks(GetParam(), [](int64_t rank, Communicator &communicator) {
    std::vector<Numbers> groups{{3, 1, 0, 2},
                                {rank / 2 * 2, rank / 2 * 2 + 1},
                                {rank % 2, rank % 2 + 2}};
    for (const Numbers &members : groups)
      communicator.addGroup(members);
    // NOLINTNEXTLINE(bugprone-random-generator-seed): repeatable.
    std::mt19937 sameOnAll(1);
    Numbers from(kRanks * kCount), to(kRanks * kCount);
    for (int64_t round = 0; round < 300; ++round) {
      for (int64_t i = 0; i < std::ssize(from); ++i)
        from[i] = valueOf(round, rank, i);
      int group = static_cast<int>(sameOnAll() % groups.size());
      const Numbers &members = groups[group];
      auto kind = static_cast<CollectiveKind>(sameOnAll() % 4);
      communicator.collective({kind, group, DType::I64, Reduction::Sum, kCount,
                               bytesOf(from), bytesOf(to)},
                              0);
      bool reduces = kind == CollectiveKind::AllReduce ||
                     kind == CollectiveKind::ReduceScatter;
      int64_t self = std::ranges::find(members, rank) - members.begin();
      for (int64_t i = 0; i < kCount * (reduces ? 1 : std::ssize(members)); ++i)
        EXPECT_EQ(to[i], expected(kind, members, self, round, i));

      int64_t shift = 1 + round % (kRanks - 1),
              source = (rank + shift) % kRanks;
      std::array messages{
          Message{true, (rank + kRanks - shift) % kRanks, bytesOf(from), 16},
          Message{false, source, bytesOf(to), 16}};
      communicator.transfer(messages, 0);
      EXPECT_EQ(to[1], valueOf(round, source, 1));
      communicator.broadcast(group, bytesOf(from), 16, 0);
      EXPECT_EQ(from[1], valueOf(round, members[0], 1));
    }
  });
}

TEST_P(Threads, AreFreedByAnAbort) {
  onRanks(GetParam(), [](int64_t rank, Communicator &communicator) {
    int group = communicator.addGroup({0, 1, 2, 3});
    if (rank == 2)
      return communicator.abort();
    Numbers data(1);
    EXPECT_THAT([&] { communicator.broadcast(group, bytesOf(data), 8, 0); },
                failsWith("another rank failed"));
  });
}

} // namespace thread_communicator_test
} // namespace distopt

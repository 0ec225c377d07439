#include "distopt/Schedule/Arena.h"

#include <gtest/gtest.h>

#include <random>

namespace distopt {
namespace arena_test {

TEST(PackArena, AChainNeedsRoomForTwo) {
  std::vector<Lifetime> chain;
  for (int64_t time = 0; time < 10; ++time)
    chain.push_back({100, time, time + 1});
  EXPECT_EQ(packArena(chain, 64), 256);
}

TEST(PackArena, ClosesAGapThatTheOrderOfSizesLeaves) {
  // By size, the two of 2 come to lie at 3 and then at 5.
  std::vector<Lifetime> buffers{{3, 0, 1}, {3, 4, 5}, {2, 1, 3}, {2, 3, 4}};
  EXPECT_EQ(packArena(buffers, 1), 5);
}

TEST(PackArena, BuffersThatAreLiveTogetherNeverOverlap) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): repeatable.
  std::vector<Lifetime> buffers(300);
  for (Lifetime &buffer : buffers) {
    buffer.bytes = random() % 1000;
    buffer.first = random() % 100;
    buffer.last = buffer.first + random() % 20;
  }
  int64_t size = packArena(buffers, 64);
  for (const Lifetime &one : buffers) {
    EXPECT_EQ(one.offset % 64, 0);
    EXPECT_LE(one.offset + one.bytes, size);
    for (const Lifetime &other : buffers)
      ASSERT_TRUE(&one == &other || one.last < other.first ||
                  other.last < one.first ||
                  one.offset + one.bytes <= other.offset ||
                  other.offset + other.bytes <= one.offset);
  }
}

} // namespace arena_test
} // namespace distopt

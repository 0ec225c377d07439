#include "Job.h"

#include <thread>

namespace distopt {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;
using enum CollectiveKind;

using Results = std::vector<Values>;

/// Runs a collective on four ranks, in the groups {2, 0} and {3, 1}. Rank `r`
/// gives `10 r + 1` to `10 r + 4`, in pieces of two. Returns what each gets.
Results collect(CollectiveKind kind, DType type,
                Reduction reduction = Reduction::Sum) {
  Results results(4);
  runJob(cudaBundle(4), [&](Rank &rank) {
    int64_t parity = rank.index % 2;
    int group = rank.communicator.addGroup({parity + 2, parity});
    double base = 10.0 * static_cast<double>(rank.index);
    std::byte *from =
        rank.upload({base + 1, base + 2, base + 3, base + 4}, type);
    int64_t count = kind == AllGather || kind == AllToAll ? 4 : 2;
    std::byte *to = rank.fresh(count, type);
    rank.communicator.collective({kind, group, type, reduction, 2, from, to},
                                 0);
    results[rank.index] = rank.download(to, count, type);
  });
  return results;
}

void transfer(Rank &rank, const std::vector<Message> &messages,
              Stream stream = 0) {
  rank.communicator.transfer(messages, stream);
}

TEST(NcclCommunicator, AllReducesEachType) {
  for (DType type : {DType::I8, DType::I32, DType::I64, DType::F16, DType::BF16,
                     DType::F32, DType::F64}) {
    SCOPED_TRACE(toString(type));
    EXPECT_EQ(collect(AllReduce, type),
              (Results{{22, 24}, {42, 44}, {22, 24}, {42, 44}}));
    EXPECT_EQ(collect(AllReduce, type, Reduction::Max),
              (Results{{21, 22}, {31, 32}, {21, 22}, {31, 32}}));
    EXPECT_EQ(collect(AllReduce, type, Reduction::Min),
              (Results{{1, 2}, {11, 12}, {1, 2}, {11, 12}}));
  }
}

TEST(NcclCommunicator, ReducesBoolsOverSeveralGroups) {
  runJob(cudaBundle(2), [](Rank &rank) {
    int alone = rank.communicator.addGroup({rank.index});
    int both = rank.communicator.addGroup({0, 1});
    Values own{1, static_cast<double>(rank.index), 0};
    std::byte *from = rank.upload(own, DType::Bool);
    auto any = [&](int group) {
      std::byte *to = rank.fresh(3, DType::Bool);
      rank.communicator.collective(
          {AllReduce, group, DType::Bool, Reduction::Max, 3, from, to}, 0);
      return rank.download(to, 3, DType::Bool);
    };
    EXPECT_EQ(any(alone), own);
    EXPECT_EQ(any(both), (Values{1, 1, 0}));
  });
}

TEST(NcclCommunicator, ReduceScattersInTheGroupsOrder) {
  EXPECT_EQ(collect(ReduceScatter, DType::F32),
            (Results{{26, 28}, {46, 48}, {22, 24}, {42, 44}}));
}

TEST(NcclCommunicator, AllGathersInTheGroupsOrder) {
  Values even{21, 22, 1, 2}, odd{31, 32, 11, 12};
  for (DType type : {DType::I16, DType::F32})
    EXPECT_EQ(collect(AllGather, type), (Results{even, odd, even, odd}));
}

TEST(NcclCommunicator, ExchangesAllToAll) {
  for (DType type : {DType::I16, DType::F32})
    EXPECT_EQ(collect(AllToAll, type), (Results{{23, 24, 3, 4},
                                                {33, 34, 13, 14},
                                                {21, 22, 1, 2},
                                                {31, 32, 11, 12}}));
}

TEST(NcclCommunicator, RefusesToReduceSixteenBitIntegers) {
  EXPECT_THAT([] { collect(AllReduce, DType::I16); },
              ThrowsMessage<Error>(HasSubstr("cannot reduce I16")));
}

TEST(NcclCommunicator, MatchesAGroupsTransfersInOrderAroundARing) {
  runJob(cudaBundle(8), [](Rank &rank) {
    int64_t next = (rank.index + 1) % 8, previous = (rank.index + 7) % 8;
    std::byte *from = rank.upload({static_cast<double>(rank.index), 8, 9});
    std::byte *to = rank.fresh(3);
    transfer(rank, {{true, next, from, 4},
                    {true, next, from + 4, 8},
                    {false, previous, to + 8, 4},
                    {false, previous, to, 8}});
    EXPECT_EQ(rank.download(to, 3),
              (Values{8, 9, static_cast<double>(previous)}));
  });
}

TEST(NcclCommunicator, AbortFromAnotherThreadUnblocksARank) {
  auto waitInVain = [](Rank &rank) {
    if (rank.index == 1)
      return;
    Message neverSent{false, 1, rank.fresh(1), 4};
    transfer(rank, {neverSent});
    std::jthread aborter([&] { rank.communicator.abort(); });
    EXPECT_THAT([&] { rank.device.synchronize(); },
                ThrowsMessage<Error>(HasSubstr("a rank has failed")));
    transfer(rank, {neverSent});
    ADD_FAILURE() << "a call after the abort went through";
  };
  EXPECT_THAT(failureOf(cudaBundle(2), waitInVain),
              HasSubstr("a rank has failed"));
}

TEST(NcclMock, ReportsRanksThatBothSendFirst) {
  auto sendThenReceive = [](Rank &rank) {
    transfer(rank, {{true, 1 - rank.index, rank.fresh(1), 4}});
    transfer(rank, {{false, 1 - rank.index, rank.fresh(1), 4}});
  };
  EXPECT_THAT(failureOf(cudaBundle(2), sendThenReceive),
              AllOf(HasSubstr("deadlock"),
                    HasSubstr("GPU 0 waits to send to GPU 1"),
                    HasSubstr("GPU 1 waits to send to GPU 0")));
}

TEST(NcclMock, ReportsCommunicatorsUsedInDifferentOrders) {
  auto crossOver = [](Rank &rank) {
    rank.device.prepareQueues(2, 0);
    std::vector groups{rank.communicator.addGroup({0, 1}),
                       rank.communicator.addGroup({0, 1})};
    for (Stream stream : {0, 1})
      rank.communicator.collective({AllReduce, groups[stream ^ rank.index],
                                    DType::F32, Reduction::Sum, 1,
                                    rank.fresh(1), rank.fresh(1)},
                                   stream);
  };
  EXPECT_THAT(failureOf(cudaBundle(2), crossOver), HasSubstr("deadlock"));
}

TEST(NcclMock, ReportsASendThatNobodyReceives) {
  ScopedSetting timeout("DISTOPT_MOCK_TIMEOUT", "1");
  auto sendAlone = [](Rank &rank) {
    if (rank.index == 0)
      transfer(rank, {{true, 1, rank.fresh(1), 4}});
  };
  EXPECT_THAT(failureOf(cudaBundle(2), sendAlone),
              HasSubstr("a peer never makes"));
}

TEST(NcclMock, ReportsCountsThatDiffer) {
  auto disagree = [](Rank &rank) {
    transfer(rank, {{rank.index == 0, 1 - rank.index, rank.fresh(2),
                     4 + (4 * rank.index)}});
  };
  EXPECT_THAT(failureOf(cudaBundle(2), disagree),
              AllOf(HasSubstr("does not match"), HasSubstr("of 4 bytes"),
                    HasSubstr("of 8 bytes")));
}

TEST(NcclMock, ReportsAWriteToABufferThatIsBeingSent) {
  auto sendTooSoon = [](Rank &rank) {
    rank.device.prepareQueues(2, 0);
    std::byte *buffer = rank.fresh(1);
    rank.device.copy(buffer, rank.upload({1}), StridedCopy::contiguous(4), 0);
    transfer(rank, {{rank.index == 0, 1 - rank.index, buffer, 4}}, 1);
  };
  EXPECT_THAT(failureOf(cudaBundle(2), sendTooSoon),
              HasSubstr("an event is missing"));
}

} // namespace
} // namespace distopt

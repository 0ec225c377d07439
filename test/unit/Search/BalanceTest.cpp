#include "lib/Search/AnalyticCostModel.h"

#include <gmock/gmock.h>

namespace distopt::planning {
namespace balance_test {

using testing::ElementsAre;

TEST(Balance, GivesAHeavyEndFewerLayers) {
  EXPECT_THAT(balance({1, 1, 1, 1, 1, 1, 1, 2}, 3), ElementsAre(3, 6, 8));
  EXPECT_THAT(balance({1, 1, 1, 9}, 2), ElementsAre(3, 4));
}

TEST(Balance, LeavesNoRunEmpty) {
  EXPECT_THAT(balance({9, 0, 0}, 3), ElementsAre(1, 2, 3));
  EXPECT_THAT(balance({2, 5}, 1), ElementsAre(2));
}

} // namespace balance_test
} // namespace distopt::planning

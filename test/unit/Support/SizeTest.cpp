// Formulas against plain integers: random expressions are evaluated both ways.

#include "distopt/Support/Size.h"

#include <gmock/gmock.h>

#include <random>

namespace distopt {
namespace {

/// A formula, and its values at a few points as integers give them.
struct Sampled {
  Size size;
  Shape values;
};

class RandomFormulas {
public:
  explicit RandomFormulas(unsigned seed) : random(seed) {
    for (int point = 0; point < 40; ++point)
      points.push_back({{"b", 1 + below(point < 10 ? 2 : 40)},
                        {"s", 1 + below(point < 10 ? 2 : 40)},
                        {Size::nameOfCoordinate(0), below(3)}});
  }

  /// Draws a size that is never negative.
  Sampled draw(int depth) {
    if (depth == 0)
      return leaf();
    Sampled x = draw(depth - 1), y = draw(static_cast<int>(below(depth)));
    int64_t n = 1 + below(6);
    auto made = [&](Size size, auto value) {
      Sampled all{size, {}};
      for (size_t i = 0; i < points.size(); ++i)
        all.values.push_back(
            value(x.values[i], y.values[i], points[i].at("@0")));
      return all;
    };
    using N = int64_t;
    switch (below(9)) {
    case 0:
      return made(x.size + y.size, [](N a, N b, N) { return a + b; });
    case 1:
      return made(x.size * y.size, [](N a, N b, N) { return a * b; });
    case 2:
      return made(x.size / n, [&](N a, N, N) { return a / n; });
    case 3:
      return made(x.size % (y.size + 1),
                  [](N a, N b, N) { return a % (b + 1); });
    case 4:
      return made(minOf(x.size, y.size),
                  [](N a, N b, N) { return std::min(a, b); });
    case 5:
      return made(maxOf(x.size - y.size, 0),
                  [](N a, N b, N) { return std::max<N>(a - b, 0); });
    case 6:
      return made(shardOf(x.size, 3, Size::coordinate(0)), [](N a, N, N i) {
        return std::min(a, (i + 1) * ((a + 2) / 3)) -
               std::min(a, i * ((a + 2) / 3));
      });
    case 7:
      return made(shareOf(x.size, 3, Size::coordinate(0)),
                  [](N a, N, N i) { return (a + 2 - i) / 3; });
    default:
      return made(roundUp(x.size, n),
                  [&](N a, N, N) { return (a + n - 1) / n * n; });
    }
  }

  std::vector<SymbolValues> points;

private:
  int64_t below(int64_t bound) {
    return static_cast<int64_t>(random() % bound);
  }

  Sampled leaf() {
    int64_t choice = below(5), number = below(9);
    const char *name = choice < 2 ? "b" : "s";
    Sampled leaf{choice == 4 ? Size(number) : Size::symbol(name), {}};
    for (const SymbolValues &point : points)
      leaf.values.push_back(choice == 4 ? number : point.at(name));
    return leaf;
  }

  std::mt19937 random;
};

TEST(Size, FormulasAndProofsAgreeWithIntegers) {
  int proved = 0;
  for (unsigned seed = 0; seed < 1500; ++seed) {
    RandomFormulas formulas(seed);
    Sampled x = formulas.draw(3), y = formulas.draw(2);
    SCOPED_TRACE(concat(x.size, " and ", y.size));
    ASSERT_EQ(Size::parse(x.size.toString()), x.size);
    bool isAtMost = isKnownAtMost(y.size, x.size),
         vanishes = vanishesWith(x.size, y.size);
    Size common = gcdOf(x.size, y.size), largest = largestOver(x.size, 0, 3);
    proved += isAtMost && !x.size.isStatic() ? 1 : 0;
    for (size_t i = 0; i < formulas.points.size(); ++i) {
      const SymbolValues &point = formulas.points[i];
      ASSERT_EQ(x.size.evaluate(point), x.values[i]);
      ASSERT_EQ(x.size.with(point), x.values[i]);
      ASSERT_GE(largest.evaluate(point), x.values[i]);
      ASSERT_TRUE(!isAtMost || y.values[i] <= x.values[i]);
      ASSERT_TRUE(!vanishes || y.values[i] != 0 || x.values[i] == 0);
      ASSERT_TRUE(divides(common.evaluate(point), x.values[i]));
    }
  }
  EXPECT_GT(proved, 100);
}

TEST(Size, EqualPolynomialsAreOneFormula) {
  Size b = Size::symbol("b"), s = Size::symbol("s");
  EXPECT_EQ(b * (s - 1), s * b - b);
  EXPECT_EQ((b * s - b) / (s - 1), b);
  EXPECT_EQ((8 * s + 5) / 4, 2 * s + 1);
  EXPECT_EQ(gcdOf(6 * b * (s - 1), 4 * (s - 1)), 2 * s - 2);
  EXPECT_NE(b, s);
}

TEST(Size, AComparisonThatIsNotProvedBecomesACondition) {
  Size s = Size::symbol("s");
  SizeScope scope({{"s", 40}});
  EXPECT_TRUE(s > 0);
  EXPECT_TRUE(s % 4 < 4);
  EXPECT_THAT(scope.conditions(), testing::IsEmpty());
  EXPECT_TRUE(s < 64);
  EXPECT_FALSE(s < 16);
  EXPECT_THAT(scope.conditions(), testing::ElementsAre(63 - s, s - 16));
  std::set<Size> keys{s, 41, Size::symbol("b")};
  EXPECT_EQ(scope.conditions().size(), 2);
}

TEST(Size, AFormulaIsNoNumber) {
  EXPECT_THROW(requireStatic(2 * Size::symbol("s")), NeedsStaticSize);
}

TEST(Size, SymbolsFollowFromShapes) {
  Sizes sizes{Size::parse("a + b"), Size::parse("2 * a + 1"), 5};
  EXPECT_EQ(solveForSymbols(sizes, Shape{7, 9, 5}),
            (SymbolValues{{"a", 4}, {"b", 3}}));
  for (const Shape &numbers : {Shape{7, 8, 5}, Shape{4, 9, 5}, Shape{7, 9, 6}})
    EXPECT_EQ(solveForSymbols(sizes, numbers), std::nullopt);
}

TEST(Size, BadTextIsRefused) {
  for (const std::string &text : std::vector<std::string>{
           "", "a +", "a b", "min(a)", "root(a, 2)", "shard(a, 0, 1)", "@99",
           "99999999999999999999", std::string(200, '(')})
    EXPECT_THROW(Size::parse(text), Error) << text;
}

} // namespace
} // namespace distopt

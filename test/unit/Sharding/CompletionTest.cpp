#include "distopt/Sharding/Completion.h"

#include <gmock/gmock.h>

namespace distopt {
namespace completion_test {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr Axis kX{0, 1, 4};

/// Builds a graph of matrices, in which a node, its signature and its value
/// have the same number.
class Matrices {
public:
  Matrices() { graph.mesh = {{{"x", 4}}}; }

  int argument(const Shape &shape, const Axes &rows, const Axes &columns) {
    int node =
        add(Rule::elementwise(shape, 0, Rule::Linearity::None), {}, shape);
    graph.signatures[node].fixed = {DimLayout({{shape[0], rows}}),
                                    DimLayout({{shape[1], columns}})};
    graph.signatures[node].closed = {true, true};
    return node;
  }

  int activation(int input) {
    return add(Rule::elementwise(shapes[input], 1, Rule::Linearity::None),
               {input}, shapes[input]);
  }

  /// The matmul's factors are m, n and k, in that order.
  int matmul(int lhs, int rhs) {
    Shape shape{shapes[lhs][0], shapes[rhs][1]};
    Rule rule =
        Rule::einsum({{{'m', 'k'}, shapes[lhs]}, {{'k', 'n'}, shapes[rhs]}},
                     {{'m', 'n'}, shape}, Rule::Linearity::Separately);
    rule.heavy = true;
    return add(rule, {lhs, rhs}, shape);
  }

  std::vector<Axes> axesOf(int node) const {
    std::vector<Axes> axes;
    for (Completion all = completeSharding(graph);
         const DimLayout &factor : all.assignments[all.chosen[node]])
      axes.push_back(factor.axes());
    return axes;
  }

private:
  int add(const Rule &rule, const std::vector<int> &operands,
          const Shape &shape) {
    int number = std::ssize(shapes);
    graph.signatures.push_back(
        {rule, rule.unsharded(), std::vector<bool>(rule.factors.size())});
    graph.nodes.push_back({number, operands, {number}});
    graph.elementBytes.push_back(4);
    shapes.push_back(shape);
    return number;
  }

  ShardingGraph graph;
  std::vector<Shape> shapes;
};

TEST(Completion, FindsColumnThenRow) {
  Matrices program;
  int up = program.matmul(program.argument({8, 16}, {}, {}),
                          program.argument({16, 64}, {}, {kX}));
  int hidden = program.activation(up);
  int down = program.matmul(hidden, program.argument({64, 16}, {kX}, {}));
  EXPECT_THAT(program.axesOf(up),
              ElementsAre(IsEmpty(), ElementsAre(kX), IsEmpty()));
  EXPECT_THAT(program.axesOf(hidden), ElementsAre(IsEmpty(), ElementsAre(kX)));
  EXPECT_THAT(program.axesOf(down),
              ElementsAre(IsEmpty(), IsEmpty(), ElementsAre(kX)));
}

/// Both the batch and every weight are sharded over the one axis, as in FSDP.
std::vector<Axes> middleLayerOf(int64_t rows, int64_t width) {
  Matrices program;
  int value = program.argument({rows, width}, {kX}, {}), middle = 0;
  for (int layer = 0; layer < 5; ++layer) {
    int product =
        program.matmul(value, program.argument({width, width}, {kX}, {}));
    middle = layer == 2 ? product : middle;
    value = program.activation(product);
  }
  return program.axesOf(middle);
}

TEST(Completion, MovesWhicheverOfWeightsAndActivationsIsSmaller) {
  EXPECT_THAT(middleLayerOf(4096, 16),
              ElementsAre(ElementsAre(kX), IsEmpty(), IsEmpty()));
  EXPECT_THAT(middleLayerOf(16, 4096),
              ElementsAre(IsEmpty(), IsEmpty(), ElementsAre(kX)));
}

TEST(Completion, KeepsHeavyWorkShardedThoughGatheringIsCheaper) {
  Matrices program;
  int product = program.matmul(program.argument({1024, 4}, {}, {kX}),
                               program.argument({4, 1024}, {}, {}));
  EXPECT_THAT(program.axesOf(product),
              ElementsAre(IsEmpty(), IsEmpty(), ElementsAre(kX)));
}

TEST(Completion, LeavesUnannotatedWorkReplicated) {
  Matrices program;
  program.activation(program.argument({8, 8}, {kX}, {}));
  int product = program.matmul(program.argument({8, 8}, {}, {}),
                               program.argument({8, 8}, {}, {}));
  EXPECT_THAT(program.axesOf(product), testing::Each(IsEmpty()));
}

} // namespace completion_test
} // namespace distopt

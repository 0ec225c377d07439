#include "distopt/Plan/Plan.h"
#include "distopt/Plan/Pattern.h"
#include "test/unit/Fails.h"

namespace distopt {
namespace plan_test {

Plan parse(const std::string &text) { return Plan::parse(text, "plan.json"); }

std::string axesOf(const Plan &plan) {
  std::string names;
  for (const MeshAxis &axis : plan.mesh().axes)
    names += concat(axis.name, axis.size, " ");
  return names;
}

TEST(Plan, OrdersAxesByDefaultAndOnRequest) {
  std::string rest = R"("pp_config": {"split_spec": "layers"},
      "mp_config": {"parallelize_plan": {"up": "colwise"}}})";
  EXPECT_EQ(
      axesOf(parse(
          R"({"mesh": {"mp": 2, "pp": 3, "dp": 4}, "micro_batches": 5, )" +
          rest)),
      "dp4 pp3 mp2 mb5 ");
  EXPECT_EQ(axesOf(parse(R"({"mesh": {"dp": 4, "pp": 3}, )" + rest)),
            "pp3 dp4 ");
  EXPECT_EQ(
      axesOf(parse(R"({"mesh": {"dp": 4, "mp": 2}, "order": ["mp", "dp"], )" +
                   rest)),
      "mp2 dp4 ");
}

TEST(Plan, ReadsWhatPeopleWrite) {
  Plan plan = parse("\xef\xbb\xbf// A comment.\r\n"
                    R"({"mesh": {"dp": 2.0, "mp": "2"}, "pp_config": null,
      "mp_config": {"parallelize_plan": {"a": "ColWiseParallel", "b": {"style": "row_wise"}}},
      "optimizer": {"type": "AdamW", "betas": [0.5, 0.6]}})");
  EXPECT_EQ(plan.mesh().numRanks(), 4);
  EXPECT_EQ(plan.weightStyles[0].kind, WeightStyle::Kind::Colwise);
  EXPECT_EQ(plan.weightStyles[1].kind, WeightStyle::Kind::Rowwise);
  EXPECT_EQ(plan.training.optimizer->groups[0].beta2, 0.6);
  EXPECT_EQ(plan.training.optimizer->groups[0].weightDecay, 0.01);
  EXPECT_EQ(parse(plan.toJson()).toJson(), plan.toJson());
}

TEST(Plan, ReadsActionsAsPeopleWriteThem) {
  auto written = [](const std::string &lists) {
    return Plan::parse(
               concat(R"({"mesh": {"pp": 2}, "pp_config": {"schedule": )",
                      lists, "}}"),
               "plan.json")
        .toJson();
  };
  EXPECT_EQ(written(R"([[{"kind": "f", "chunk": 0.0, "micro_batch": "0"}],
                        [{"micro_batch": 0, "chunk": "1", "kind": "F"}]])"),
            written(R"([[{"kind": "F", "chunk": 0, "micro_batch": 0}],
                        [{"kind": "F", "chunk": 1, "micro_batch": 0}]])"));
}

TEST(Plan, WritesEveryStrategyBackAsItWasRead) {
  Plan plan = parse(R"({"mesh": {"sharding": 2, "ep": 2, "sep": 2, "mp": 2},
      "dp_config": {"sharding_level": "OS_G", "offload": true, "exclude_layer": "head", "reduce_dtype": "bfloat16"},
      "mp_config": {"sequence_parallel": true, "parallelize_plan": {
          "qkv": {"style": "packed_colwise", "parts": 3}, "gate_up": "PackedColwiseParallel",
          "head": ["colwise_gather_output", "SequenceParallelEnd"], "experts": "moe_tp_experts"}},
      "ep_config": {"experts": "experts"}, "sequence_dim": 0, "recompute": ["a", "b"],
      "precision": "f16", "clip_grad_norm": 0.5})");
  for (const Plan &each : {plan, parse(plan.toJson())}) {
    EXPECT_EQ(each.zero.level, 2);
    EXPECT_TRUE(each.zero.offload && each.sequenceParallel);
    EXPECT_THAT(each.zero.excluded, testing::ElementsAre("head"));
    std::string styles;
    for (const WeightStyle &style : each.weightStyles)
      styles += concat(style.name(), style.parts, " ");
    EXPECT_EQ(styles, "packed_colwise3 packed_colwise2 colwise1 ");
    EXPECT_EQ(each.sequenceStyles.at(0).name(), "sequence_parallel_end");
    EXPECT_THAT(each.experts, testing::ElementsAre("experts"));
    EXPECT_THAT(each.recomputed, testing::ElementsAre("a", "b"));
    EXPECT_EQ(each.sequenceDim, 0);
    EXPECT_EQ(each.training.precision, DType::F16);
    EXPECT_EQ(each.training.reductionType, DType::BF16);
    EXPECT_EQ(each.training.lossScale, 65536);
    EXPECT_EQ(each.training.clipNorm, 0.5);
  }
}

TEST(Plan, AcceptsTheSettingsOfAnAxisOfDegreeOne) {
  EXPECT_EQ(parse(R"({"mesh": {}, "dp_config": {"sharding_level": 3},
                      "pp_config": {"schedule": "zbv"}})")
                .toJson(),
            parse(R"({"mesh": {}})").toJson());
}

TEST(Plan, NamesThePlaceAndTheCause) {
  for (
      auto [text, message] :
      std::initializer_list<std::pair<const char *, const char *>>{
          {R"({"mesh": {"dp": 2)", "plan.json: error: parse error at line 1"},
          {"[]", "the plan must be an object"},
          {"{}", R"(needs a "mesh")"},
          {R"({"mesh": {}, "dp_confg": {}})", R"(did you mean "dp_config"?)"},
          {R"({"mesh": {"dp": 2, "dp": 4}})", R"("dp" appears twice)"},
          {R"({"mesh": {"dp": 0}})",
           "mesh.dp must be a whole number of at least 1, not 0"},
          {R"({"mesh": {"dp": 1.5}})", "mesh.dp must be a whole number"},
          {R"({"mesh": {"dp": 65536, "sharding": 65536}})", "limit"},
          {R"({"mesh": {"dp": 2}, "order": ["mp"]})",
           R"(leaves out the axis "dp")"},
          {R"({"mesh": {}, "cluster": "h10"})", R"(did you mean "h100")"},
          {R"({"mesh": {"pp": 2}, "pp_config": {"schedule": "zbh2"}})",
           R"(did you mean "zbh1"?)"},
          {R"({"mesh": {"pp": 2}, "pp_config": {"schedule": "zbv", "chunks_per_stage": 3}})",
           "chunks_per_stage is 3, but pp_config.schedule has 4 chunks on 2 "
           "stages"},
          {R"({"mesh": {"pp": 2}, "pp_config": {"schedule": [["F0"], ["F0"]]}})",
           R"(pp_config.schedule has "F0", which is not an action like)"},
          {R"({"mesh": {"pp": 2}, "pp_config": {"schedule": [[{"microbatch": 0}]]}})",
           R"(did you mean "micro_batch"?)"},
          {R"({"mesh": {"pp": 2}, "pp_config": {"schedule": [[], []]}})",
           "needs a list of actions for each stage"},
          {R"({"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"a": "colwize"}}})",
           R"(did you mean "colwise"?)"},
          {R"({"mesh": {}, "micro_batches": 2, "micro_batch_size": 2})",
           "cannot both"},
          {R"({"mesh": {"mp": 3}, "auto": {"devices": 8}})", "do not divide"},
          {R"({"mesh": {"tp": 2}})", R"(did you mean "mp"?)"},
          {R"({"mesh": {}, "optimizer": {}})", R"(such as {"type": "adamw"})"},
          {R"({"mesh": {}, "optimizer": {"type": "sgd", "groups": [{}, {}]}})",
           "several groups without params"},
          {R"({"auto": {}})", "auto.devices"},
          {R"({"mesh": {}, "precision": "f8"})",
           R"(precision must be "f32", "bf16" or "f16", not "f8")"},
          {R"({"mesh": {}, "precision": "bf16", "loss_scale": 8})",
           "loss_scale is only for f16, but precision is bf16"},
          {R"({"mesh": {}, "precision": "f16", "loss_scale": 0})",
           "loss_scale must be a number above 0"},
          {R"({"mesh": {}, "clip_grad_norm": -1})",
           "clip_grad_norm must be a number above 0"},
          {R"({"mesh": {}, "dp_config": {"reduce_dtype": "f16"}})",
           "needs the loss scaling of f16, but precision is f32"},
          {R"({"mesh": {}, "dp_config": {"sharding_level": "os_p"}})",
           R"(did you mean "os_g"?)"},
          {R"({"mesh": {}, "dp_config": {"sharding_level": 4}})",
           "sharding_level is past the limit of 3"},
          {R"({"mesh": {}, "recompute": true})", "recompute must be text"},
          {R"({"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"a": {"style": "colwise", "parts": 2}}}})",
           "a.parts is only for packed_colwise"},
          {R"({"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"a": ["colwise", "sequence_paralel_end"]}}})",
           R"(did you mean "sequence_parallel_end"?)"},
          {R"({"mesh": {}, "optimizer": {"type": "sgd", "eps": 1}})",
           R"(unknown key "eps")"},
          {R"({"mesh": {}, "optimizer": {"type": "adam", "betas": [0.9, 1]}})",
           "optimizer.betas[1] must be a number of at least 0 and below 1"},
          {R"({"mesh": {}, "optimizer": {"type": "sgd", "nesterov": true}})",
           "needs momentum"}})
    EXPECT_THAT([&] { parse(text); }, failsWith(message));
  EXPECT_THAT([] { parse(std::string(1'000'000, '[')); }, failsWith("limit"));
}

TEST(Pattern, AStarIsOnePart) {
  EXPECT_TRUE(matches("layers.*.mlp", "layers.12.mlp"));
  EXPECT_FALSE(matches("layers.*", "layers.12.mlp"));
  EXPECT_FALSE(isWithin("layers.12", "layers.1"));
  EXPECT_EQ(layerNumber("model.layers.12.mlp", "model.layers"), 12);
  EXPECT_FALSE(layerNumber("model.layers_norm.1", "model.layers"));
}

} // namespace plan_test
} // namespace distopt

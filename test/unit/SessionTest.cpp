// Hand-written bundles, for what the compiler does not produce by itself.

#include "distopt/Runtime/Session.h"
#include "Fails.h"
#include "distopt/Runtime/Checker.h"

namespace distopt {
namespace {

using testing::ElementsAre;

constexpr Axis kX{0, 1, 2};
constexpr Address kValue{Address::Base::Tensor, 0, 0},
    kFlag{Address::Base::Arena, 0, 0};

/// Adds its scalar to a float, and says whether that is still below 10.
void addAndCompare(std::byte *const *buffers, const int64_t *scalars, int64_t,
                   int64_t) {
  float &value = *reinterpret_cast<float *>(buffers[0]);
  value += static_cast<float>(scalars[0]);
  *buffers[1] = static_cast<std::byte>(value < 10);
}

Instruction add(Register scalar) {
  return {step::Launch{0, {kValue, kFlag}, {scalar}}};
}

/// Two ranks, with one tensor of two floats.
Bundle bundleOf(const Axes &cut, const Instructions &body) {
  Bundle bundle;
  bundle.manifest = {.target = "cpu",
                     .mesh = {{{"x", 2}}},
                     .tensors = {{.name = "value",
                                  .role = Role::Parameter,
                                  .layout = {{DimLayout({{2, cut}})}},
                                  .stages = {0},
                                  .written = true,
                                  .initializer = Initializer{}}},
                     .groups = {{kX}},
                     .kernels = {{"add"}},
                     .programs = {{{{0, 2}}, {{"main", 3, body}}, 256}}};
  bundle.manifest =
      Manifest::fromJson(bundle.manifest.toJson(), "manifest.json");
  bundle.files[Bundle::kConstantsFile] = serializeSafetensors({});
  bundle.cpuKernels = {addAndCompare};
  bundle.cpuCode = std::make_shared<int>();
  return bundle;
}

std::vector<double> afterAStep(const Instructions &body) {
  Session session(bundleOf({kX}, body), "cpu");
  session.step();
  HostTensor value = session.read(session.tensor("value"));
  return {value[0], value[1]};
}

Instruction coordinateInto(Register result) {
  return {step::BlockOffset{result, {2, {kX}}}};
}

TEST(Session, RunsCountedLoopsWithScalars) {
  EXPECT_THAT(afterAStep({coordinateInto(0),
                          {step::For{1, 4, {{step::Add{2, 0, 1}}, add(2)}}}}),
              ElementsAre(6, 10));
}

TEST(Session, RunsControlFlowThatDependsOnData) {
  Instructions start{coordinateInto(0), {step::Constant{1, 3}}, add(0)};
  Instructions loop = start, branch = start;
  loop.push_back({step::While{kFlag, {add(1)}}});
  EXPECT_THAT(afterAStep(loop), ElementsAre(12, 10));
  branch.insert(
      branch.end(),
      {add(1), add(1), add(1), {step::If{kFlag, {add(1)}, {add(0)}}}});
  EXPECT_THAT(afterAStep(branch), ElementsAre(12, 11));
}

TEST(Session, AFailureOnOneRankStopsThoseThatWaitForIt) {
  step::Collective sum{.count = 1, .from = kValue, .to = kFlag};
  Bundle bundle = bundleOf({kX}, {{sum}});
  std::vector<Program> &programs = bundle.manifest.programs;
  programs[0].ranks = {{0, 1}};
  programs.push_back({{{1, 1}}, {{"main", 0, {{step::Launch{7}}}}}, 256});
  Session session(std::move(bundle), "cpu");
  EXPECT_THAT([&] { session.step(); },
              failsWith("rank 1: the bundle has no kernel"));
  EXPECT_THAT([&] { session.step(); }, failsWith("earlier failure"));
}

TEST(Session, RefusesIndicesOutOfRange) {
  Bundle bundle = bundleOf({}, {});
  TensorInfo &tensor = bundle.manifest.tensors[0];
  tensor.type = DType::I32;
  tensor.bound = 5;
  tensor.ignored = -100;
  Session session(std::move(bundle), "cpu");
  auto write = [&](std::vector<int32_t> ids) {
    session.write(session.tensor("value"), std::as_bytes(std::span(ids)));
  };
  write({4, -100});
  EXPECT_THAT([&] { write({0, 5}); },
              failsWith(R"(element 1 of "value" is 5)"));
  EXPECT_EQ(session.read(session.tensor("value"))[0], 4);
}

void check(const Instructions &subjectBody, const Instructions &referenceBody) {
  Session subject(bundleOf({}, subjectBody), "cpu"),
      reference(bundleOf({}, referenceBody), "cpu");
  Checker(subject, reference).step();
}

TEST(Checker, CatchesWrongValuesAndUnequalReplicas) {
  Instructions addOne{{step::Constant{0, 1}}, add(0)},
      addTwo{{step::Constant{0, 2}}, add(0)};
  EXPECT_NO_THROW(check(addOne, addOne));
  EXPECT_THAT(
      [&] { check(addTwo, addOne); },
      failsWith(R"("value" differs from one device's at [0]: 2 against 1)"));
  EXPECT_THAT([&] { check({coordinateInto(0), add(0)}, {}); },
              failsWith("ranks 0 and 1 hold different copies"));
}

TEST(Manifest, RefusesOtherVersionsAndDamage) {
  EXPECT_THAT([] { Manifest::fromJson(R"({"format_version": 2})", "m"); },
              failsWith("format_version is 2"));
  EXPECT_THAT([] { Manifest::fromJson(R"({"format_version": 1})", "m"); },
              failsWith("damaged"));
}

} // namespace
} // namespace distopt

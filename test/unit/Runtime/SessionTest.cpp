// Hand-written bundles, with faults that the compiler does not produce.

#include "distopt/Runtime/Session/Session.h"
#include "distopt/Runtime/Session/Checker.h"
#include "test/unit/Fails.h"

namespace distopt {
namespace session_test {

constexpr Axis kX{0, 1, 2};
constexpr Address kValue{Address::Base::Tensor, 0, 0},
    kTemporary{Address::Base::Arena, 0, 0};

void addScalar(std::byte *const *buffers, const int64_t *scalars, int64_t,
               int64_t) {
  *reinterpret_cast<float *>(buffers[0]) += static_cast<float>(scalars[0]);
}

Instruction add(Register scalar) {
  return {instr::Launch{0, {kValue}, {scalar}}};
}

/// Two ranks, with one tensor of two floats.
Bundle bundleOf(const Axes &axes, const Instructions &body) {
  Bundle bundle;
  bundle.manifest = {.target = "cpu",
                     .mesh = {{{"x", 2}}},
                     .tensors = {{.name = "value",
                                  .role = Role::Parameter,
                                  .layout = {{DimLayout({{2, axes}})}},
                                  .stages = {0},
                                  .written = true,
                                  .initializer = Initializer{}}},
                     .groups = {{kX}},
                     .kernels = {{"add"}},
                     .programs = {{{{0, 2}}, {{"main", 3, body}}, 256}}};
  bundle.manifest =
      Manifest::fromJson(bundle.manifest.toJson(), "manifest.json");
  bundle.files[Bundle::kConstantsFile] = serializeSafetensors({});
  bundle.cpuKernels = {addScalar};
  bundle.cpuCode = std::make_shared<int>();
  return bundle;
}

Instruction coordinateInto(Register result) {
  return {instr::BlockOffset{result, {2, {kX}}}};
}

TEST(Session, AFailureOnOneRankStopsThoseThatWaitForIt) {
  instr::Collective sum{.count = 1, .from = kValue, .to = kTemporary};
  Bundle bundle = bundleOf({kX}, {{sum}});
  std::vector<Program> &programs = bundle.manifest.programs;
  programs[0].ranks = {{0, 1}};
  programs.push_back({{{1, 1}}, {{"main", 0, {{instr::Launch{7}}}}}, 256});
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
  Instructions addOne{{instr::Constant{0, 1}}, add(0)},
      addTwo{{instr::Constant{0, 2}}, add(0)};
  EXPECT_NO_THROW(check(addOne, addOne));
  EXPECT_THAT(
      [&] { check(addTwo, addOne); },
      failsWith(R"("value" differs from one device's at [0]: 2 against 1)"));
  EXPECT_THAT([&] { check({coordinateInto(0), add(0)}, {}); },
              failsWith("ranks 0 and 1 hold different copies"));
}

TEST(Checker, CatchesALostUpdateOfALargeWeight) {
  Session subject(bundleOf({}, {}), "cpu");
  Session reference(bundleOf({}, {{instr::Constant{0, 1}}, add(0)}), "cpu");
  std::array weights{1e5F, 1e5F};
  subject.write(subject.tensor("value"), std::as_bytes(std::span(weights)));
  EXPECT_THAT([&] { Checker(subject, reference).step(); },
              failsWith("100000 against 100001"));
}

TEST(Manifest, RefusesOtherVersionsAndDamage) {
  EXPECT_THAT([] { Manifest::fromJson(R"({"format_version": 3})", "m"); },
              failsWith("format_version is 3"));
  EXPECT_THAT([] { Manifest::fromJson(R"({"format_version": 1})", "m"); },
              failsWith("damaged"));
}

} // namespace session_test
} // namespace distopt

// Damages compiled programs at random. The verifier must reject each that is
// wrong; one that it accepts must still finish, with the same result bit for
// bit.

#include "distopt/Api/Compiler.h"
#include "distopt/Runtime/Session/Session.h"
#include "distopt/Support/Error.h"
#include "distopt/Verifier/Verifier.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <random>

namespace distopt {
namespace {

/// Six layers, each of which also reads the first one's result.
std::string model() {
  std::string arguments, body, type = "tensor<12x4xf32>";
  for (int layer = 0; layer < 6; ++layer) {
    std::string module = concat(R"( {nn.module = "layers.)", layer, R"("} : )");
    arguments += concat(
        ", %w", layer,
        R"(: tensor<4x4xf32> {dist.role = "parameter", dist.name = "layers.)",
        layer, R"(.weight", dist.init = {deviation = 0.5}})");
    body +=
        concat("%y", layer, R"( = nn.matmul "mk,nk->mn" %x)", layer, ", %w",
               layer, module, "(", type, ", tensor<4x4xf32>) -> ", type, "\n%t",
               layer, " = nn.tanh %y", layer, module, type, "\n%x", layer + 1,
               " = nn.add %t", layer, ", %t0", module, type, "\n");
  }
  return concat("func.func @main(%x0: ", type, arguments,
                ") -> tensor<f32> {\n", body,
                "%loss = nn.reduce sum %x6 over [0, 1] : ", type,
                " -> tensor<f32>\nreturn %loss : tensor<f32>\n}");
}

Bundle compile(const std::string &pipeline) {
  std::string plan = concat(
      R"({"micro_batches": 5, "dp_config": {"sharding_level": 2}, "optimizer": {"type": "sgd"}, )",
      pipeline, "}");
  return Compiler{.plan = Plan::parse(plan, "plan")}.compile(
      {model(), "model"});
}

std::vector<std::byte> outcomeOfAStep(Bundle bundle) {
  std::string backend = bundle.manifest.target;
  Session session(std::move(bundle), backend);
  session.step();
  std::vector<std::byte> all;
  for (const TensorInfo &tensor : session.manifest().tensors)
    if (tensor.role == Role::Parameter || tensor.role == Role::Result)
      std::ranges::copy(session.read(tensor).data, std::back_inserter(all));
  return all;
}

/// Returns the verifier's objection, which is empty if it accepts the programs.
std::string objectionTo(const Manifest &manifest) {
  try {
    verifyPrograms(manifest);
    return "";
  } catch (const Error &error) {
    return error.what();
  }
}

bool isAccepted(const Manifest &manifest) {
  return objectionTo(manifest).empty();
}

struct Spot {
  Function *function;
  Instructions *body;
  ptrdiff_t index;

  Instructions::iterator at() const { return body->begin() + index; }
  template <typename Step>
  Step *as() const {
    return std::get_if<Step>(&at()->op);
  }
};

void addSpots(Function &function, Instructions &body,
              std::vector<Spot> &spots) {
  for (ptrdiff_t index = 0; index < std::ssize(body); ++index) {
    spots.push_back({&function, &body, index});
    for (const Instructions *inner : bodiesOf(body[index]))
      addSpots(function, const_cast<Instructions &>(*inner), spots);
  }
}

std::vector<Spot> spotsOf(Bundle &bundle) {
  std::vector<Spot> spots;
  for (Program &program : bundle.manifest.programs)
    for (Function &function : program.functions)
      addSpots(function, function.body, spots);
  return spots;
}

class Damage : public testing::TestWithParam<const char *> {
protected:
  static constexpr int kTrials = 40;

  /// Calls `judge` with copies of the bundle, each edited at a spot that
  /// `suits`.
  template <typename Suits, typename Edit, typename Judge>
  void damage(Suits suits, Edit edit, Judge judge) {
    ASSERT_TRUE(isAccepted(valid.manifest));
    for (int trial = 0; trial < kTrials; ++trial) {
      SCOPED_TRACE(trial);
      Bundle bundle = valid;
      std::vector<Spot> spots = spotsOf(bundle);
      std::erase_if(spots, std::not_fn(suits));
      ASSERT_FALSE(spots.empty());
      edit(spots[random() % spots.size()]);
      judge(bundle);
    }
  }

  static void erase(const Spot &spot) { spot.body->erase(spot.at()); }
  static void repeat(const Spot &spot) {
    spot.body->insert(spot.at(), Instruction(*spot.at()));
  }
  static void expectRejected(const Bundle &bundle) {
    EXPECT_FALSE(isAccepted(bundle.manifest));
  }

  Bundle valid = compile(GetParam());
  // NOLINTNEXTLINE(bugprone-random-generator-seed): the trials are to repeat.
  std::mt19937 random{1};
};

TEST_P(Damage, SwappedTransfers) {
  auto nextOfItsKind = [](const Spot &spot) {
    return std::find_if(spot.at() + 1, spot.body->end(),
                        [&](const Instruction &other) {
                          return other.op.index() == spot.at()->op.index();
                        });
  };
  std::vector<std::byte> expected = outcomeOfAStep(valid);
  int rejected = 0;
  damage(
      [&](const Spot &spot) {
        return (spot.as<instr::Group>() || spot.as<instr::Transfer>()) &&
               nextOfItsKind(spot) != spot.body->end();
      },
      [&](const Spot &spot) { std::iter_swap(spot.at(), nextOfItsKind(spot)); },
      [&](const Bundle &bundle) {
        if (isAccepted(bundle.manifest))
          EXPECT_EQ(outcomeOfAStep(bundle), expected);
        else
          ++rejected;
      });
  EXPECT_GT(rejected, kTrials / 2);
}

TEST_P(Damage, ADroppedSend) {
  damage(
      [](const Spot &spot) {
        return spot.as<instr::Transfer>() && spot.as<instr::Transfer>()->isSend;
      },
      erase, expectRejected);
}

TEST_P(Damage, AMissingEvent) {
  // A task's every call needs its fork and its join.
  damage(
      [](const Spot &spot) {
        return spot.as<instr::Event>() && spot.function->microBatch;
      },
      erase, expectRejected);
}

TEST_P(Damage, ADoubledAccumulation) {
  std::vector<std::byte> expected = outcomeOfAStep(valid);
  damage(
      [](const Spot &spot) {
        return spot.as<instr::Launch>() &&
               !spot.function->name.starts_with("forward") &&
               std::ranges::any_of(
                   spot.function->accumulators, [&](const Address &sum) {
                     return std::ranges::count(
                                spot.as<instr::Launch>()->buffers, sum) != 0;
                   });
      },
      repeat,
      [&](const Bundle &bundle) {
        expectRejected(bundle);
        EXPECT_NE(outcomeOfAStep(bundle), expected);
      });
}

TEST_P(Damage, ATaskThatIsRepeatedOrLeftOut) {
  auto isTask = [&](const Spot &spot) {
    return spot.as<instr::Call>() && !spot.as<instr::Call>()->scalars.empty();
  };
  std::vector<std::byte> expected = outcomeOfAStep(valid);
  for (auto *edit : {erase, repeat})
    damage(isTask, edit, [&](const Bundle &bundle) {
      if (isAccepted(bundle.manifest))
        EXPECT_EQ(outcomeOfAStep(bundle), expected);
    });
}

INSTANTIATE_TEST_SUITE_P(
    Schedules, Damage,
    testing::Values(
        R"("mesh": {"dp": 2, "pp": 3}, "pp_config": {"split_spec": "layers"})",
        R"("mesh": {"dp": 2, "pp": 2}, "pp_config": {"split_spec": "layers", "schedule": "interleaved"})",
        R"("mesh": {"dp": 2, "pp": 3}, "pp_config": {"split_spec": "layers", "schedule": "zbv"})"));

/// Returns whether the bundle gives `expected` over the CUDA mocks, with its
/// calls as late as they may be and as early.
bool survivesTheMocks(const Bundle &bundle,
                      const std::vector<std::byte> &expected) {
  return std::ranges::all_of(std::array{"0", "1"}, [&](const char *early) {
    setenv("DISTOPT_MOCK_EARLY_CALLS", early, /*overwrite=*/1);
    try {
      return outcomeOfAStep(bundle) == expected;
    } catch (const Error &) {
      return false;
    }
  });
}

class EachWait : public testing::TestWithParam<const char *> {};

TEST_P(EachWait, IsMissedByTheMocksIfByTheVerifier) {
  Path mocks = std::filesystem::read_symlink("/proc/self/exe").parent_path() /
               "mocks/libdistopt-mocks.so";
  if (!std::filesystem::exists(mocks))
    GTEST_SKIP() << "built without the CUDA toolkit";
  // The mocks are loaded before the back end, so their symbols win.
  ASSERT_NE(dlopen(mocks.c_str(), RTLD_NOW | RTLD_GLOBAL), nullptr);

  Plan plan = Plan::parse(
      concat(R"({"optimizer": {"type": "sgd", "lr": 0.1}, )", GetParam(), "}"),
      "plan");
  auto compileIt = [&] {
    return Compiler{.plan = plan, .target = "cuda"}.compile({model(), "model"});
  };
  Bundle valid = compileIt();
  plan.overlap = false;
  std::vector<std::byte> expected = outcomeOfAStep(compileIt());
  ASSERT_TRUE(survivesTheMocks(valid, expected));

  int races = 0;
  for (size_t number = 0; number < spotsOf(valid).size(); ++number) {
    Bundle bundle = valid;
    Spot spot = spotsOf(bundle)[number];
    if (!spot.as<instr::Event>() || spot.as<instr::Event>()->isRecord)
      continue;
    spot.body->erase(spot.at());
    std::string objection = objectionTo(bundle.manifest);
    SCOPED_TRACE(concat(spot.function->name, " ", spot.index, ": ", objection));
    // The other objections are to what only a captured graph needs.
    bool isRace = objection.find("no event orders") != std::string::npos;
    if (isRace || objection.empty()) {
      EXPECT_NE(survivesTheMocks(bundle, expected), isRace);
    }
    races += isRace ? 1 : 0;
  }
  EXPECT_GE(races, 4);
}

INSTANTIATE_TEST_SUITE_P(
    Plans, EachWait,
    testing::Values(
        R"("mesh": {"dp": 2}, "dp_config": {"bucket_bytes": 128})",
        R"("mesh": {"dp": 2}, "dp_config": {"bucket_bytes": 128, "sharding_level": 3})",
        R"("mesh": {"pp": 2}, "micro_batches": 4, "pp_config": {"split_spec": "layers"})"));

} // namespace
} // namespace distopt

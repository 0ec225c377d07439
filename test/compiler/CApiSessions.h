#ifndef DISTOPT_TEST_COMPILER_CAPISESSIONS_H
#define DISTOPT_TEST_COMPILER_CAPISESSIONS_H

#include "distopt-c/distopt.h"

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace distopt::c_api_test {

/// The loss is the sum of `w * x`, so the gradient is the sum of the rows.
constexpr const char *kProgram = R"(
func.func @main(%w: tensor<2xf32> {dist.name = "w", dist.role = "parameter"},
                %x: tensor<?x2xf32> {dist.name = "x", dist.role = "input"})
    -> (tensor<f32> {dist.name = "loss"}) {
  %0 = nn.matmul "mk,k->m" %x, %w : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?xf32>
  %1 = nn.reduce sum %0 over [0] : tensor<?xf32> -> tensor<f32>
  return %1 : tensor<f32>
})";
constexpr const char *kTraining =
    R"({"mesh": {"dp": 2}, "optimizer": {"type": "sgd", "lr": 1}})";
constexpr const char *kSharded = R"({"mesh": {"dp": 2},
  "dp_config": {"sharding_level": 3}, "optimizer": {"type": "sgd", "lr": 1}})";

using Floats = std::vector<float>;
using BundleHandle = std::shared_ptr<DistOptBundle>;
using SessionHandle = std::shared_ptr<DistOptSession>;

inline std::string messageOf(DistOptError *error) {
  std::string message = distoptErrorMessage(error);
  distoptErrorDestroy(error);
  return message;
}

inline void succeed(DistOptError *error) {
  if (error)
    throw std::runtime_error(messageOf(error));
}

inline BundleHandle compile(const char *plan, const char *shape = "x:2x2",
                            int toBeSaved = 0) {
  DistOptCompileOptions options{
      .shapes = &shape, .numShapes = 1, .toBeSaved = toBeSaved};
  DistOptBundle *bundle = nullptr;
  succeed(distoptCompile(kProgram, nullptr, plan, nullptr, &options, &bundle));
  return {bundle, distoptBundleDestroy};
}

inline void write(const SessionHandle &session, const char *name,
                  const Floats &values) {
  succeed(distoptSessionWrite(session.get(), name, values.data(),
                              values.size() * sizeof(float)));
}

inline Floats read(const SessionHandle &session, const char *name,
                   size_t count) {
  Floats values(count);
  succeed(distoptSessionRead(session.get(), name, values.data(),
                             count * sizeof(float)));
  return values;
}

inline SessionHandle start(const BundleHandle &bundle,
                           DistOptJob *job = nullptr) {
  DistOptSession *started = nullptr;
  DistOptError *error =
      distoptSessionStart(bundle.get(), "cpu", job, nullptr, &started);
  distoptJobDestroy(job);
  succeed(error);
  SessionHandle session(started, distoptSessionDestroy);
  write(session, "w", {10, 20});
  return session;
}

inline SessionHandle startBeside(const BundleHandle &bundle,
                                 const SessionHandle &home, int evaluates) {
  DistOptSession *session = nullptr;
  succeed(
      distoptSessionStartBeside(bundle.get(), home.get(), evaluates, &session));
  return {session, distoptSessionDestroy};
}

inline float step(const SessionHandle &session, const Floats &x) {
  write(session, "x", x);
  succeed(distoptSessionStep(session.get()));
  return read(session, "loss", 1)[0];
}

inline Floats train(const SessionHandle &session) {
  step(session, {1, 2, 3, 4});
  return read(session, "w", 2);
}

} // namespace distopt::c_api_test

#endif // DISTOPT_TEST_COMPILER_CAPISESSIONS_H

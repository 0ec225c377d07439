#ifndef DISTOPT_PLAN_STYLES_H
#define DISTOPT_PLAN_STYLES_H

#include <cstdint>
#include <string>

/// A style is an entry of `mp_config.parallelize_plan`, as a `ParallelStyle` is
/// of PyTorch's.
namespace distopt {

/// How tensor parallelism shards the weights that a pattern names. `Colwise`
/// and `Rowwise` are Megatron's column-parallel and row-parallel layers.
struct WeightStyle {
  enum class Kind : uint8_t { Colwise, Rowwise, Replicate, Expertwise };

  std::string pattern;
  Kind kind = Kind::Replicate;
  /// The number of equal parts of a fused projection, each of which is sharded.
  int64_t parts = 1;

  /// Returns the style's name as a plan writes it.
  std::string name() const;
};

/// What sequence parallelism does to the sequence where it enters and leaves
/// the modules that a pattern names.
struct SequenceStyle {
  enum class Change : uint8_t { None, Split, Gather };

  std::string pattern;
  Change input = Change::None;
  Change output = Change::None;

  std::string name() const;
};

} // namespace distopt

#endif // DISTOPT_PLAN_STYLES_H

#ifndef DISTOPT_PROGRAM_ATTENTION_H
#define DISTOPT_PROGRAM_ATTENTION_H

#include "distopt/Program/Routine.h"
#include "distopt/Sharding/Layout.h"

#include <array>

namespace distopt {

/// The diagonals of a matrix of scores that are visible. Query `s` sees key `t`
/// if `t - s` is from `least` to `most`. A causal mask has a `most` of 0, and a
/// sliding window of 4 keys also has a `least` of -3.
struct Band {
  static constexpr int64_t kOpen = int64_t{1} << 60;

  bool isOpen() const { return least == -kOpen && most == kOpen; }
  /// The band as queries see it that start `offset` positions after the keys.
  Band shifted(int64_t offset) const;
  /// The same band, with each side left open that hides nothing from a matrix
  /// of that size.
  Band within(Size queries, Size keys) const;
  /// The keys that any of `queries` sees, among the first `keys`.
  Interval keysOf(Interval queries, int64_t keys) const;
  /// Counts the visible scores of a matrix.
  Size count(Size queries, Size keys) const;

  auto operator<=>(const Band &) const = default;

  int64_t least = -kOpen, most = kOpen;
};

/// Reads the routines `attention` and `attention_gradient`. For each query:
///
///   score  = scale * dot(query, key)
///   score  = cap * tanh(score / cap)                  if there is a cap
///   score  = (score + bias) - shift                   in that order, in f32
///   lse    = log(sum(exp(score)))                     over the visible keys
///   output = sum(exp(score - lse) * value)
///
/// A key is visible if the band, the documents, `valid_keys` and the mask all
/// allow it. A query that sees no key, or only scores of -inf, has an output of
/// zeros and an `lse` of -inf. Neighbouring query heads share a key head.
///
/// The gradient takes `output` and `lse` as they are given. They may be those
/// of a softmax over more keys, of which the call then does its part.
class AttentionRoutine {
public:
  static constexpr std::string_view kForward = "attention",
                                    kBackward = "attention_gradient";

  /// In the shapes, B is the batch, S the queries, T the keys, H and G the
  /// heads of queries and of keys, and D and E the widths.
  enum Operand : uint8_t {
    Query,          // [B, S, H, D]
    Key,            // [B, T, G, D]
    Value,          // [B, T, G, E]
    Output,         // [B, S, H, E], of the query's type or f32
    LogSumExp,      // [B, H, S] of f32
    QueryDocuments, // [B, S] of i64, optional
    KeyDocuments,   // [B, T] of i64, with the queries' documents
    ValidKeys,      // [B, T] of bool, optional
    Mask,           // [B, H, S, T] of bool, optional
    Bias,           // [B, H, S, T] of the query's type or f32, optional
    Shift,          // [B, H, S] of f32, optional
    OutputGradient, // [B, S, H, E]
    QueryGradient,  // The three gradients have the query's type or f32.
    KeyGradient,
    ValueGradient,
  };
  static constexpr std::array kOperandNames{
      "query",          "key",          "value",
      "output",         "lse",          "query_documents",
      "key_documents",  "valid_keys",   "mask",
      "bias",           "shift",        "output_gradient",
      "query_gradient", "key_gradient", "value_gradient"};

  static bool isNamed(std::string_view name) {
    return name == kForward || name == kBackward;
  }

  /// The attributes are `scale`, and optionally `cap`, the band's `least` and
  /// `most`, and an `offset` by which the band is shifted. Throws an `Error` if
  /// the views do not fit together.
  explicit AttentionRoutine(Routine routine);

  bool has(Operand operand) const { return numbers[operand].has_value(); }
  /// The operand's number among the call's views.
  size_t numberOf(Operand operand) const { return numbers[operand].value(); }
  const Routine::View &view(Operand operand) const {
    return routine.views[numberOf(operand)];
  }
  DType type() const { return view(Query).type; }
  /// Counts two products for each visible score, or five in the gradient.
  /// Scores count in whole squares of `tile` queries and keys.
  int64_t flops(int64_t tile = 1) const;

  Routine routine;
  bool isBackward = false;
  int64_t batch = 1, queries = 1, keys = 1, heads = 1, keyHeads = 1, width = 1,
          valueWidth = 1;
  double scale = 1;
  std::optional<double> cap;
  /// The band is already shifted by the offset.
  Band band;

private:
  void requireViews() const;

  std::array<std::optional<size_t>, kOperandNames.size()> numbers;
};

} // namespace distopt

#endif // DISTOPT_PROGRAM_ATTENTION_H

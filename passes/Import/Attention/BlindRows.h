#ifndef DISTOPT_PASSES_IMPORT_ATTENTION_BLINDROWS_H
#define DISTOPT_PASSES_IMPORT_ATTENTION_BLINDROWS_H

#include "ScoreSteps.h"

namespace distopt {

/// Builds what a written-out attention gives for the queries that see no key,
/// where `nn.attention` gives zeros. Those rows have a log-sum-exp of -inf.
class BlindRows {
public:
  BlindRows(const nn::Attention &attention, nn::Expr lse);

  nn::Expr mendOutput(nn::Expr output, BlindQuery blind) const;
  /// Adds what the values' mean contributes to their gradient.
  nn::Expr mendValueGradient(nn::Expr gradient) const;

private:
  nn::Expr wide(nn::Attention::Role role) const {
    return isBlind.with(attention[role]).convert(attention.computeType());
  }
  /// Divides by the number of keys.
  nn::Expr perKey(nn::Expr total) const {
    return total / attention.sizeOf('t');
  }

  const nn::Attention &attention;
  int64_t rows;
  nn::Expr isBlind;
  /// The output's shape, with its heads as the key heads and their groups.
  Sizes grouped;
};

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_ATTENTION_BLINDROWS_H

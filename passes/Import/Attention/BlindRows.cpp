#include "BlindRows.h"

#include "distopt/NN/EinsumSpec.h"

using distopt::nn::Attention;
using distopt::nn::Expr;

namespace distopt {

BlindRows::BlindRows(const Attention &attention, Expr lse)
    : attention(attention), rows(attention.batchRank()),
      isBlind(nn::swapDims(lse.compare(nn::Comparison::eq, -HUGE_VAL), rows)
                  .repeat(attention.shapeOf(Attention::Output), rows + 2)),
      grouped(attention.shapeOf(Attention::Output)) {
  grouped[rows + 1] /= attention.sizeOf('g');
  grouped.insert(grouped.begin() + rows + 1, attention.sizeOf('g'));
}

Expr BlindRows::mendOutput(Expr output, BlindQuery blind) const {
  if (blind == BlindQuery::Zeros)
    return output;
  if (blind == BlindQuery::NotANumber)
    return isBlind.select(output.like(NAN), output);
  Expr values = wide(Attention::Value), mean = perKey(values.sum(rows));
  Expr uniform = mean.repeat(grouped, {rows, rows + 2});
  if (blind == BlindQuery::MeanWithGradient) {
    // To first order in the scores, the output is linear in them. That term is
    // worth nothing, but has the gradient that the scores get.
    std::string b = nn::EinsumSpec::leadingLetters(rows);
    Expr centred = (values - mean.repeat(values.shape(), rows))
                       .apply<nn::StopGradientOp>();
    Expr slopes =
        wide(Attention::Key)
            .matmul(nn::EinsumSpec::join(b + "tuv", b + "tuw", b + "uvw"),
                    centred);
    Sizes ofQueries = grouped;
    ofQueries.back() = attention.sizeOf('d');
    Expr linear =
        wide(Attention::Query)
            .reshape(ofQueries)
            .matmul(nn::EinsumSpec::join(b + "suxv", b + "uvw", b + "suxw"),
                    perKey(slopes * attention.scale));
    uniform = uniform + (linear - linear.apply<nn::StopGradientOp>());
  }
  return isBlind.select(uniform.reshape(output.shape()), output);
}

Expr BlindRows::mendValueGradient(Expr gradient) const {
  Expr total = wide(Attention::OutputGradient)
                   .onlyWhere(isBlind)
                   .reshape(grouped)
                   .sum({rows, rows + 2});
  return gradient + perKey(total).repeat(gradient.shape(), rows);
}

} // namespace distopt

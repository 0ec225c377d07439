#ifndef DISTOPT_PASSES_IMPORT_ATTENTION_SCORELAYOUT_H
#define DISTOPT_PASSES_IMPORT_ATTENTION_SCORELAYOUT_H

#include "distopt/NN/Expr.h"

namespace distopt {

/// Where a tensor's dims lie in the scores, whatever transposes and reshapes
/// have come between. Each dim has its stride in scores of `[B..., H, S, T]`,
/// so the keys have a stride of 1, and a dim of size 1 has 0.
using ScoreStrides = Sizes;

/// The sizes of an attention, as its product of queries and keys gives them. It
/// converts between the layouts of the program's tensors and of `nn.attention`.
class ScoreLayout {
public:
  /// Reads a product whose operand `keySide` is the keys. The longest dim that
  /// only the queries have is their sequence, and the others group their heads.
  static std::optional<ScoreLayout> of(nn::MatmulOp product, unsigned keySide);

  /// Returns the strides of the result of a view.
  static std::optional<ScoreStrides> throughView(mlir::Operation *view,
                                                 const ScoreStrides &operand);
  static std::optional<int64_t> keyDimOf(const ScoreStrides &strides);

  /// Returns a tensor of the scores' size as `[B..., H, S, columns]`.
  nn::Expr asScores(nn::Expr tensor, const ScoreStrides &strides) const;
  /// The inverse of `asScores`, for a tensor of `shape`.
  static nn::Expr fromScores(nn::Expr scores, const Sizes &shape,
                             const ScoreStrides &strides);

  /// Another tensor of a matmul with the scores. It is like the queries,
  /// `[B..., H, S, width]`, or like the keys, `[B..., G, T, width]`.
  struct Side {
    bool isOfKeys = false;
    /// The tensor's dims in that order, and its shape when they are merged.
    llvm::SmallVector<int64_t> order;
    Sizes shape;

    nn::Expr arrange(nn::Expr tensor) const {
      return tensor.transpose(order).reshape(shape);
    }
    /// The inverse of `arrange`, for a tensor whose own shape is `own`.
    nn::Expr restore(nn::Expr arranged, const Sizes &own) const;
  };
  /// Describes tensor `other` of a matmul whose tensor `scores` has `strides`.
  /// The tensors are numbered from 0, the left operand, to 2, the result.
  std::optional<Side> sideOf(nn::MatmulOp op, unsigned scores,
                             const ScoreStrides &strides, unsigned other) const;

  Sizes batch;
  Size keyHeads = 1, groupSize = 1, queries = 1, keys = 1;
  ScoreStrides productStrides;
};

} // namespace distopt

#endif // DISTOPT_PASSES_IMPORT_ATTENTION_SCORELAYOUT_H

#ifndef DISTOPT_NN_ATTENTION_H
#define DISTOPT_NN_ATTENTION_H

#include "distopt/NN/Expr.h"
#include "distopt/Program/Attention.h"

namespace distopt::nn {

/// The parts of an `nn.attention` or an `nn.attention_gradient`, from which
/// passes build changed ones. The op's description says what each means.
struct Attention {
  enum Role : uint8_t {
    Query,
    Key,
    Value,
    Output,
    OutputGradient,
    Lse,
    QueryDocuments,
    KeyDocuments,
    ValidKeys,
    Mask,
    Bias,
    Gain,
    Shift,
    Sinks,
    DropoutMask,
  };

  /// A tensor's keyword, and its dims. `b` stands for any number of batch dims,
  /// `h` and `g` for the heads of queries and keys, `s` for the queries, `u`
  /// for the keys, and `d` and `e` for the widths. `t` counts the keys in a
  /// mask, which under a ring has those of all ranks.
  struct Form {
    llvm::StringLiteral name, dims;
  };
  static constexpr auto kForms =
      std::to_array<Form>({{"query", "bshd"},
                           {"key", "bugd"},
                           {"value", "buge"},
                           {"output", "bshe"},
                           {"output_gradient", "bshe"},
                           {"lse", "bhs"},
                           {"query_documents", "bs"},
                           {"key_documents", "bt"},
                           {"valid_keys", "bt"},
                           {"mask", "bhst"},
                           {"bias", "bhst"},
                           {"gain", "bhst"},
                           {"shift", "bhs"},
                           {"sinks", "bh"},
                           {"dropout_mask", "bhst"}});

  static std::optional<Role> roleNamed(llvm::StringRef name);
  /// Reads a verified op. The tensors of a short form keep their own layout.
  static Attention of(mlir::Operation *op);
  /// Takes a query, a key and a value of `[B..., heads, length, width]`.
  static Attention ofHeadsFirst(Expr query, Expr key, Expr value);

  mlir::Value &operator[](Role role) { return tensors[role]; }
  mlir::Value operator[](Role role) const { return tensors[role]; }
  /// The roles that have a tensor.
  llvm::SmallVector<Role> roles() const;
  /// The roles of the op's results, or of the operands whose gradients they
  /// are.
  llvm::SmallVector<Role> resultRoles() const;
  bool isBackward() const { return bool(tensors[OutputGradient]); }

  int64_t batchRank() const;
  /// Returns the dim of a tensor that one of its form's letters stands for.
  std::optional<int64_t> dimOf(Role role, char letter) const;
  /// The size of a letter's dim. `t` has the size of `u`.
  Size sizeOf(char letter) const;
  Sizes shapeOf(Role role) const;
  /// The type in which the op sums.
  mlir::Type computeType() const;

  /// Builds the op, with results of the compute type.
  mlir::Operation *build(mlir::ImplicitLocOpBuilder &builder) const;
  /// Builds whether each query sees each key, as `[B..., H, S, T]`. Returns
  /// null if nothing is hidden. `positions` gives the position of each query
  /// among the keys, and is null if both start at 0.
  mlir::Value buildVisibility(mlir::ImplicitLocOpBuilder &builder,
                              mlir::Value positions = {}) const;
  /// Builds a `shift`: each row's largest visible bias.
  Expr buildShift(mlir::ImplicitLocOpBuilder &builder) const;
  /// Builds the dot products of the output and its gradient, as `[B..., H, S]`.
  Expr buildDeltas(mlir::ImplicitLocOpBuilder &builder) const;

  std::array<mlir::Value, kForms.size()> tensors;
  double scale = 1;
  std::optional<double> cap;
  Band band;
  std::optional<ContextMethod> method;
  dist::AxesAttr axes;
  Sizes offsets;
  /// The further gradients that a gradient op gives.
  llvm::SmallVector<Role> wanted;
};

/// The role of each operand of an attention or of its gradient.
llvm::SmallVector<Attention::Role> operandRolesOf(mlir::Operation *op);
/// Gives an op the operands and the attributes of `parts`, and keeps its
/// results.
void rebuild(mlir::Operation *op, const Attention &parts,
             mlir::ImplicitLocOpBuilder &builder);
/// The block's attentions in their full form, and their gradients.
llvm::SmallVector<mlir::Operation *> attentionsIn(mlir::Block &body);
/// Whether the band gives the ends of a sequence of `length` such unequal work
/// that ranks should pair them up.
bool needsZigzag(const Band &band, int64_t length);
/// Builds the scalar that `table` has for the rank's coordinate on `axes`.
Expr entryOfRank(mlir::ImplicitLocOpBuilder &builder, dist::AxesAttr axes,
                 const Sizes &table);
/// Exchanges two neighbouring dims, as between `[B..., S, H, D]` and
/// `[B..., H, S, D]`.
Expr swapDims(Expr tensor, int64_t first);
/// Builds the full form's parts for a short form. The leading dims stay, and
/// get one head if there are fewer than two.
Attention expandShortForm(AttentionOp op, mlir::ImplicitLocOpBuilder &builder);
/// Lays a full form's output out as the result of the short form `op`.
Expr asResultOf(AttentionOp op, Expr output);

} // namespace distopt::nn

#endif // DISTOPT_NN_ATTENTION_H

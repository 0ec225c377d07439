#ifndef DISTOPT_NN_ATTENTIONOPS_TD
#define DISTOPT_NN_ATTENTIONOPS_TD

include "distopt/NN/CompositeOps.td"

// `distopt/NN/Attention.h` reads and builds both ops.
class NN_AttentionBase<string mnemonic, dag tensors, dag own, string first, string last,
                       list<Trait> traits = []>
    : NN_Op<mnemonic, !listconcat([Implements<ShardableOpInterface, ["localize"]>,
        Implements<LibraryOpInterface>, AllElementTypesMatch<["query", "key", "value"]>],
        traits)> {
  let arguments = !con(
      (ins NN_FloatTensor:$query, NN_FloatTensor:$key, NN_FloatTensor:$value), tensors,
      (ins Variadic<NN_Tensor>:$extras, OptionalAttr<StrArrayAttr>:$roles, F64Attr:$scale,
           OptionalAttr<F64Attr>:$cap, UnitAttr:$causal, OptionalAttr<I64Attr>:$least,
           OptionalAttr<I64Attr>:$most, OptionalAttr<NN_ContextMethodAttr>:$method,
           OptionalAttr<Dist_Sizes>:$offsets, OptionalAttr<Dist_AxesAttr>:$axes), own);
  let assemblyFormat = "$query `,` $key `,` $value " # first # [{
    `` custom<Extras>($extras, $roles) `scale` $scale (`cap` $cap^)? (`causal` $causal^)?
    (`least` $least^)? (`most` $most^)? (`by` $method^)? (`offsets` custom<Sizes>($offsets)^)?
    (`over` $axes^)?
  }] # last # " attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def NN_AttentionOp : NN_AttentionBase<"attention", (ins),
    (ins OptionalAttr<Probability>:$dropout, DefaultValuedAttr<I64Attr, "0">:$stream), "",
    "(`dropout` $dropout^ `stream` $stream)?",
    [Implements<CompositeOpInterface, ["isComposite"]>, Implements<JointGradientOpInterface>]> {
  let summary = "Scaled dot-product attention, with a structured mask";
  let description = [{
    The query is `[B..., S, H, D]`, the key `[B..., T, G, D]` and the value
    `[B..., T, G, E]`. `H / G` neighbouring query heads share a key head. The results
    are the output, `[B..., S, H, E]`, and each row's log-sum-exp, `[B..., H, S]`, which
    has no gradient. For 16-bit operands, the output may be f32, and the log-sum-exp is.

    A score is `x = scale * dot(query, key)`, then `cap * tanh(x / cap)`, and then
    `(x * gain + bias) - shift`. Query `s` sees key `t` if `t - s` is at least `least`
    and at most `most`, which `causal` makes 0, and if the operands below allow it. So
    `causal least -3` is a sliding window of 4. A query that sees nothing gives zeros.

    | Operand | Shape | Meaning |
    |---|---|---|
    | `query_documents`, `key_documents` | `[B..., S]`, `[B..., T]` of i64 | A query sees only the keys of its own document |
    | `valid_keys` | `[B..., T]` of i1 | False for padding |
    | `mask` | `[B..., H, S, T]` of i1 | Any other mask |
    | `bias`, `gain` | `[B..., H, S, T]` | As above |
    | `shift` | `[B..., H, S]` | Keeps the log-sum-exp precise where a row's whole bias is huge. It has no gradient |
    | `sinks` | `[B..., H]` | One more score in each row, whose value is zeros |
    | `dropout_mask` | `[B..., H, S, T]` | Multiplies the probabilities |

    An operand of `[..., S, T]` that is computed from smaller tensors is never stored.

    `by zigzag` and `by ring` choose how the ranks of `over` share one sequence; see
    `dist-expand-attention`. After partitioning, `offsets` gives for each of those ranks
    by how many positions its first query is past its first key.

    ```mlir
    %out, %lse = nn.attention %q, %k, %v valid_keys %kept scale 0.125 causal
        : (tensor<2x16x8x64xf32>, tensor<2x16x2x64xf32>, tensor<2x16x2x64xf32>, tensor<2x16xi1>)
        -> (tensor<2x16x8x64xf32>, tensor<2x8x16xf32>)
    ```

    The *short form* has one result, and is laid out as PyTorch's function is. The query
    is `[..., S, D]`, the key `[..., T, D]` and the value `[..., T, E]`, with the same
    leading dims. Its one further operand is a `mask` of `[..., S, T]`, which is added to
    the scores if it has floats. `dropout` and `stream` are the rate and the stream of an
    `nn.dropout` of the probabilities. `nn-raise-attention` gives it the full form.
  }];
  let results = (outs NN_FloatTensor:$output, Optional<NN_FloatTensor>:$lse);
}

def NN_AttentionGradientOp : NN_AttentionBase<"attention_gradient",
    (ins NN_FloatTensor:$output, NN_FloatTensor:$outputGradient, NN_FloatTensor:$lse),
    (ins OptionalAttr<StrArrayAttr>:$wanted),
    "`gave` $output `,` $lse `gradient` $outputGradient", "(`also` $wanted^)?"> {
  let summary = "The gradients of an `nn.attention`, whose probabilities it computes again";
  let description = [{
    The results are the gradients of the query, the key and the value, and then those of
    the operands that `also` names, which may be `bias`, `gain` and `dropout_mask`. For
    16-bit operands they may be f32. `output` and `lse` may be those of an attention over
    more keys, or with sinks, and the op then gives these keys' part.
  }];
  let results = (outs Variadic<NN_FloatTensor>:$gradients);
}

#endif // DISTOPT_NN_ATTENTIONOPS_TD

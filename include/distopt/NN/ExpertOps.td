#ifndef DISTOPT_NN_EXPERTOPS_TD
#define DISTOPT_NN_EXPERTOPS_TD

include "distopt/NN/ControlOps.td"

def NN_RoutedMatmulOp : NN_Op<"routed_matmul", [AllElementTypesMatch<["lhs", "rhs"]>,
    Implements<ShardableOpInterface>, Implements<DifferentiableOpInterface>,
    ContractionOpInterface]> {
  let summary = "Multiplies each token by the matrices of the experts that it has chosen";
  let description = [{
    `ids` is `[tokens, choices]`, and holds the chosen experts. A *pair* is one choice of
    one token. Dim 0 of each other tensor counts the tokens (`t`), the pairs (`p`) or the
    experts (`*`), and the other letters are those of an einsum. A token's row serves
    all of its pairs, and a result of tokens sums over their pairs. The experts' tensor is
    the second operand, or else the result, which is then a weight's gradient. A pair whose
    id is out of range gives zeros.

    No row depends on another, so the op is sharded as a linear layer is. An axis that
    shards both the tokens and the experts is expert parallelism. Sums of 16-bit floats
    are kept in f32, but each pair's row is rounded to the operands' type.

    ```mlir
    %h = nn.routed_matmul "tk,*nk->pn" %x, %up by %ids
        : (tensor<16x64xf32>, tensor<8x96x64xf32>, tensor<16x2xi64>) -> tensor<32x96xf32>
    %y = nn.routed_matmul "pk,*nk->tn" %h, %down by %ids
        : (tensor<32x96xf32>, tensor<8x64x96xf32>, tensor<16x2xi64>) -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins StrAttr:$spec, NN_FloatTensor:$lhs, NN_FloatTensor:$rhs,
                       NN_IndexTensor:$ids);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat =
      "$spec $lhs `,` $rhs `by` $ids attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    /// Returns the operand or the result whose dim 0 counts the experts.
    ::mlir::Value getExperts();
  }];
  let hasVerifier = 1;
}

def NN_GroupedMatmulOp : NN_Op<"grouped_matmul", [AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A matmul for each group of neighbouring rows";
  let description = [{
    This is PyTorch's `grouped_mm` and JAX's `ragged_dot`. `ends` holds the row at which
    each group ends, and does not descend. `spec` is that of an `nn.routed_matmul` on
    pairs, and rows past the last end give zeros. A result of matrices may be added
    `into` a tensor. `load` is the number of rows that the cost model expects in all
    groups together, if that is not all rows.

    `nn-raise-experts` turns a model's grouped matmuls into routed ones, and
    `dist-expand-experts` makes new ones on each rank's own rows.

    ```mlir
    %y = nn.grouped_matmul "pk,*kn->pn" %rows, %weights to %ends
        : (tensor<32x64xf32>, tensor<8x64x96xf32>, tensor<8xi64>) -> tensor<32x96xf32>
    ```
  }];
  let arguments = (ins StrAttr:$spec, NN_FloatTensor:$lhs, NN_FloatTensor:$rhs,
                       NN_IndexTensor:$ends, Optional<NN_FloatTensor>:$sofar,
                       OptionalAttr<Dist_Size>:$load);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    $spec $lhs `,` $rhs `to` $ends (`into` $sofar^)? (`load` custom<Size>($load)^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def NN_AtExpertsOp : NN_ControlOp<"at_experts"> {
  let summary = "Runs its body once, with each pair's row on the rank of its expert";
  let description = [{
    The first input has the ids, and the body holds routed matmuls by those ids and
    ops on single rows of pairs. `rows` has a letter for each input: `t` or `p` if its
    rows are tokens or pairs, and otherwise `-`. `experts` is the sharding of the
    `count` experts. If the axes `over` shard the tokens too, a rank takes
    at most `capacity` rows at a time, and `load` rows on average.
  }];
  let arguments = (ins Variadic<NN_Tensor>:$inputs, StrAttr:$rows,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$count, Dist_ShardingAttr:$experts,
                       OptionalAttr<Dist_AxesAttr>:$axes,
                       DefaultValuedAttr<Dist_Size, "0">:$capacity,
                       DefaultValuedAttr<Dist_Size, "0">:$load);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $rows `(` $inputs `)` `of` $count `as` $experts
    (`over` $axes^ `capacity` custom<Size>($capacity) `load` custom<Size>($load))? attr-dict
    `:` functional-type($inputs, results) $region
  }];
}

def NN_KeepOp : NN_Op<"keep", [HasParent<"AtExpertsOp">, SameOperandsAndResultElementType]> {
  let summary = "The rows that a rank's experts have in the first round, in their order there";
  let arguments = (ins NN_Tensor:$input);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def NN_ResumeOp : NN_Op<"resume", [HasParent<"AtExpertsOp">, SameOperandsAndResultElementType]> {
  let summary = "A value of which an earlier `nn.at_experts` has kept the first round's rows";
  let description = "`again` is the same value, which only later rounds compute.";
  let arguments = (ins NN_Tensor:$kept, Optional<NN_Tensor>:$again);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$kept (`or` $again^)? attr-dict `:` functional-type(operands, results)";
}

#endif // DISTOPT_NN_EXPERTOPS_TD

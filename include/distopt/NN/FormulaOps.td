#ifndef DISTOPT_NN_FORMULAOPS_TD
#define DISTOPT_NN_FORMULAOPS_TD

include "distopt/NN/NNBase.td"

class NN_FormulaOp<string mnemonic, list<Trait> traits = []>
    : NN_Op<mnemonic,
            !listconcat([Formula, Implements<CompositeOpInterface>], traits)>;

// An elementwise function. A 16-bit float is computed in f32, and rounded once.
class NN_FunctionOp<string mnemonic, string text>
    : NN_FormulaOp<mnemonic, [SameOperandsAndResultType]> {
  let summary = text;
  let arguments = (ins NN_FloatTensor:$input);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def NN_TanOp : NN_FunctionOp<"tan", "Tangent">;
def NN_AsinOp : NN_FunctionOp<"asin", "Inverse sine">;
def NN_AcosOp : NN_FunctionOp<"acos", "Inverse cosine">;
def NN_AtanOp : NN_FunctionOp<"atan", "Inverse tangent">;
def NN_SinhOp : NN_FunctionOp<"sinh", "Hyperbolic sine">;
def NN_CoshOp : NN_FunctionOp<"cosh", "Hyperbolic cosine">;
def NN_AsinhOp : NN_FunctionOp<"asinh", "Inverse hyperbolic sine">;
def NN_AcoshOp : NN_FunctionOp<"acosh", "Inverse hyperbolic cosine">;
def NN_AtanhOp : NN_FunctionOp<"atanh", "Inverse hyperbolic tangent">;

def NN_ConvolutionOp : NN_FormulaOp<"convolution"> {
  let summary = "A convolution in any layout, as `windows` and a `matmul`";
  let description = [{
    `spec` has a lowercase letter for each dim of the input, the kernel and the
    result. The letters that all three have are the spatial dims. Of the other
    three letters, the kernel lacks the batch, the result lacks the input
    features, and the input lacks the output features.

    The four lists have a number for each spatial dim, in the input's order. Tap
    `t` of the kernel at position `p` of the result reads the input at
    `start + p * step + t * spacing`, where the input's elements lie `dilation`
    apart. All that is between or outside them is zero, so a padding of 1 is a
    start of -1. The operands are multiplied in the result's element type.

    With `feature_groups`, the input features and the output features are split
    into that many groups, and the kernel has the input features of one group.
    With `batch_groups`, the input's batch and the output features are split, and
    the result has the batch of one group.

    If `transposed`, the op is the transpose of the convolution that takes the
    result to the input. Tap `t` at position `p` of the *input* is added to the
    result at `start + p * step + t * spacing`, and the kernel has the *output*
    features of one group. Such an op has no dilation and no batch groups.

    ```mlir
    %y = nn.convolution "nchw,ochw->nohw" %x, %w
        from [-1, -1] by [2, 2] spaced [1, 1] dilated [1, 1]
        : (tensor<8x3x32x32xf32>, tensor<16x3x3x3xf32>) -> tensor<8x16x16x16xf32>
    ```
  }];
  let arguments = (ins StrAttr:$spec, NN_Tensor:$input, NN_Tensor:$kernel,
                       DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps,
                       DenseI64ArrayAttr:$spacings, DenseI64ArrayAttr:$dilations,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>,
                                         "1">:$feature_groups,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>,
                                         "1">:$batch_groups,
                       UnitAttr:$transposed);
  let results = (outs NN_NumberTensor:$result);
  let assemblyFormat = [{
    (`transposed` $transposed^)? $spec $input `,` $kernel
    `from` $starts `by` $steps `spaced` $spacings `dilated` $dilations
    (`feature_groups` $feature_groups^)? (`batch_groups` $batch_groups^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // DISTOPT_NN_FORMULAOPS_TD

#ifndef DISTOPT_NN_COMPOSITEOPS_TD
#define DISTOPT_NN_COMPOSITEOPS_TD

include "distopt/NN/NNBase.td"

// A composite has a gradient of its own only where that is cheaper or more
// exact than the gradient of its decomposition.
class NN_CompositeOp<string mnemonic, list<Trait> traits = []>
    : NN_Op<mnemonic,
        !listconcat([Implements<CompositeOpInterface, ["relateDims"]>], traits)> {
  let results = (outs NN_FloatTensor:$result);
  let extraClassDefinition = [{
    ::std::optional<::distopt::Rule> $cppClass::relateDims() {
      return relateDimsOfComposite(*this);
    }
  }];
}

defvar OwnGradient = Implements<DifferentiableOpInterface>;

def NN_StopGradientOp : NN_CompositeOp<"stop_gradient",
    [SameOperandsAndResultType, OwnGradient]> {
  let summary = "The input, as a constant to differentiation";
  let arguments = (ins NN_FloatTensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def NN_SiluOp : NN_CompositeOp<"silu", [SameOperandsAndResultType, OwnGradient]> {
  let summary = "`x * sigmoid(x)`";
  let arguments = (ins NN_FloatTensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def NN_GeluOp : NN_CompositeOp<"gelu", [SameOperandsAndResultType]> {
  let summary = "GELU, by `erf` or by its `tanh` approximation";
  let arguments = (ins NN_FloatTensor:$input, UnitAttr:$tanh);
  let assemblyFormat = "$input (`tanh` $tanh^)? attr-dict `:` type($result)";
}

def NN_SoftmaxOp : NN_CompositeOp<"softmax", [SameOperandsAndResultType, OwnGradient]> {
  let summary = "Softmax along a dim";
  let description = "If `masked`, a row that is all -inf gives zeros, not NaN.";
  let arguments = (ins NN_FloatTensor:$input, I64Attr:$dim, UnitAttr:$masked);
  let assemblyFormat =
      "$input `along` $dim (`masked` $masked^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def NN_LogSumExpOp : NN_CompositeOp<"logsumexp",
    [SameOperandsAndResultElementType, OwnGradient]> {
  let summary = "`log(sum(exp(x)))` over a dim, without overflow";
  let description = [{
    The `normalizer` of a log-softmax is NaN for a row whose maximum is infinite,
    since such a row has no probabilities. Otherwise the result is that infinity.
  }];
  let arguments = (ins NN_FloatTensor:$input, I64Attr:$dim, UnitAttr:$normalizer);
  let assemblyFormat = [{
    $input `along` $dim (`normalizer` $normalizer^)? attr-dict
    `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

class NN_NormOp<string mnemonic, string text>
    : NN_CompositeOp<mnemonic, [SameOperandsAndResultType]> {
  let summary = text;
  let description = "The op normalizes along the last dim. A gain and a bias are ops of their own.";
  let arguments = (ins NN_FloatTensor:$input, F64Attr:$epsilon);
  let assemblyFormat = "$input `epsilon` $epsilon attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def NN_LayerNormOp : NN_NormOp<"layer_norm", "`(x - mean) / sqrt(variance + epsilon)`">;
def NN_RmsNormOp : NN_NormOp<"rms_norm", "`x / sqrt(mean(x * x) + epsilon)`">;

def NN_EmbeddingOp : NN_CompositeOp<"embedding", [OwnGradient, LooksUp,
    Implements<ShardableOpInterface>, AllElementTypesMatch<["table", "result"]>]> {
  let summary = "The rows `ids` of a table";
  let description = "The row `padding`, if there is one, gets no gradient.";
  let arguments = (ins NN_FloatTensor:$table, NN_IndexTensor:$ids,
                       OptionalAttr<I64Attr>:$padding);
  let assemblyFormat = [{
    $table `[` $ids `]` (`padding` $padding^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def NN_CrossEntropyOp : NN_CompositeOp<"cross_entropy",
    [AllElementTypesMatch<["logits", "result"]>]> {
  let summary = "Each token's loss, from logits whose last dim is the classes";
  let description = [{
    A token whose label is `ignore` has a loss of zero. The sum of the losses and
    the count of the labels are ops of their own, so that a mean is the whole
    batch's however the batch is sharded.
  }];
  let arguments = (ins NN_FloatTensor:$logits, NN_IndexTensor:$labels, I64Attr:$ignore);
  let assemblyFormat = [{
    $logits `,` $labels `ignore` $ignore attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def NN_RandomOp : NN_CompositeOp<"random", [MayLeaveSizesOpen]> {
  let summary = "Uniform numbers in [0, 1)";
  let description = [{
    An element depends on the plan's seed, the step, `stream` and its index in the
    global tensor, and on nothing else. So the numbers are the same under every
    plan. Ops that are to be independent need different streams.
  }];
  let arguments = (ins I64Attr:$stream);
  let assemblyFormat = "`stream` $stream attr-dict `:` type($result)";
}

defvar Probability = ConfinedAttr<F64Attr, [AttrConstraint<CPred<[{
  ::llvm::cast<::mlir::FloatAttr>($_self).getValueAsDouble() >= 0 &&
  ::llvm::cast<::mlir::FloatAttr>($_self).getValueAsDouble() <= 1}]>,
  "from 0 to 1">]>;

def NN_DropoutOp : NN_CompositeOp<"dropout", [SameOperandsAndResultType]> {
  let summary = "Zeroes elements at `rate`, and scales the others up; see `random`";
  let arguments = (ins NN_FloatTensor:$input, Probability:$rate, I64Attr:$stream);
  let assemblyFormat =
      "$input `rate` $rate `stream` $stream attr-dict `:` type($result)";
}

def NN_ArgmaxOp : NN_CompositeOp<"argmax"> {
  let summary = "The index of the first largest element along a dim";
  let description = "NaN counts as the largest.";
  let arguments = (ins NN_Tensor:$input, I64Attr:$dim);
  let results = (outs NN_IndexTensor:$result);
  let assemblyFormat =
      "$input `along` $dim attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

#endif // DISTOPT_NN_COMPOSITEOPS_TD

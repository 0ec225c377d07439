#ifndef DISTOPT_NN_CONTROLOPS_TD
#define DISTOPT_NN_CONTROLOPS_TD

include "distopt/NN/NNBase.td"

// A body sees only its arguments, so most passes can treat the op as any other.
// Sharding may put collectives into a body, and the op is then no longer pure.
class NN_ControlOp<string mnemonic>
    : Op<NN_Dialect, mnemonic, [IsolatedFromAbove, SingleBlock,
        RecursiveMemoryEffects, RecursivelySpeculatable,
        Implements<ControlOpInterface>]> {
  let results = (outs Variadic<NN_Tensor>:$outputs);
  let hasRegionVerifier = 1;
}

def NN_ForOp : NN_ControlOp<"for"> {
  let summary = "Runs its body `count` times";
  let description = [{
    The first inputs, one for each result, are *carried*: the body yields their next
    values. The other inputs stay the same in every run.

    ```mlir
    %y = nn.for 3 (%x, %w) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32> {
    ^body(%sofar: tensor<8xf32>, %factor: tensor<8xf32>):
      %next = nn.mul %sofar, %factor : tensor<8xf32>
      nn.yield %next : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Dist_Size:$count,
                       Variadic<NN_Tensor>:$inputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<Size>($count) `(` $inputs `)` attr-dict `:` functional-type($inputs, results) $region
  }];
}

def NN_WhileOp : NN_ControlOp<"while"> {
  let summary = "Runs its body for as long as the first carried value holds";
  let description = [{
    That value is a `tensor<i1>`. The rest is as in `nn.for`. A forecast counts one run
    of the body, or none if the loop is `unlikely`.
  }];
  let arguments = (ins Variadic<NN_Tensor>:$inputs, UnitAttr:$unlikely);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat =
      "(`unlikely` $unlikely^)? `(` $inputs `)` attr-dict `:` functional-type($inputs, results) $region";
}

def NN_Condition : Type<0DTensorOf<[I1]>.predicate, "tensor<i1>">,
    BuildableType<"::mlir::RankedTensorType::get({}, $_builder.getI1Type())">;

def NN_IfOp : NN_ControlOp<"if"> {
  let summary = "Runs one of two bodies, whose arguments are the inputs";
  let arguments = (ins NN_Condition:$condition, Variadic<NN_Tensor>:$inputs);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    $condition `(` $inputs `)` attr-dict `:` functional-type($inputs, results)
    $thenRegion `else` $elseRegion
  }];
}

def NN_CustomGradientOp : NN_Op<"custom_gradient", [IsolatedFromAbove, SingleBlock,
    Implements<ShardableOpInterface>]> {
  let summary = "Returns values as they are, and gives them a backward pass of the model's own";
  let description = [{
    The operands are one *value* for each result, then the *inputs* that the values were
    computed from, and then the tensors that are *saved* for the body. The body takes the
    results' gradients and the saved tensors, and yields one gradient for each input.
    No gradient goes to the values.

    The body need not be linear. It sees the gradients of the loss itself, with no loss scale,
    and zeros for a result on which the loss does not depend.

    ```mlir
    %y = nn.custom_gradient (%rounded, %x) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32> {
    ^backward(%gradient: tensor<8xf32>):
      nn.yield %gradient : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<NN_Tensor>:$tensors);
  let results = (outs Variadic<NN_FloatTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat =
      "` ` `(` $tensors `)` attr-dict `:` functional-type($tensors, results) $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::OperandRange getValues();
    ::mlir::OperandRange getInputs();
    ::mlir::OperandRange getSaved();
  }];
}

def NN_YieldOp : NN_Op<"yield", [Terminator, ParentOneOf<["ForOp", "WhileOp", "IfOp",
    "AtExpertsOp", "CustomGradientOp"]>]> {
  let summary = "Ends a body, and gives its results";
  let arguments = (ins Variadic<NN_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // DISTOPT_NN_CONTROLOPS_TD

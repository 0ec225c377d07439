#ifndef DISTOPT_NN_CUSTOMCALLOPS_TD
#define DISTOPT_NN_CUSTOMCALLOPS_TD

include "distopt/NN/NNBase.td"

def NN_CustomCallOp : NN_Op<"custom_call", [Implements<ShardableOpInterface>]> {
  let summary = "Calls a routine that the host has registered, on each rank's shards";
  let description = [{
    `spec` has a letter for each dim that may be sharded, and `_` for any other dim. The
    routine must treat the indices of a letter independently, and sum over them in a result
    that lacks the letter. It gets dense, row-major tensors, and must give equal results for
    equal operands. It is not called on empty shards, whose sums are zero. The op has no
    gradient, but `nn.custom_gradient` can give it one.

    ```mlir
    %dx, %dw = nn.custom_call "norm_backward" "r_,_,r_->r_,_" (%x, %w, %dy)
        : (tensor<16x64xf32>, tensor<64xf32>, tensor<16x64xf32>) -> (tensor<16x64xf32>, tensor<64xf32>)
    ```
  }];
  let arguments = (ins StrAttr:$callee, StrAttr:$spec, Variadic<NN_Tensor>:$inputs);
  let results = (outs Variadic<NN_Tensor>:$results);
  let assemblyFormat =
      "$callee $spec ` ` `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
  let hasVerifier = 1;
}

#endif // DISTOPT_NN_CUSTOMCALLOPS_TD

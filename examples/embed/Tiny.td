// A framework's own dialect. It knows nothing of distopt.

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tiny_Dialect : Dialect {
  let name = "tiny";
  let cppNamespace = "::tiny";
}

def Tiny_Matrix : 2DTensorOf<[F32, BF16]>;

def Tiny_DenseOp : Op<Tiny_Dialect, "dense", [Pure]> {
  let summary = "Multiplies rows by a matrix of weights, and sums in f32";
  let arguments = (ins Tiny_Matrix:$input, Tiny_Matrix:$weight);
  let results = (outs Tiny_Matrix:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Tiny_SwishOp : Op<Tiny_Dialect, "swish", [Pure, SameOperandsAndResultType]> {
  let summary = "Multiplies each element by its sigmoid";
  let arguments = (ins Tiny_Matrix:$input);
  let results = (outs Tiny_Matrix:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

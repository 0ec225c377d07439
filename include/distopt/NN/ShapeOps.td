#ifndef DISTOPT_NN_SHAPEOPS_TD
#define DISTOPT_NN_SHAPEOPS_TD

include "distopt/NN/NNBase.td"

def NN_ConstantOp : NN_Op<"constant", [ConstantLike, Rematerializable,
    Implements<ShardableOpInterface, ["localize"]>]> {
  let summary = "A literal tensor";
  let description = [{
    A literal has a static shape. One value that is repeated to a shape with formulas is a
    scalar literal, and the op then gives its type.

    ```mlir
    %zeros = nn.constant dense<0.0> : tensor<f32> as tensor<?x4xf32, #dist.sizes<"n">>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "attr-dict $value `` custom<Repeated>(ref($value), type($result))";
  let builders = [
    OpBuilder<(ins "::mlir::ElementsAttr":$value), [{
      build($_builder, $_state, value.getType(), value);
    }]>,
  ];
  let extraClassDeclaration = [{
    /// Returns the literal with which the op repeats a value to the shape of `type`.
    static ::mlir::DenseElementsAttr splatFor(::mlir::Type type, ::mlir::Attribute element);
  }];
  let hasFolder = 1;
  let hasVerifier = 1;
}

def NN_IotaOp : NN_Op<"iota", [Rematerializable, MayLeaveSizesOpen,
    Implements<ShardableOpInterface, ["localize"]>]> {
  let summary = "Each element's index along one dim";
  let arguments = (ins I64Attr:$dim);
  let results = (outs NN_IndexTensor:$result);
  let assemblyFormat = "`along` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def NN_SizeOp : NN_Op<"size", [Implements<ShardableOpInterface>]> {
  let summary = "The size of a dim, which may be dynamic";
  let description = [{
    ```mlir
    %n = nn.size %x along 1 : tensor<2x5xf32> -> tensor<i64>
    ```
  }];
  let arguments = (ins NN_Tensor:$input, I64Attr:$dim);
  let results = (outs NN_Offset:$result);
  let assemblyFormat =
      "$input `along` $dim attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def NN_NamedSizeOp : NN_Op<"named_size", [Rematerializable, Implements<ShardableOpInterface>]> {
  let summary = "The value of a formula of named sizes";
  let description = [{
    ```mlir
    %tokens = nn.named_size "batch * length" : tensor<i64>
    ```
  }];
  let arguments = (ins Dist_Size:$size);
  let results = (outs NN_Offset:$result);
  let assemblyFormat = "custom<Size>($size) attr-dict `:` type($result)";
}

def NN_WithShapeOp : NN_Op<"with_shape", [AllTypesMatch<["input", "result"]>,
    Implements<CompositeOpInterface>, Implements<ShardableOpInterface>,
    Implements<DifferentiableOpInterface>]> {
  let summary = "A shape assertion: the input, which is declared to have the shape `shape`";
  let description = [{
    `shape` is a 1-D tensor of integers, made from constants and `nn.size` by
    arithmetic. The op gives a size to a dynamic dim that no other op decides.
    `nn-specialize` writes that size into the types, and removes the op.
  }];
  let arguments = (ins NN_Tensor:$input, 1DTensorOf<[NN_Integer]>:$shape);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$input `,` $shape attr-dict `:` type($input) `,` type($shape)";
  let hasVerifier = 1;
}

// An op that moves elements and computes nothing.
class NN_MovementOp<string mnemonic, list<Trait> traits, list<string> adapts = []>
    : NN_Op<mnemonic, !listconcat([Implements<ShardableOpInterface, adapts>,
        Implements<DifferentiableOpInterface>], traits)> {
  let results = (outs NN_Tensor:$result);
  let hasVerifier = 1;
}

defvar Localizes = ["localize"];

class NN_ViewOp<string mnemonic, string details, list<Trait> traits = [],
                list<string> adapts = []>
    : NN_MovementOp<mnemonic,
        !listconcat([AllElementTypesMatch<["input", "result"]>], traits), adapts> {
  let assemblyFormat =
      "$input " # details # " attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def NN_ReshapeOp : NN_ViewOp<"reshape", "", [MayLeaveSizesOpen]> {
  let summary = "The same elements in row-major order, in another shape";
  let arguments = (ins NN_Tensor:$input);
}

def NN_TransposeOp : NN_ViewOp<"transpose", "`by` $permutation"> {
  let summary = "Dim `i` of the result is dim `permutation[i]` of the input";
  let arguments = (ins NN_Tensor:$input, DenseI64ArrayAttr:$permutation);
}

def NN_BroadcastOp : NN_ViewOp<"broadcast", "`to` $dims",
    [Rematerializable, MayLeaveSizesOpen]> {
  let summary = "Repeats the input along new dims";
  let description = [{
    Dim `i` of the input is dim `dims[i]` of the result, and keeps its size.
    `dims` ascends. To stretch a dim of size 1, reshape it away first.
  }];
  let arguments = (ins NN_Tensor:$input, DenseI64ArrayAttr:$dims);
}

def NN_SliceOp : NN_ViewOp<"slice", "`from` custom<Sizes>($starts) `by` $steps", [], Localizes> {
  let summary = "The input's elements at `starts + index * steps`";
  let description = "Steps are not zero. A negative one reverses its dim.";
  let arguments = (ins NN_Tensor:$input, Dist_Sizes:$starts,
                       DenseI64ArrayAttr:$steps);
}

def NN_DynamicSliceOp : NN_ViewOp<"dynamic_slice", "`[` $starts `]`",
    [MayLeaveSizesOpen], Localizes> {
  let summary = "A window whose start is known only at run time";
  let description = "The starts are clamped so that the window fits.";
  let arguments = (ins NN_Tensor:$input, Variadic<NN_Offset>:$starts);
  let assemblyFormat = [{
    $input `[` $starts `]` attr-dict `:` functional-type(operands, results)
  }];
}

def NN_PadOp : NN_MovementOp<"pad",
    [MayLeaveSizesOpen, AllElementTypesMatch<["input", "result"]>],
    Localizes> {
  let summary = "The inverse of `slice`, with `value` everywhere else";
  let description = [{
    ```mlir
    %y = nn.pad %x from [0, 1] by [1, 1] with (-100 : i64)
        : tensor<8x16xi64> -> tensor<8x17xi64>
    ```
  }];
  let arguments = (ins NN_Tensor:$input, Dist_Sizes:$starts,
                       DenseI64ArrayAttr:$steps, TypedAttrInterface:$value);
  let assemblyFormat = [{
    $input `from` custom<Sizes>($starts) `by` $steps `with` ` ` `(` $value `)` attr-dict
    `:` type($input) `->` type($result)
  }];
}

def NN_UpdateSliceOp : NN_MovementOp<"update_slice",
    [AllTypesMatch<["input", "result"]>, AllElementTypesMatch<["input", "update"]>],
    Localizes> {
  let summary = "The input with one window replaced; see `dynamic_slice`";
  let arguments = (ins NN_Tensor:$input, NN_Tensor:$update,
                       Variadic<NN_Offset>:$starts);
  let assemblyFormat = [{
    $input `[` $starts `]` `=` $update attr-dict
    `:` functional-type(operands, results)
  }];
}

def NN_ConcatOp : NN_MovementOp<"concat",
    [SameOperandsAndResultElementType], Localizes> {
  let summary = "Joins tensors along one dim";
  
  let arguments = (ins Variadic<NN_Tensor>:$inputs, I64Attr:$dim);
  let assemblyFormat =
      "$inputs `along` $dim attr-dict `:` functional-type(operands, results)";
}

def NN_WindowsOp : NN_MovementOp<"windows",
    [AllElementTypesMatch<["input", "result"]>], Localizes> {
  let summary = "Sliding windows, from which convolutions and pooling are made";
  let description = [{
    The result has the input's dims, with the windows' positions on those in `dims`,
    and then one dim of offsets for each of those. Its element is the input's at
    `start + position * step + offset * spacing`, or `value` outside the input.
    Where such a dim is sharded, ranks exchange only their halos.

    ```mlir
    %w = nn.windows %x along [1] from [-1] by [2] spaced [1] with (0.0 : f32)
        : tensor<2x7xf32> -> tensor<2x4x3xf32>
    ```
  }];
  let arguments = (ins NN_Tensor:$input, DenseI64ArrayAttr:$dims,
                       DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps,
                       DenseI64ArrayAttr:$spacings, TypedAttrInterface:$value);
  let assemblyFormat = [{
    $input `along` $dims `from` $starts `by` $steps `spaced` $spacings
    `with` ` ` `(` $value `)` attr-dict `:` type($input) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// Where the input lies in the result.
    ::distopt::IndexMap getIndexMap();
  }];
}

#endif // DISTOPT_NN_SHAPEOPS_TD

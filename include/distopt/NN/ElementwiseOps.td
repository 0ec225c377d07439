#ifndef DISTOPT_NN_ELEMENTWISEOPS_TD
#define DISTOPT_NN_ELEMENTWISEOPS_TD

include "distopt/NN/NNBase.td"

// An op that combines the elements at one position. `linearity` names a member
// of `Rule::Linearity`.
class NN_ElementwiseOp<string mnemonic, string linearity = "None",
                       list<Trait> traits = []>
    : NN_Op<mnemonic, !listconcat([SameOperandsAndResultShape,
        Implements<ShardableOpInterface>],
        traits)> {
  let extraClassDefinition = [{
    ::distopt::Rule $cppClass::getRule() {
      return elementwiseRule(*this, ::distopt::Rule::Linearity::}] # linearity # [{);
    }
  }];
}

defvar Differentiable = Implements<DifferentiableOpInterface>;

class NN_UnaryOp<string mnemonic, string text, Type type = NN_FloatTensor,
                 string linearity = "None",
                 list<Trait> traits = [Differentiable]>
    : NN_ElementwiseOp<mnemonic, linearity,
                       !listconcat([SameOperandsAndResultType], traits)> {
  let summary = text;
  let arguments = (ins type:$input);
  let results = (outs type:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

class NN_BinaryOp<string mnemonic, string text, Type type = NN_NumberTensor,
                  string linearity = "None",
                  list<Trait> traits = [Differentiable]>
    : NN_ElementwiseOp<mnemonic, linearity,
                       !listconcat([SameOperandsAndResultType], traits)> {
  let summary = text;
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

def NN_NegOp : NN_UnaryOp<"neg", "Negation", NN_NumberTensor, "Together">;
def NN_AbsOp : NN_UnaryOp<"abs", "Absolute value", NN_NumberTensor>;
def NN_FloorOp : NN_UnaryOp<"floor", "Rounds down to a whole number">;
def NN_ExpOp : NN_UnaryOp<"exp", "Exponential">;
def NN_LogOp : NN_UnaryOp<"log", "Natural logarithm">;
def NN_Expm1Op : NN_UnaryOp<"expm1", "`exp(x) - 1`, accurate for small `x`">;
def NN_Log1pOp : NN_UnaryOp<"log1p", "`log(1 + x)`, accurate for small `x`">;
def NN_SqrtOp : NN_UnaryOp<"sqrt", "Square root">;
def NN_RsqrtOp : NN_UnaryOp<"rsqrt", "One over the square root">;
def NN_SinOp : NN_UnaryOp<"sin", "Sine">;
def NN_CosOp : NN_UnaryOp<"cos", "Cosine">;
def NN_TanhOp : NN_UnaryOp<"tanh", "Hyperbolic tangent">;
def NN_ErfOp : NN_UnaryOp<"erf", "The error function">;
def NN_ErfcOp : NN_UnaryOp<"erfc", "`1 - erf(x)`, accurate for large `x`">;
def NN_SigmoidOp : NN_UnaryOp<"sigmoid", "The logistic function">;
def NN_NotOp : NN_UnaryOp<"not", "Bitwise or logical complement",
                          NN_BitsTensor, "None", []>;

def NN_AddOp : NN_BinaryOp<"add", "Sum", NN_NumberTensor, "Together">;
def NN_SubOp : NN_BinaryOp<"sub", "Difference", NN_NumberTensor, "Together">;
def NN_MulOp : NN_BinaryOp<"mul", "Product", NN_NumberTensor, "Separately"> {
  let hasFolder = 1;
}
def NN_DivOp : NN_BinaryOp<"div", "Quotient", NN_NumberTensor, "FirstOnly"> {
  let description = "Integers round toward zero, and give -1 for a zero divisor.";
}
def NN_RemOp : NN_BinaryOp<"rem", "Remainder, with the dividend's sign">;
def NN_PowOp : NN_BinaryOp<"pow", "Power", NN_FloatTensor>;
def NN_Atan2Op : NN_BinaryOp<"atan2", "The angle of the point (`rhs`, `lhs`)",
                             NN_FloatTensor>;
def NN_MaxOp : NN_BinaryOp<"max", "The larger, or NaN if either is", NN_Tensor>;
def NN_MinOp : NN_BinaryOp<"min", "The smaller, or NaN if either is", NN_Tensor>;
def NN_AndOp : NN_BinaryOp<"and", "Bitwise or logical and", NN_BitsTensor, "None", []>;
def NN_OrOp : NN_BinaryOp<"or", "Bitwise or logical or", NN_BitsTensor, "None", []>;
def NN_XorOp : NN_BinaryOp<"xor", "Bitwise or logical exclusive or",
                           NN_BitsTensor, "None", []>;

class NN_ShiftOp<string mnemonic, string text>
    : NN_BinaryOp<mnemonic, text, RankedTensorOf<[NN_Integer]>, "None", []> {
  let description = "A negative `rhs`, or one of the width or more, shifts all bits out.";
}

def NN_ShlOp : NN_ShiftOp<"shl", "Shifts left">;
def NN_ShrOp : NN_ShiftOp<"shr", "Shifts right, and fills with zeros">;
def NN_SarOp : NN_ShiftOp<"sar", "Shifts right, and fills with the sign">;

def NN_HashOp : NN_BinaryOp<"hash", "Pseudo-random bits for a key and a counter",
                            NN_IndexTensor, "None", []> {
  let description = "The output number `rhs` of SplitMix64 with the state `lhs`.";
}

class BoolsShapedLike<string from, string to> : TypesMatchWith<
    "`" # to # "` has the shape of `" # from # "`, with elements of i1", from, to,
    "::llvm::cast<::mlir::ShapedType>($_self).clone("
    "::mlir::IntegerType::get($_self.getContext(), 1))">;

def NN_CompareOp : NN_ElementwiseOp<"compare", "None",
    [SameTypeOperands, BoolsShapedLike<"lhs", "result">]> {
  let summary = "Comparison; of NaN, only `ne` holds";
  let arguments = (ins NN_ComparisonAttr:$comparison, NN_Tensor:$lhs, NN_Tensor:$rhs);
  let results = (outs NN_BoolTensor:$result);
  let assemblyFormat = "`` $comparison $lhs `,` $rhs attr-dict `:` type($lhs)";
}

def NN_SelectOp : NN_ElementwiseOp<"select", "None", [Differentiable,
    AllTypesMatch<["ifTrue", "ifFalse", "result"]>,
    BoolsShapedLike<"result", "condition">]> {
  let summary = "Chooses between two elements";
  let arguments = (ins NN_BoolTensor:$condition, NN_Tensor:$ifTrue, NN_Tensor:$ifFalse);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$condition `,` $ifTrue `,` $ifFalse attr-dict `:` type($result)";
}

def NN_ConvertOp : NN_ElementwiseOp<"convert", "None", [Differentiable, CastsElements]> {
  let summary = "Changes the element type";
  let description = [{
    A float becomes an integer by rounding toward zero and saturating, and NaN
    becomes 0. Anything but zero is true.
  }];
  let arguments = (ins NN_Tensor:$input);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def NN_ConvertPiecesOp : NN_ElementwiseOp<"convert_pieces", "Together",
    [Differentiable, CastsElements]> {
  let summary = "`convert` between floats, which may round each partial sum by itself";
  let description = [{
    A partial value stays partial, so this chooses the type in which ranks add it
    up. This is the one op whose rounding is meant to depend on the plan.
  }];
  let arguments = (ins NN_FloatTensor:$input);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def NN_BitcastOp : NN_ElementwiseOp<"bitcast", "None",
    [AllMatchSameOperatorTrait<["input", "result"],
        "::mlir::getElementTypeOrSelf($_self).getIntOrFloatBitWidth()",
        "element width">]> {
  let summary = "The same bits as another element type of that width";
  let description = "A NaN of 16 bits may become another NaN, as kernels compute in f32.";
  let arguments = (ins NN_NumberTensor:$input);
  let results = (outs NN_NumberTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

#endif // DISTOPT_NN_ELEMENTWISEOPS_TD

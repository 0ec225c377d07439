// Passes reach what they need of an op through these interfaces and traits.
// Another dialect joins by attaching them to its own ops.

#ifndef DISTOPT_INTERFACES_TD
#define DISTOPT_INTERFACES_TD

include "mlir/IR/OpBase.td"

class DistOpt_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::distopt";
}

def ShardableOpInterface : DistOpt_OpInterface<"ShardableOpInterface"> {
  let description = [{
    An op that can run on shards of its operands. An op without this interface runs
    replicated.
  }];
  let methods = [
    InterfaceMethod<[{
        The op as an einsum over sized factors. It follows from the op's name,
        attributes, types and regions alone, so that like ops can share it.
      }],
      "::distopt::Rule", "getRule">,
    InterfaceMethod<[{
        Adapts the op to one rank's shards, after its types have become local. Only
        an op whose result depends on positions in the global tensor needs this.
      }],
      "void", "localize", (ins "::distopt::LocalContext &":$context),
      /*methodBody=*/"", /*defaultImplementation=*/"(void)context;">,
  ];
}

def ContractionOpInterface : DistOpt_OpInterface<"ContractionOpInterface"> {
  let description = [{
    An op that may sum the products of its first two operands, as a matmul does. Its
    rule says over which dims, and its attributes hold no sizes, so that a copy of it
    also works on slices of its operands. An op without this interface is a contraction
    too if its rule is heavy and linear in each of two operands, but mixed precision
    can then only round its operands and must leave them in f32.
  }];
  let methods = [
    InterfaceMethod<"Whether this op sums the products of its first two operands.",
      "bool", "isContraction", (ins),
      /*methodBody=*/"", /*defaultImplementation=*/"return true;">,
    InterfaceMethod<[{
        Gives the op operands of a 16-bit float in place of its f32 ones. The op
        goes on summing in f32, and its result keeps its type.
      }],
      "void", "narrowOperands", (ins "::mlir::Value":$lhs, "::mlir::Value":$rhs),
      /*methodBody=*/"",
      /*defaultImplementation=*/"$_op->setOperands(0, 2, {lhs, rhs});">,
  ];
}

def ControlOpInterface : DistOpt_OpInterface<"ControlOpInterface"> {
  let description = [{
    A loop or a branch, whose bodies are sharded along with the program. A body
    has one block, and sees only its arguments, which are the op's last operands.
    Its terminator gives the op's results.
  }];
  let methods = [
    InterfaceMethod<"Whether the results become the first arguments of a next run.",
      "bool", "isLoop">,
    InterfaceMethod<"How often a body runs, unless the first operand decides that.",
      "::std::optional<::distopt::Size>", "getRuns">,
  ];
}

def DifferentiableOpInterface
    : DistOpt_OpInterface<"DifferentiableOpInterface"> {
  let description = [{
    An op of one result that knows its gradient. An op with several results, or whose
    operands' gradients share their work, has `JointGradientOpInterface` instead.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds the gradient of a float operand from the result's gradient. Returns
        null if the operand's gradient is zero.
      }],
      "::mlir::Value", "buildGradient",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder, "unsigned":$operand,
           "::mlir::Value":$gradient)>,
    InterfaceMethod<"Emits an error if this op cannot give the operand's gradient.",
      "::mlir::LogicalResult", "verifyDifferentiable", (ins "unsigned":$operand),
      /*methodBody=*/"",
      /*defaultImplementation=*/"(void)operand; return ::mlir::success();">,
  ];
}

def JointGradientOpInterface : DistOpt_OpInterface<"JointGradientOpInterface"> {
  let description = "An op that builds the gradients of all its operands at once.";
  let methods = [
    InterfaceMethod<[{
        Builds the gradient of each of the `operands`, or null for one that is zero.
        `gradients` has that of each result, or null where the loss does not depend
        on it. Emits an error if there is no such gradient.
      }],
      "::mlir::FailureOr<::llvm::SmallVector<::mlir::Value>>", "buildGradients",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder,
           "::llvm::ArrayRef<unsigned>":$operands,
           "::llvm::ArrayRef<::mlir::Value>":$gradients)>,
  ];
}

def CompositeOpInterface : DistOpt_OpInterface<"CompositeOpInterface"> {
  let description = [{
    An op of one result that is defined by simpler ops, so that neither the
    sharding passes nor a back end need know it.
  }];
  let methods = [
    InterfaceMethod<"Builds the result, possibly from other composites.",
      "::mlir::Value", "decompose",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder)>,
    InterfaceMethod<[{
        Which dims of the operands and the result are the same, as a rule. A plan
        uses this rule to follow the batch through the model, and not to shard the
        op.
      }],
      "::std::optional<::distopt::Rule>", "relateDims", (ins),
      /*methodBody=*/"", /*defaultImplementation=*/"return std::nullopt;">,
    InterfaceMethod<[{
        Whether this op is to be decomposed. A library op may be so in a short form,
        which it decomposes into its full form.
      }],
      "bool", "isComposite", (ins),
      /*methodBody=*/"", /*defaultImplementation=*/"return true;">,
  ];
}

def LibraryOpInterface : DistOpt_OpInterface<"LibraryOpInterface"> {
  let description = [{
    An op that a vendor has a kernel for. It has a sharding rule of its own, and stays
    whole until its shapes are local. It then becomes an `exec.library_call`, or simpler
    ops where the target's library lacks it.
  }];
  let methods = [
    InterfaceMethod<[{
        Mixed precision rounds this many of the first operands to 16 bits. The op goes
        on summing in f32, and its results keep their types.
      }],
      "unsigned", "getNumNarrowOperands">,
    InterfaceMethod<"Whether mixed precision also rounds the result, to save it.",
      "bool", "isRoundedResult", (ins "unsigned":$result)>,
    InterfaceMethod<[{
        Whether the operand is a mask, which may be far larger than the others and is
        read piece by piece. No pass may store what it is cheaply computed from.
      }],
      "bool", "isMaskOperand", (ins "unsigned":$operand)>,
  ];
}

def ViewOpInterface : DistOpt_OpInterface<"ViewOpInterface"> {
  let description = [{
    An op whose every element is an element of its first operand. A view costs
    nothing, since kernels and GEMMs read through it.
  }];
  let methods = [
    InterfaceMethod<"Where in the operand the result's element `at` is.",
      "::distopt::exec::Indices", "mapToOperand",
      (ins "::distopt::exec::KernelBuilder &":$kernel,
           "const ::distopt::exec::Indices &":$at)>,
    InterfaceMethod<"Whether the result and the operand can be the same memory.",
      "bool", "keepsOrder", (ins),
      /*methodBody=*/"", /*defaultImplementation=*/"return false;">,
  ];
}

def ElementOpInterface : DistOpt_OpInterface<"ElementOpInterface"> {
  let description = [{
    An op whose elements can be computed one at a time, so that it can be fused
    into the kernels that use it.
  }];
  let methods = [
    InterfaceMethod<"Builds the scalar code for the result's element `at`.",
      "::mlir::Value", "buildElement",
      (ins "::distopt::exec::KernelBuilder &":$kernel,
           "const ::distopt::exec::Indices &":$at)>,
  ];
}

def BufferOpInterface : DistOpt_OpInterface<"BufferOpInterface"> {
  let description = "An op that fills its results' buffers by `exec` ops of its own.";
  let methods = [
    InterfaceMethod<"Builds the `exec` ops that compute the results.",
      "void", "lower", (ins "::distopt::exec::Lowering &":$lowering)>,
    InterfaceMethod<[{
        Whether `lower` reads the operand's elements once each inside a kernel, so
        that the ops that compute them can be fused into that kernel.
      }],
      "bool", "fusesOperand", (ins "unsigned":$operand),
      /*methodBody=*/"", /*defaultImplementation=*/"(void)operand; return false;">,
    InterfaceMethod<[{
        Returns the operand that `lower` would rather update in place to get the
        result, or null.
      }],
      "::mlir::Value", "getUpdatedOperand", (ins "unsigned":$result),
      /*methodBody=*/"", /*defaultImplementation=*/"(void)result; return {};">,
  ];
}

// The op costs no more to repeat than to store or to send, so each of its users
// may have a copy of its own.
def Rematerializable : NativeOpTrait<"Rematerializable"> {
  let cppNamespace = "::distopt";
}

// The op only changes the element type of its one operand.
def CastsElements : NativeOpTrait<"CastsElements"> {
  let cppNamespace = "::distopt";
}

// The op picks elements of its first operand, a table, by the indices in its
// other operands.
def LooksUp : NativeOpTrait<"LooksUp"> {
  let cppNamespace = "::distopt";
}

// All ranks of a group run the op together.
def IsCollective : NativeOpTrait<"IsCollective"> {
  let cppNamespace = "::distopt";
}

#endif // DISTOPT_INTERFACES_TD

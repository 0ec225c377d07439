// Passes reach everything about an op through these interfaces and name no op
// themselves. Another dialect joins by attaching them to its own ops.

#ifndef DISTOPT_INTERFACES_TD
#define DISTOPT_INTERFACES_TD

include "mlir/IR/OpBase.td"

class DistOpt_OpInterface<string name> : OpInterface<name> {
  let cppNamespace = "::distopt";
}

def ShardableOpInterface : DistOpt_OpInterface<"ShardableOpInterface"> {
  let description = [{
    An op that can run on blocks of its operands. An op without this interface
    runs replicated.
  }];
  let methods = [
    InterfaceMethod<[{
        The op as an einsum over sized factors. It follows from the op's name,
        attributes, types and regions alone, so that like ops can share it.
      }],
      "::distopt::Rule", "getRule">,
    InterfaceMethod<[{
        Adapts the op, whose types have just become those of one rank's blocks,
        where its result depends on positions in the whole tensor.
      }],
      "void", "localize", (ins "::distopt::LocalContext &":$context),
      /*methodBody=*/"", /*defaultImplementation=*/"(void)context;">,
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
      "::std::optional<int64_t>", "getRuns">,
  ];
}

def DifferentiableOpInterface
    : DistOpt_OpInterface<"DifferentiableOpInterface"> {
  let description = "An op of one result that knows its gradient.";
  let methods = [
    InterfaceMethod<[{
        Builds the gradient of a float operand from that of the result, or
        returns null if it is zero. If there is none, it throws an `Error` that goes
        on from the op's name.
      }],
      "::mlir::Value", "buildGradient",
      (ins "::mlir::ImplicitLocOpBuilder &":$builder, "unsigned":$operand,
           "::mlir::Value":$gradient)>,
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
  ];
}

def ViewOpInterface : DistOpt_OpInterface<"ViewOpInterface"> {
  let description = [{
    An op whose every element is one of its first operand. It costs nothing:
    kernels and GEMMs read through it.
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
  let description = "An op that fills whole buffers by `exec` ops of its own.";
  let methods = [
    InterfaceMethod<"Builds those ops.",
      "void", "lower", (ins "::distopt::exec::Lowering &":$lowering)>,
    InterfaceMethod<[{
        Whether `lower` reads the operand's elements once each inside a kernel,
        so that the ops that compute them can be fused into it.
      }],
      "bool", "fusesOperand", (ins "unsigned":$operand),
      /*methodBody=*/"", /*defaultImplementation=*/"(void)operand; return false;">,
  ];
}

// The op costs no more to repeat than to store or to send, so each of its users
// may have a copy of its own.
def Rematerializable : NativeOpTrait<"Rematerializable"> {
  let cppNamespace = "::distopt";
}

// All ranks of a group run the op together.
def IsCollective : NativeOpTrait<"IsCollective"> {
  let cppNamespace = "::distopt";
}

#endif // DISTOPT_INTERFACES_TD

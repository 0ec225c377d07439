#ifndef DISTOPT_PASSES_PASSES_TD
#define DISTOPT_PASSES_PASSES_TD

include "mlir/Pass/PassBase.td"

class DistOptPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::distopt::dist::DistDialect", "::distopt::nn::NNDialect"];
}

//===----------------------------------------------------------------------===//
// From a model to a training step, still for one device
//===----------------------------------------------------------------------===//

def ImportStablehlo : DistOptPass<"import-stablehlo"> {
  let summary = "Replaces StableHLO and Shardy by `nn` and `dist`";
  let description = [{
    It reads MLIR's generic form and knows ops by name, so it needs no StableHLO
    library. Calls are inlined, whatever their dialect. An op that it does not
    know is refused by name and location.
  }];
}

def ImportLinalg : DistOptPass<"import-linalg"> {
  let summary = "Puts `linalg` on tensors into the form that its rules need";
  let description = [{
    The structured ops stay, and their rules are read from their indexing maps.
    Scalars move into the bodies that use them. A reduction starts from nothing,
    and its initial value is added afterwards, so that it counts once however the
    op is sharded. `tensor` ops and constants become `nn` ops.
  }];
}

def ExpandFormulas : DistOptPass<"nn-expand-formulas"> {
  let summary = "Replaces the composites that only abbreviate a formula";
  let description = [{
    Front ends share these ops, such as the inverse trigonometric functions and
    convolution, so that each formula is written once. They become primitives before
    a plan is applied, so a style sees a convolution's matmul like any other.
  }];
}

def Specialize : DistOptPass<"nn-specialize"> {
  let summary = "Gives each dynamic dim a number or a formula";
  let description = [{
    An argument has the shape that is given for it, and any other dynamic dim of an argument
    becomes a symbol. A size follows from the ops that tie it to others, forward or backward.
    One that nothing decides, or on which two ops disagree, is an error. Each later pass names
    the sizes too, if that is not done yet.
  }];
  let options = [
    ListOption<"shapes", "shapes", "std::string",
               "For an argument with dynamic dims, its name and shape: `x:8x16`">,
  ];
}

def RaiseAttention : DistOptPass<"nn-raise-attention"> {
  let summary = "Makes every attention an `nn.attention` with a structured mask";
  let description = [{
    It finds attention that is written out as matmuls and a softmax, and its gradient
    if another framework has differentiated it. Masks become a band, documents and
    valid keys where they can, and repeated key heads become shared ones. Where a
    softmax of a product stays as it is, a remark says why.
  }];
}

def RaiseExperts : DistOptPass<"nn-raise-experts"> {
  let summary = "Makes a mixture's grouped matmuls routed ones, which need no sort of the batch";
  let description = [{
    A model sorts its tokens by expert, multiplies them in groups, and restores their order.
    The pass cancels the sort against its inverse, so that no op mixes the rows of the
    batch. It also finds a grouped matmul that JAX has written out with masks. Where a
    sort has to stay, a remark says why.
  }];
}

def SliceBeforeHead : DistOptPass<"nn-slice-before-head"> {
  let summary = "Takes a slice of large logits' rows before the head, and not after it";
  let description = [{
    The head and its loss then have the same rows, as `nn-block-head` needs.
  }];
}

def ApplyPlan : DistOptPass<"dist-apply-plan"> {
  let summary = "Turns a plan into a mesh, annotations and split points";
  let description = [{
    The batch is sharded over the data axes and the micro-batches, and the sequence
    over `sep`. A style or `ep` shards a weight, and pins it so where it is used;
    which dim that is, the rule of the op that uses it tells. Other parameters are
    replicated. ZeRO adds its axis to the shardings of a parameter's state, its
    gradient and itself. Sequence and context parallelism are constraints on
    activations, recomputation is a mark on ops, and the settings of training are
    attributes of the module.

    Later passes never read the plan. Without one, this pass only finds the mesh
    of the program's own annotations, names its arguments and results, and marks
    the inputs that are not of the batch as `dist.shared`.
  }];
  let options = [
    Option<"planFile", "plan", "std::string", "", "The plan's JSON file">,
  ];
}

def Autodiff : DistOptPass<"nn-autodiff"> {
  let summary = "Adds the gradient of the first result for each parameter";
  let description = [{
    Afterwards each parameter on which the loss depends has a result with
    `dist.gradient_of`, named `gradient.` and its name. New ops have the phase `W` if they lead only to
    weights, and `I` otherwise. With `nn.loss_scale`, the gradients are those of the
    loss times a new argument, which `nn-optimizer` divides by.

    Differentiating before sharding makes the data-parallel sum and the backward
    all-reduces fall out of partial values, so that none is inserted by hand.
  }];
  let options = [
    Option<"onlyWithOptimizer", "only-with-optimizer", "bool", "false",
           "Do nothing unless the module has `nn.optimizer`">,
  ];
}

def Accumulate : DistOptPass<"nn-accumulate"> {
  let summary = "Lets gradients add up across calls";
  let description = [{
    Needs `nn-autodiff`. Each parameter with `dist.accumulation` gets a tensor of
    state for the sum of its gradients, in at least 32 bits and without the loss's
    scale. A program that adds to those sums loses its optimizer. A program that
    applies them sets them to zero.
  }];
}

def Optimizer : DistOptPass<"nn-optimizer"> {
  let summary = "Replaces gradients by updates of the parameters";
  let description = [{
    Needs `nn-autodiff`. It takes the optimizer from `nn.optimizer`,
    and does nothing without one. The arithmetic is
    that of `torch.optim`, or of a group's update function. State and numeric settings become arguments, so a
    learning rate can change with no new compilation.

    Gradients are sharded as their parameters' attributes say, unscaled, and clipped.
    If a scaled one overflows, nothing is updated but the scale.
  }];
  let options = [
    Option<"keepGradients", "keep-gradients", "bool", "false",
           "Keep the gradients as results too">,
  ];
}

def Decompose : DistOptPass<"nn-decompose"> {
  let summary = "Replaces composite ops by primitives";
  let description = [{
    It runs after `nn-autodiff`, so composites keep their own gradients, and
    before completion, so a softmax or a cross entropy over a sharded dim reduces
    partial maxima and sums, and gathers nothing. Sums of 16-bit floats become sums
    in f32 that are rounded once, however they are sharded.
  }];
}

def GuardUpdates : DistOptPass<"nn-guard-updates"> {
  let summary = "Makes every update conditional on the program's checks";
  let description = [{
    A check is a result with `dist.check`. Unless all of them are zero, each
    argument that the step updates keeps its value, so the runtime can raise the
    check's error with nothing to undo. A new setting, `checks.waived`, lets the
    updates go ahead regardless, which made-up inputs need.

    It runs after `nn-optimizer` and `nn-decompose`, which add updates, and does
    nothing to a program without checks.
  }];
}

def MixPrecision : DistOptPass<"nn-mix-precision"> {
  let summary = "Gives matmuls operands of the type `nn.precision`";
  let description = [{
    Needs `nn-decompose`, and does nothing without that attribute. Products are
    summed in f32. The forward results of layers with a weight are rounded too,
    so those are what the backward pass saves. A trained weight of two dims or
    more becomes the master of a 16-bit copy, which the model reads.

    It runs after `nn-autodiff`, so gradients add up in f32 with no rounding
    between the ranks, the micro-batches or the uses of a weight.
  }];
}

//===----------------------------------------------------------------------===//
// Sharding
//===----------------------------------------------------------------------===//

def UnifyMeshes : DistOptPass<"dist-unify-meshes"> {
  let summary = "Leaves one mesh on which ops run";
  let description = [{
    Meshes that divide the same ranks in different ways become parts of the axes
    of one, so that ops can run on any of them. A value on any other mesh, such as
    a sub-mesh or one with its ranks in another order, only rests there:
    `dist.remesh` moves it to where it is needed.
  }];
}

def TagChunks : DistOptPass<"dist-tag-chunks"> {
  let summary = "Gives every op a phase, a chunk and stages";
  let description = [{
    `dist.schedule` says which stage has each chunk.
    A gradient op gets its forward op's chunk. An argument lives on the stages
    that use it, and is updated on each, so a tied weight needs no special case.
    Cheap values that depend on no weight are repeated in each chunk that needs
    them, and not sent. In a program that is already tagged, ops without a place,
    such as a canonicaliser makes, take that of their neighbours.
  }];
}

def ShowRules : DistOptPass<"dist-show-rules"> {
  let summary = "Puts each op's sharding rule on it, for a person to read";
  let description = "No other pass needs this, and it changes no decision.";
}

def Complete : DistOptPass<"dist-complete"> {
  let summary = "Gives every dim of every value its axes";
  let description = [{
    Annotations spread through the ops' rules in both directions, and conflicts
    are settled by the traffic of the whole program. Afterwards every argument,
    result and op has its `dist.sharding`. An annotation on an op fixes how
    the op runs; a `dist.constraint` leaves that to cost.

    On a file whose ops have no places yet, it first runs `nn-decompose`,
    `dist-unify-meshes` and `dist-tag-chunks`.
  }];
}

def SelectImpl : DistOptPass<"dist-select-impl"> {
  let summary = "Chooses column, row, batch or replicate for each op and axis";
  let description = [{
    Needs `dist-complete`. Afterwards `dist.needs` says what each operand must
    be, and `dist.sharding` which results are partial.

    It also settles which ops cannot run micro-batch by micro-batch. What needs
    the global batch runs before the micro-batches if it depends on no parameter,
    like the count of labels, and after them if no per-row op needs it. Anything
    else is refused.
  }];
}

def InsertReshard : DistOptPass<"dist-insert-reshard"> {
  let summary = "Reshards every operand that is not as its op needs it";
  let description = [{
    Needs `dist-select-impl`. Users that need the same thing share one reshard.
    Each reshard does one thing: it resolves the time axis, or changes the layout,
    or changes the stages. Constraints disappear. With `dist.send_over`, a value that
    is replicated over that axis is sharded to be sent, and gathered on arrival.

    The location of each reshard, and of each op that fetches, gets a `#dist.cause`
    for each axis along which data moves.
  }];
}

def ExpandAttention : DistOptPass<"dist-expand-attention"> {
  let summary = "Turns context-parallel attention into local attentions and permutes";
  let description = [{
    Needs `dist-prune`. Under `by zigzag`, ranks swap half of their queries, so that
    each has as many visible scores as any other. Under `by ring`, the keys and values
    also pass from rank to rank, while each rank works on those that it has. The parts
    are merged by their log-sum-exps, and so are sinks.
  }];
}

def ExpandExperts : DistOptPass<"dist-expand-experts"> {
  let summary = "Turns `nn.at_experts` into a sort, token dispatch, grouped matmuls and token combine";
  let description = [{
    Needs `dist-prune`. Under expert parallelism, the rows that a rank has no room for
    wait for further rounds, in a loop that runs until none is left.
  }];
}

def RefuseConflicts : DistOptPass<"dist-refuse-conflicts"> {
  let summary = "Under `dist.strict`, fails on communication that the plan does not imply";
  let description = [{
    Needs `dist-prune`, since only then is it known which ops communicate. It reads
    the `dist.conflicts` that `dist-insert-reshard` records.
  }];
}

def LowerReshard : DistOptPass<"dist-lower-reshard"> {
  let summary = "Turns reshards into collectives, exchanges, transfers and slices";
  let description = [{
    Needs `dist-insert-reshard`. A collective is used where it moves exactly what
    is missing, and an exchange otherwise.
  }];
}

//===----------------------------------------------------------------------===//
// Pipelining and partitioning
//===----------------------------------------------------------------------===//

def CountFlops : DistOptPass<"dist-count-flops"> {
  let summary = "Notes the step's matmul work, for the report's MFU";
  let description = [{
    It sets `dist.model_flops`, and so must come before anything is recomputed.
  }];
}

def DeferHead : DistOptPass<"dist-defer-head"> {
  let summary = "Keeps large logits from being saved for the backward pass";
  let description = [{
    A head is a product with a matrix whose result is normalised along its last dim. The
    pass marks it `exec.head` if a rank has 2²² logits or more.
    Where each row's gradient needs no other row, the head and its loss move into the
    backward pass, so that `nn-block-head` can do both in one loop. Otherwise the
    logits are marked to be recomputed.
  }];
}

def PlaceAtExperts : DistOptPass<"dist-place-at-experts"> {
  let summary = "Decides which ops of a mixture run where the experts are";
  let description = [{
    It follows `dist-lower-reshard`. Routed matmuls and the ops between them go into an
    `nn.at_experts` for each pass. What the backward pass needs of the forward pass is
    kept at the experts.
  }];
}

def RecomputeMarked : DistOptPass<"dist-recompute-marked"> {
  let summary = "Has the backward pass compute marked ops again: activation checkpointing";
  let description = [{
    It follows `dist-lower-reshard`. The results of ops that are marked `dist.recompute` are
    not saved, and the marks go. Collectives are ops like any other by now, so a
    weight or a sequence that was gathered is gathered again.
  }];
}

def RecomputeFree : DistOptPass<"dist-recompute-free"> {
  let summary = "Has the backward pass compute again what costs it nothing";
  let description = [{
    Those are views, and short elementwise formulas of values that are saved anyway,
    if the kernels that use them can compute them as they read.
  }];
}

def Outline : DistOptPass<"dist-outline"> {
  let summary = "Moves each chunk's and phase's ops into a function";
  let description = [{
    Needs `dist-lower-reshard`. Afterwards `@main` holds only tasks. A chunk's
    backward pass is one of them, or two if the schedule runs its halves apart. Saved values
    are operands of the backward tasks, and accumulators are explicit. Recomputed ops
    are then in another function than their originals, where no later pass can merge the two.
  }];
}

def ScheduleTasks : DistOptPass<"dist-schedule"> {
  let summary = "Orders each stage's tasks over the micro-batches";
  let description = [{
    Needs `dist-outline`. It follows the schedule that `dist.schedule` names, 1F1B
    by default, and places the transfers so that none can deadlock.
  }];
}

def OptimizeComm : DistOptPass<"dist-optimize-comm"> {
  let summary = "Puts collectives in buckets, and starts them early";
  let description = [{
    Needs `dist-outline`. Reductions that can be under way together, and gathers of
    results, go in buckets of at most `dist.bucket_bytes`. A bucket starts as soon
    as its tensors exist. Without micro-batches, that is in the backward task that
    makes them. Gathers of weights start one layer ahead of their use.

    Afterwards a `dist.start` marks each start, and each collective stands where its
    result is taken. The pass goes by the largest shards of the global tensors, so all
    ranks agree. With `dist.no_overlap`, or with dynamic dims, it does nothing.
  }];
}

def Partition : DistOptPass<"dist-partition"> {
  let summary = "Makes shapes local";
  let description = [{
    Needs `dist-schedule`. Afterwards there is one nested module for each set of
    ranks whose shards have the same shapes: just one, if all shardings are even.
    Offsets come from `dist.block_offset`, so the work does not grow with the mesh.
  }];
}

def Prune : DistOptPass<"dist-prune"> {
  let summary = "Leaves each rank only its own ops and tensors";
  let description = [{
    Needs `dist-partition`. Each module becomes one for each stage, and transfers
    become sends and receives. No op that communicates is dropped as dead.
  }];
  let options = [
    Option<"rank", "rank", "int64_t", "-1", "Keep only this rank's module">,
  ];
}

def Verify : DistOptPass<"dist-verify"> {
  let summary = "Checks that a group of passes has done its work";
  let description = [{
    `placed`: every op has a place, and uses no value from a later phase; a chunk is
    on one stage; and each collective, cast and constant is in the chunk of its operand or a user.
    `sharded`: also, every value has a sharding, every operand is as its op needs
    it and on its stages, and no reshard is left; each op's shardings follow its
    rule, and each collective turns its operand's sharding into its result's.
    `dist-outline` checks the same, so every compilation does. `outlined`: the same holds
    in each task, and across the tasks' operands and results. `local`: only pruned programs
    are left, with no op that should have been expanded.
  }];
  let options = [
    Option<"state", "state", "std::string", "", "placed, sharded, outlined or local">,
  ];
}

def EndPhase : DistOptPass<"dist-end-phase"> {
  let summary = "Notes in the module which phase of compilation it has come to";
  let description = "`--compile-to` ends with it, so that `--compile-from` can check what it is given.";
  let options = [
    Option<"phase", "phase", "std::string", "", "The phase that has just run">,
    Option<"target", "target", "std::string", "", "The back end, if compilation must go on for just that one">,
  ];
}

def ResumePhase : DistOptPass<"dist-resume-phase"> {
  let summary = "Checks and removes the note of `dist-end-phase`";
  let options = [
    Option<"phase", "phase", "std::string", "", "The last phase that must have run; none by default">,
    Option<"target", "target", "std::string", "", "The back end that compilation goes on for">,
  ];
}

//===----------------------------------------------------------------------===//
// Checking against one device
//===----------------------------------------------------------------------===//

def Strip : DistOptPass<"dist-strip"> {
  let summary = "Removes all that is said of distribution";
  let description = [{
    What is left gives the result against which any other is right or wrong. Local
    regions have no meaning without their mesh, so a program that has some keeps
    it, and is replicated everywhere else.
  }];
}

def NumberOps : DistOptPass<"dist-number-ops"> {
  let summary = "Numbers the ops, so that two compilations can be compared";
  let description = [{
    The number is part of an op's location, and so changes no decision.
  }];
}

def Probe : DistOptPass<"dist-probe"> {
  let summary = "Makes the value of every numbered op a result";
  let description = [{
    Needs `dist-select-impl`, so that watching the ops does not change how they
    run. The new results come first, in the order of the ops, and are named for
    the ops and their locations.
  }];
}

//===----------------------------------------------------------------------===//
// Lowering
//===----------------------------------------------------------------------===//

def Rematerialize : DistOptPass<"nn-rematerialize"> {
  let summary = "Computes cheap values again, where that ends their live ranges";
  let description = [{
    Needs `dist-prune`. A program that another framework has differentiated keeps many
    elementwise results for its backward pass. Where late users can compute one in their
    own kernels, from tensors that are live anyway, they get a copy of its ops.
  }];
}

def BlockHead : DistOptPass<"nn-block-head"> {
  let summary = "Computes large logits and their gradients a block of rows at a time";
  let description = [{
    Needs `dist-prune`. A matmul that is marked `exec.head`, and all that is computed
    from it until that is small again, then run in
    a loop over blocks of 1,024 to 2,048 rows. For 16-bit operands,
    the classes are padded to a multiple of 8.
  }];
}

def SelectAttention : DistOptPass<"nn-select-attention"> {
  let summary = "Leaves attention to the target's library, or else computes it in blocks";
  let description = [{
    Needs `dist-expand-attention`. An op that the library has a kernel for is marked
    `exec.library`. Any other becomes matmuls and elementwise ops on up to 256 queries
    at a time, without the keys that its band hides, and a remark says why.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"cpu\"", "`cpu` or `cuda`">,
    Option<"arch", "arch", "std::string", "", "For CUDA, the GPU's architecture; by default an H100's">,
  ];
}

def LegalizeForNccl : DistOptPass<"dist-legalize-for-nccl"> {
  let summary = "Rewrites the reductions that NCCL lacks or gets wrong";
  let description = [{
    Needs `dist-prune`, and runs only for CUDA. NCCL has no 16-bit integers, so
    they are reduced as i32. Its maximum and minimum of floats discard NaN, so
    these are reduced as integers of the same order, with NaN as the one that wins.
    Both double the bytes of a 16-bit tensor.
  }];
}

def PrepareFusion : DistOptPass<"nn-prepare-fusion"> {
  let summary = "Rewrites local programs so that `nn-fuse` has less to store";
  let description = [{
    Needs `dist-prune`. A swap of the halves of a last dim, as in RoPE, becomes views
    and a selection. A reduction over dims of size 1 becomes a reshape, and a matmul's
    operand is computed in the order in which the matmul reads it.
  }];
}

def Fuse : DistOptPass<"nn-fuse"> {
  let summary = "Decides which elementwise results are stored";
  let description = [{
    An op that is marked `exec.fusion` is stored, by one kernel with the others of
    that number. The rest are computed inside the kernels that use them.
  }];
}

def ToLinalg : Pass<"nn-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Lowers programs to `exec`, with `linalg` kernels";
  let description = [{
    Needs `dist-prune`. Reshapes, transposes, broadcasts and slices become strides
    of the kernels and GEMMs that read them. Parameters and accumulators are
    updated in place. The schedule becomes calls, with loops for its steady state,
    and values that pass between tasks live in rings of as many micro-batches as
    are in flight.
  }];
  let dependentDialects = ["::distopt::exec::ExecDialect"];
}

def AssignStreams : Pass<"exec-assign-streams", "::mlir::ModuleOp"> {
  let summary = "Moves communication to streams of its own, ordered by events";
  let description = [{
    Needs `nn-to-linalg`. Transfers get a stream, and so does each group of ranks.
    A call starts when stream 0 has come to it. Stream 0 waits for it only before
    work that needs one of its buffers, or to bound the memory that calls in flight
    hold. Calls keep the host's order, and every function ends with all streams
    joined, so a step can be captured as a graph. With `dist.no_overlap`, it does nothing.
  }];
}

def PlanBuffers : Pass<"exec-plan-buffers", "::mlir::ModuleOp"> {
  let summary = "Places all temporary buffers in one arena";
  let description = [{
    Buffers whose live ranges are apart share memory. What another stream touches is
    live from that stream's fork to the wait that joins it. Afterwards each `exec.alloc`
    and `exec.call` has an offset, and each function its `exec.arena` size.
  }];
}

def VerifyPrograms : DistOptPass<"exec-verify"> {
  let summary = "Plays all ranks' programs, and refuses any that could hang or race";
  let description = [{
    Needs `exec-plan-buffers`. No send is taken to buffer, and each rank communicates
    in the order of its calls. All ends of a call must agree on it, events must order
    the streams that share a buffer, all streams must fork from stream 0 and join it,
    and each micro-batch must be added to each accumulator once. Whatever writes a bundle or a report does the same.
  }];
}

#endif // DISTOPT_PASSES_PASSES_TD

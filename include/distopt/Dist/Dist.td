#ifndef DISTOPT_DIST_DIST_TD
#define DISTOPT_DIST_DIST_TD

include "distopt/Dist/DistAttrs.td"
include "distopt/Interfaces/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Dist_Op<string mnemonic, list<Trait> traits = []>
    : Op<Dist_Dialect, mnemonic, traits>;

// The op keeps its input's value, and gives it the layout `sharding`.
def Relayout : NativeOpTrait<"Relayout"> {
  let cppNamespace = "::distopt::dist";
}

class Dist_RelayoutOp<string mnemonic, list<Trait> traits = [], dag more = (ins),
                      string details = "">
    : Dist_Op<mnemonic, !listconcat([Relayout], traits)> {
  let arguments = !con((ins AnyRankedTensor:$input, Dist_ShardingAttr:$sharding), more);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input `to` $sharding " # details #
      " attr-dict `:` custom<Signature>(type($input), type($result))";
}

//===----------------------------------------------------------------------===//
// Annotations
//===----------------------------------------------------------------------===//

def Dist_ConstraintOp : Dist_RelayoutOp<"constraint", [Pure,
    SameOperandsAndResultType, DeclareOpInterfaceMethods<ShardableOpInterface>,
    DeclareOpInterfaceMethods<DifferentiableOpInterface>],
    (ins UnitAttr:$pinned, UnitAttr:$isolated),
    "(`pinned` $pinned^)? (`isolated` $isolated^)?"> {
  let summary = "A sharding constraint: says how a value is sharded at this point";
  let description = [{
    Completion may add axes to open dims, and lets partial values through unless
    every dim is closed. If the constraint is `pinned`, the result's users must take
    that sharding, whatever it costs. This is how a tensor-parallel style fixes a
    weight's use. If the constraint is `isolated`, it does not propagate to the ops
    before it or to the gradient, and always lets partial values through. This is
    how ZeRO's shardings stay out of the model.
  }];
}

def Dist_SplitPointOp : Dist_Op<"split_point"> {
  let summary = "Ends one pipeline chunk and begins the next";
  let description = [{
    `nn-autodiff` mirrors each split point as a `backward` one, which returns to the
    chunk before. `dist-tag-chunks` removes all split points.
  }];
  let arguments = (ins UnitAttr:$backward);
  let assemblyFormat = "(`backward` $backward^)? attr-dict";
}

def Dist_ReshardOp : Dist_RelayoutOp<"reshard", [Pure, SameOperandsAndResultType,
    DeclareOpInterfaceMethods<DifferentiableOpInterface>]> {
  let summary = "Changes a value's layout or stages, by means not yet chosen";
}

def Dist_RemeshOp : Dist_Op<"remesh", [Pure, SameOperandsAndResultType,
    DeclareOpInterfaceMethods<ShardableOpInterface>]> {
  let summary = "Moves a value from or to another mesh than the program's";
  let description = [{
    A side that is left out is on the program's mesh, however completion shards it.
    To the other passes, a value on another mesh looks replicated, and only this op
    uses it. `dist-partition` turns the op into one exchange.
  }];
  let arguments = (ins AnyRankedTensor:$input, OptionalAttr<Dist_ShardingAttr>:$source,
                       OptionalAttr<Dist_ShardingAttr>:$target);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat =
      "$input (`from` $source^)? (`to` $target^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Local regions
//===----------------------------------------------------------------------===//

class Dist_LocalRegionOp<string mnemonic> : Dist_Op<mnemonic, [Pure,
    SameOperandsAndResultElementType,
    DeclareOpInterfaceMethods<ShardableOpInterface, ["localize"]>,
    DeclareOpInterfaceMethods<DifferentiableOpInterface, ["verifyDifferentiable"]>]> {
  let results = (outs AnyRankedTensor:$result);
  let extraClassDeclaration = [{
    /// The axes along which a value becomes local, or ceases to be.
    ::distopt::Axes getLocalAxes();
  }];
  let hasVerifier = 1;
}

def Dist_ToLocalOp : Dist_LocalRegionOp<"to_local"> {
  let summary = "Gives each rank its own shard of a tensor, and so begins a local region";
  let description = [{
    A local region is code for one rank, like the body of JAX's `shard_map`. The
    result, and all that is computed from it, is *local* along the axes of the
    sharding `blocks`: each coordinate has a value of its own. The compiler may
    still shard by other axes, and values that are not local mix in freely. All
    shards must have one shape. A result of the program that is still local becomes
    the stack of the ranks' values, along a new first dim.

    ```mlir
    %rows = dist.to_local %x as <#mesh, [ {dp}, {} ]>
        : tensor<8x6xf32> -> tensor<4x6xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, Dist_ShardingAttr:$blocks);
  let assemblyFormat =
      "$input `as` $blocks attr-dict `:` type($input) `->` type($result)";
}

def Dist_FromLocalOp : Dist_LocalRegionOp<"from_local"> {
  let summary = "Takes the ranks' own values as the shards or partial values of one tensor";
  let description = [{
    The result is no longer local along the axes of the sharding `blocks`, nor along
    the axes in `equal`, on which the ranks must have the same value. This op can
    express any collective. With `sum{dp}` it is an all-reduce, and with a dim
    sharded by `dp` it is an all-gather. Followed by a `to_local`, these become a
    reduce-scatter and an all-to-all.
  }];
  let arguments = (ins AnyRankedTensor:$input, Dist_ShardingAttr:$blocks,
                       OptionalAttr<Dist_AxesAttr>:$equal);
  let assemblyFormat = [{
    $input `as` $blocks `` custom<Equal>($equal, ref($blocks)) attr-dict
    `:` type($input) `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Moving data
//===----------------------------------------------------------------------===//

def Dist_LocalSliceOp : Dist_RelayoutOp<"local_slice", [Pure]> {
  let summary = "Keeps a part of the rank's shard, with no communication";
}

def Dist_MakePartialOp : Dist_RelayoutOp<"make_partial", [Pure]> {
  let summary = "Turns replicas into partial values, with no communication";
  let description = "For a sum, all ranks of a group but the first hold zeros.";
}

// Ops that communicate are not pure: one rank may not drop what its peers run.
class Dist_CollectiveOp<string mnemonic, dag more = (ins), string details = "">
    : Dist_RelayoutOp<mnemonic, [IsCollective], !con((ins Dist_AxesAttr:$axes), more),
                      details # " `over` custom<Axes>($axes, ref($sharding))"> {
  let description = [{
    The group is the ranks that differ on `axes` alone. After partitioning, an
    operand or a result that holds an equal piece for each rank of the group has
    those pieces along its first dim.
  }];
  let hasVerifier = 1;
}

defvar Reduces = (ins Dist_ReductionAttr:$reduction);

def Dist_AllReduceOp : Dist_CollectiveOp<"all_reduce", Reduces, "`` $reduction"> {
  let summary = "Gives each rank of a group the reduction of all their partial values";
}
def Dist_ReduceScatterOp : Dist_CollectiveOp<"reduce_scatter", Reduces, "`` $reduction"> {
  let summary = "Gives each rank of a group an equal shard of the reduction of their partial values";
}
def Dist_AllGatherOp : Dist_CollectiveOp<"all_gather"> {
  let summary = "Gives each rank of a group all of their equally sized shards";
}
def Dist_AllToAllOp : Dist_CollectiveOp<"all_to_all"> {
  let summary = "Reshards a tensor over a group's axes from one factor to another";
}

def Dist_ExchangeOp : Dist_RelayoutOp<"exchange", [IsCollective],
    (ins Dist_ShardingAttr:$source, Dist_Sizes:$shape,
         OptionalAttr<Dist_IndexMapAttr>:$map, Optional<AnyRankedTensor>:$around),
    "`from` $source `shape` custom<Sizes>($shape) (`map` $map^)? (`into` $around^ `:` type($around))?"> {
  let summary = "Sends each rank just the elements of its new shard that it lacks";
  let description = [{
    An exchange serves wherever no collective does exactly that: with uneven shards,
    several axes on one dim, or different factors. No rank builds the global tensor,
    whose shape is `shape`. Where `source` is partial over axes that shard the
    result, the partial values are reduced on arrival.

    After partitioning, the two shardings may be on different meshes, and `map` may
    say where a source of another shape lies in the result. Elements keep the
    source's order. Elements that the source lacks are taken from `around`.
  }];
  let builders = [
    OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input, "ShardingAttr":$source,
                   "ShardingAttr":$target, "const Sizes &":$shape), [{
      build($_builder, $_state, type, input, target, source, shape, {}, {});
    }]>,
  ];
  let extraClassDeclaration = "::distopt::Exchange describe();";
  let hasVerifier = 1;
}

def Dist_PermuteOp : Dist_Op<"permute", [IsCollective, SameOperandsAndResultType]> {
  let summary = "Gives member `i` of a group the tensor of member `sources[i]`";
  let description = "The op stands only in partitioned programs.";
  let arguments = (ins AnyRankedTensor:$input, DenseI64ArrayAttr:$sources,
                       Dist_AxesAttr:$axes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input `from` $sources `over` $axes attr-dict `:` type($result)";
  let hasVerifier = 1;
}

class Dist_RaggedOp<string mnemonic, dag more = (ins), string details = "",
                    list<Trait> traits = []>
    : Dist_Op<mnemonic, !listconcat([IsCollective, AllElementTypesMatch<["input", "result"]>], traits)> {
  let arguments = !con((ins AnyRankedTensor:$input, 2DTensorOf<[I64]>:$counts,
                            Optional<0DTensorOf<[I64]>>:$round), more,
                       (ins Dist_AxesAttr:$axes, Dist_Size:$load));
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input `by` $counts (`round` $round^)? " # details #
      " `over` $axes `load` custom<Size>($load) attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Dist_DispatchOp : Dist_RaggedOp<"dispatch"> {
  let summary = "Token dispatch: a ragged all-to-all of rows to the ranks of their experts";
  let description = [{
    Each member of the group has equally many *slots* for experts, and the input's rows are
    sorted by slot. `counts` is the same on all members, and says how many rows each has
    for each slot. Its last column counts the rows that have no expert, which stay.

    The rows that come to a member are in the order of slot and then sender, with its own
    rows that have no expert last. The result holds as many of them as it has room for,
    from that number times `round` on. Its other rows are undefined. The cost model expects
    a member to send `load` rows, evenly to all. The op stands only in partitioned programs.
  }];
}

def Dist_CombineOp : Dist_RaggedOp<"combine", (ins Optional<AnyRankedTensor>:$sofar),
    "(`into` $sofar^)?", [AttrSizedOperandSegments]> {
  let summary = "Token combine: returns rows to where `dist.dispatch` took them from";
  let description = "The rows of other rounds are those of `sofar`, or else undefined.";
}

def Dist_StartOp : Dist_Op<"start", [AllTypesMatch<["inputs", "outputs"]>]> {
  let summary = "Starts the collectives that use its results, asynchronously and as one bucket";
  let description = [{
    Each result is its operand, and has one use: a collective or an exchange, which
    marks the point by which the communication must be done. Several such
    collectives make a *bucket*. They are then all-reduces, reduce-scatters or
    all-gathers, with one group. Those that reduce have one element type and reduction. `dist-partition` puts
    one collective in this op's place.

    ```mlir
    %started:2 = dist.start %a, %b : tensor<8xf32>, tensor<4x4xf32>
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let assemblyFormat = "$inputs attr-dict `:` type($inputs)";
  let hasVerifier = 1;
}

def Dist_CoalescedOp : Dist_Op<"coalesced", [IsCollective]> {
  let summary = "Several all-gathers, or several reduce-scatters of sums, as one call";
  let description = [{
    Unlike a bucket in one buffer, it copies nothing. Each result is its operand with
    a first dim for the group's ranks, or under `scatter` its operand without that dim.
    The op stands only in partitioned programs.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, UnitAttr:$scatter,
                       Dist_AxesAttr:$axes);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let assemblyFormat =
      "(`scatter` $scatter^)? $inputs `over` $axes attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Dist_PackOp : Dist_Op<"pack", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The elements of a bucket's tensors, one tensor after another";
  let description = [{
    `nn-to-linalg` has the tensors made in the bucket's own memory where it can, so
    that nothing is copied.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$inputs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Dist_UnpackOp : Dist_Op<"unpack", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The tensor of a bucket that begins at element `first`";
  let description = "`nn-to-linalg` leaves the tensor in the bucket's memory where it can.";
  let arguments = (ins AnyRankedTensor:$input,
                       Dist_Size:$first);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input `from` custom<Size>($first) attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Dist_AccumulateOp : Dist_RelayoutOp<"accumulate", [Pure],
    (ins Optional<AnyRankedTensor>:$sofar),
    "(`into` $sofar^ `:` type($sofar))?"> {
  let summary = "Resolves the time axis, for use after the last micro-batch";
  let description = [{
    This is gradient accumulation. Values that are partial over the time axis are
    reduced, and shards along that axis are concatenated. `dist-outline` makes the
    running value `sofar` explicit.
  }];
}

def Dist_TransferOp : Dist_RelayoutOp<"transfer", [SameOperandsAndResultType],
    (ins I64Attr:$source, DenseI64ArrayAttr:$targets),
    "`from` `stage` $source `to` `stages` $targets"> {
  let summary = "Copies each rank's shard to its peers on other stages";
}

def Dist_SendOp : Dist_Op<"send"> {
  let summary = "The sending end of a transfer";
  let description = "Both ends have the same `message`, which no other transfer of the function has.";
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$stage,
                       DefaultValuedAttr<I64Attr, "0">:$message);
  let assemblyFormat = "$input `to` `stage` $stage attr-dict `:` type($input)";
}

def Dist_RecvOp : Dist_Op<"recv"> {
  let summary = "The receiving end of a transfer";
  let arguments = (ins I64Attr:$stage, DefaultValuedAttr<I64Attr, "0">:$message);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "`from` `stage` $stage attr-dict `:` type($result)";
}

def Dist_BlockOffsetOp : Dist_Op<"block_offset", [Pure, Rematerializable]> {
  let summary = "The global index at which the rank's shard of a factor starts";
  let description = [{
    The factor has `size` indices and is sharded by `axes`. If the axes have that
    size too, the result is the rank's coordinate on them. Because the offset is
    known only at run time, ranks whose shards have the same shapes share one
    program.
  }];
  let arguments = (ins Dist_Size:$size, Dist_AxesAttr:$axes);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "custom<Size>($size) `over` $axes attr-dict `:` type($result)";
}

//===----------------------------------------------------------------------===//
// Tasks
//===----------------------------------------------------------------------===//

def Dist_TaskOp : Dist_Op<"task", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs the function of one chunk and phase";
  let description = [{
    Unless its phase is `before`, `between` or `after`, a task runs once for each
    micro-batch, and each run has results of its own. The exception is a result
    that `dist.updates` an argument: it is an accumulator, which each run passes
    to the next. A `transfer` task holds only transfers, and runs on both ends.

    Where micro-batches differ in size, the function `variants[i]` takes over
    from micro-batch `firsts[i]` on.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyRankedTensor>:$inputs,
                       UnitAttr:$transfer,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$variants,
                       OptionalAttr<DenseI64ArrayAttr>:$firsts);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let assemblyFormat = [{
    (`transfer` $transfer^)? $callee `(` $inputs `)`
    (`then` $variants^ `from` $firsts)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let extraClassDeclaration = [{
    /// The callee, and then the variants.
    ::llvm::SmallVector<::mlir::FlatSymbolRefAttr> getFunctions();
    /// Returns the function that runs the given micro-batch.
    ::mlir::FlatSymbolRefAttr getFunction(int64_t microBatch);
  }];
}

def Dist_ScheduleOp : Dist_Op<"schedule", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "The order in which one stage runs its repeated tasks";
  let description = [{
    Each entry is a task and a micro-batch. Transfers that follow one another run as
    one group. `actions` is the schedule that the entries follow, for the report: a
    kind, a chunk and a micro-batch for each action, whether it has a task or not.

    ```mlir
    dist.schedule stage 0 [@forward0 0, @forward0.send1 0, @forward0 1]
    ```
  }];
  let arguments = (ins I64Attr:$stage, FlatSymbolRefArrayAttr:$tasks,
                       DenseI64ArrayAttr:$microBatches, OptionalAttr<DenseI64ArrayAttr>:$actions);
  let assemblyFormat = "`stage` $stage custom<Entries>($tasks, $microBatches) attr-dict";
  let hasVerifier = 1;
}

#endif // DISTOPT_DIST_DIST_TD

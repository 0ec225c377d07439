#ifndef DISTOPT_DIST_DISTATTRS_TD
#define DISTOPT_DIST_DISTATTRS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Dist_Dialect : Dialect {
  let name = "dist";
  let cppNamespace = "::distopt::dist";
  let summary = "Where tensors and ops live, and how data moves between ranks";
  let description = [{
    Shardings are attributes, not parts of types, so that the ops of any dialect
    stay valid. Types have global shapes until `dist-partition`, and local shapes
    afterwards.

    | On | Attribute | Meaning |
    |---|---|---|
    | module | `dist.mesh` | The mesh on which the program's ops run |
    | module | `dist.plan` | A `#dist.plan`: the filled-in plan, for the report |
    | module | `dist.example` | For each symbol of its sizes, the value for which the program is tuned |
    | module | `dist.conditions` | A `#dist.sizes` of formulas, none of which may be negative when the program runs |
    | module | `dist.seed` | The seed of random numbers and initialisation |
    | module | `dist.schedule` | A `#dist.schedule`. A string with its name, or with its lists as JSON, is read too |
    | module | `dist.chunks` | How many chunks there are, empty ones too, if that is more than the stages |
    | module | `dist.send_over` | The name of an axis whose ranks each send another stage only a part of what they all have |
    | module | `dist.bucket_bytes` | The most that a bucket of collectives holds on one rank |
    | module | `dist.model_flops` | The matmul work of a step on one device, with nothing recomputed |
    | module | `dist.capacity_factor` | How many times its even share of rows a rank's experts take in one round |
    | module | `dist.prepass` | Why the step has a prepass, in the report's words |
    | module | `dist.no_overlap` | Communication stays where its result is needed, on stream 0 |
    | module | `dist.strict` | Data that moves because of a conflict is an error |
    | module | `dist.ranks` | After partitioning: for each mesh axis, the first coordinate and the count of the coordinates that run this module |
    | module | `dist.tensor_order` | After partitioning: the names of the arguments, which a bundle lists in this order |
    | module | `dist.compiled_to`, `dist.target` | In the output of `--compile-to`: the last phase that ran, and the back end that it ran for |
    | op | `dist.rule` | Its `#dist.rule`. An op that has a rule in code must agree with it |
    | op | `dist.conflicts` | Under `dist.strict`: the `#dist.cause`s of a conflict, in a list for each tensor that the op moves |
    | op | `dist.place` | Its phase, chunk and stages |
    | op | `dist.sharding` | A sharding for each result |
    | op | `dist.needs` | The sharding that each operand must have. An operand with another one is resharded |
    | op | `dist.impl` | For each axis that splits its work: `batch`, `column`, `row`, `expert` or `local`. It is `replicate` on the others |
    | op | `dist.local` | The axes along which it is in a local region |
    | op | `dist.recompute` | Activation checkpointing: the backward pass runs it again, and does not save its result. With a number: unless a forward op without that number uses the result |
    | argument, result | `dist.name`, `dist.aliases` | Its key in tensor files, and other names of it |
    | argument, result | `dist.sharding`, `dist.stages` | Where it lives |
    | argument, result | `dist.home` | Its sharding on its own mesh, if that is not the program's mesh |
    | argument, result | `dist.unsigned` | Tensor files hold its integers as unsigned ones |
    | argument, result | `dist.shape` | After partitioning: its global shape |
    | argument | `dist.role` | `"input"` (the default), `"parameter"`, `"frozen"`, `"state"` or `"setting"` |
    | argument | `dist.init` | `{mean = 0.0, deviation = 0.02}`: the distribution to draw it from if it is not supplied; a normal one, unless `uniform` is a third entry |
    | argument | `dist.always_updated` | A parameter that no gradient reaches gets one of zeros, so it has optimizer state and decays |
    | argument | `dist.accumulation` | `"add"`: a call adds the parameter's gradient to its accumulator, and updates nothing. `"apply"`: the update takes the accumulated gradient too, and clears it |
    | argument | `dist.state_sharding` | How a parameter's update and its optimizer state are sharded, if not as the parameter is |
    | argument | `dist.gradient_sharding` | How a parameter's gradient is sharded as soon as it is made |
    | argument | `dist.state_of` | The name of the parameter whose optimizer state or 16-bit copy it is |
    | argument | `dist.offloaded` | It lives in the host's memory |
    | argument | `dist.copy_of` | The name of the argument whose values it starts with, in a type of its own |
    | argument | `dist.bound`, `dist.ignored` | Its integers are in `[0, bound)`, or equal to `ignored` |
    | argument | `dist.shared` | Its dim 0 is not the batch. A plan does not shard an input that already has this attribute |
    | argument, result | `dist.gradient_of` | The name of the parameter whose gradient it is. Such an argument is an accumulator |
    | result | `dist.check` | The result is an i64 scalar, and a step in which it is not zero fails with this message and updates nothing. `{}` stands for the value |
    | result | `dist.updates` | The number of the argument whose next value it is. An optimizer starts from a parameter's next value in place of the old one |
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    void registerAttributes();

    /// What `getLayout` and `ruleOf` have found in this context.
    UniquingMemo<Layout> layouts;
    UniquingMemo<Rule> rules;
    /// Whether shardings, places and rules print as short aliases.
    bool printsAliases = true;
  }];
}

class Dist_Attr<string name, string text> : AttrDef<Dist_Dialect, name> {
  let mnemonic = text;
  let hasCustomAssemblyFormat = 1;
}

// A value class of `lib/`, which the attribute stores as it is.
class Stored<string type> : AttrParameter<"::distopt::" # type, ""> {
  let cppAccessorType = "const ::distopt::" # type # " &";
}

def Dist_MeshAttr : Dist_Attr<"Mesh", "mesh"> {
  let summary = "Named axes over which a program is spread";
  let description = [{
    Axes go from slowest to fastest in rank numbering, unless `ranks` lists the
    ranks in that order. A *sub-mesh* lists only some ranks. One axis may count pipeline `stages`. One may be laid
    out in `time`: its coordinates are micro-batches, which a rank runs in turn.

    ```mlir
    #mesh = #dist.mesh<dp = 2, pp = 2 stages, mp = 2, mb = 4 time>
    #ring = #dist.mesh<x = 4, ranks [0, 2, 3, 1]>
    #half = #dist.mesh<x = 2, ranks [2, 3]>
    ```
  }];
  let parameters = (ins Stored<"Mesh">:$value);
  let genVerifyDecl = 1;
}

def Dist_ShardingAttr : Dist_Attr<"Sharding", "sharding"> {
  let summary = "How a tensor is sharded over a mesh";
  let description = [{
    Each dim is a list of sized factors, and each factor is sharded by a list of
    axes, major first. The size of a dim's only factor is left out.

    ```mlir
    #dist.sharding<#mesh, [ {dp, mb}, {} ]>         // rows by dp, and each shard by mb
    #dist.sharding<#mesh, [ {}, 3 * 64{mp} ]>       // each third of a fused dim
    #dist.sharding<#mesh, [ {mp:(1)2}, {mp:(2)2} ]> // the two halves of an axis of 4
    #dist.sharding<#mesh, [ {dp, ?}, {?} ]>         // open to further axes
    #dist.sharding<#mesh, [ {dp}, {} ], sum{mp}>    // partial sums over mp
    #dist.sharding<#mesh, [ 0, -1 ]>                // shorthand: axis numbers
    ```

    A sharding prints as an alias that names each dim's axes, with `R` for a replicated
    dim: `#dp_mb-R` for the first above, and `#dp-R-sum_mp` for the partial one.

    No two of its axes overlap, and the axis of stages shards nothing.
  }];
  let parameters = (ins "MeshAttr":$meshAttr, Stored<"Sharding">:$value);
  let builders = [
    AttrBuilderWithInferredContext<(ins "MeshAttr":$mesh, "const Sharding &":$value), [{
      return $_get(mesh.getContext(), mesh, value);
    }]>,
    AttrBuilderWithInferredContext<(ins "MeshAttr":$mesh, "const Layout &":$layout), [{
      return $_get(mesh.getContext(), mesh, Sharding::of(layout));
    }]>,
  ];
  let genVerifyDecl = 1;
}

def Dist_AxesAttr : Dist_Attr<"Axes", "axes"> {
  let summary = "Axes of a mesh, major first, as in `#dist.axes<#mesh, {dp, mp}>`";
  let parameters = (ins "MeshAttr":$meshAttr, Stored<"Axes">:$value);
  let builders = [
    AttrBuilderWithInferredContext<(ins "MeshAttr":$mesh, "const Axes &":$value), [{
      return $_get(mesh.getContext(), mesh, value);
    }]>,
  ];
  let genVerifyDecl = 1;
}

def Dist_IndexMapAttr : Dist_Attr<"IndexMap", "index_map"> {
  let summary = "Where the elements of one tensor are in another";
  let description = [{
    Each dim of the source has its size, and whichever of the other numbers are
    not as for an unchanged dim. Source index `i` is at target index `j`, and at
    offset `k` on the target's dim `window`, if
    `i * scale == from + j * by + k * spaced`.

    ```mlir
    #dist.index_map<6, 36 from 1 by 3>              // x[:, 1::3]
    #dist.index_map<16 from -1 window 1 spaced 2>   // dilated windows
    ```
  }];
  let parameters = (ins Stored<"IndexMap">:$value);
}

def Dist_RuleAttr : Dist_Attr<"Rule", "rule"> {
  let summary = "How an op may be sharded: an einsum over sized factors";
  let description = [{
    It lists the factors of each dim of the operands and the results, and then each
    factor's size and kind. A factor is `parallel` unless it says otherwise. A
    `reduced` one makes the results partial, and an `unsharded` one cannot be sharded.
    `linear` says which operands may arrive as partial values, and `heavy` that the
    op's work matters more than any traffic.

    ```mlir
    #dist.rule<([a, c], [b, c]) -> ([a, b]) {a = 8, b = 6, c = 4 reduced} linear separately heavy>
    #dist.rule<([a * b]) -> ([a, b]) {a = 2, b = 3} linear moves>      // a reshape
    #dist.rule<([a, b]) -> ([a]) {a = 8, b = 4 reduced} by max>        // a maximum
    ```

    `dist-show-rules` puts each op's rule on it. An op with no rule in code is sharded
    by the one that it carries, whose factors must be of the three kinds above.
  }];
  // Only a rule that names axes needs a mesh.
  let parameters = (ins Stored<"Rule">:$value, OptionalParameter<"MeshAttr">:$meshAttr);
}

def Dist_ScheduleAttr : Dist_Attr<"Schedule", "schedule"> {
  let summary = "A pipeline schedule, by its name or as each stage's list of actions";
  let description = [{
    ```mlir
    #dist.schedule<"1f1b">
    #dist.schedule<[[ {kind = "F", chunk = 0, micro_batch = 0} ]]>
    ```
  }];
  let parameters = (ins Stored<"Pipelining">:$value);
}

def Dist_PlanAttr : Dist_Attr<"Plan", "plan"> {
  let summary = "The plan that a program was compiled under, with a plan file's keys";
  let description = [{
    Only the report reads it. The parser checks it as it would a plan file.

    ```mlir
    #dist.plan<{mesh = {dp = 2, mp = 2}, precision = "bf16"}>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$json);
}

def Dist_PlaceAttr : Dist_Attr<"Place", "place"> {
  let summary = "When and where an op runs";
  let description = [{
    The phase is `before` the micro-batches, `F` (forward), `I` (input gradient),
    `W` (weight gradient), `B` (`I` and `W` together) or `after` the micro-batches.
    A loss over the whole batch adds two phases ahead of `F`: the `prepass`, which is an
    extra forward pass of each micro-batch, and the ops `between` the two passes.
    Until `dist-tag-chunks` the phase may stand alone.

    ```mlir
    #dist.place<F, chunk 1, stages [1]>
    ```
  }];
  let parameters = (ins "Phase":$phase, "int64_t":$chunk,
                        ArrayRefParameter<"int64_t">:$stages);
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isComplete() const { return !getStages().empty(); }
    /// Whether the op runs once for each micro-batch.
    bool isRepeated() const { return dist::isRepeated(getPhase()); }
    PlaceAttr withPhase(Phase phase) const {
      return get(getContext(), phase, getChunk(), getStages());
    }
    PlaceAttr withStages(::llvm::ArrayRef<int64_t> stages) const {
      return get(getContext(), getPhase(), getChunk(), stages);
    }
  }];
}

def Dist_SizesAttr : Dist_Attr<"Sizes", "sizes"> {
  let summary = "Sizes that are formulas of named symbols";
  let description = [{
    As a tensor's encoding, it gives the size of each `?`. As a memref's memory space, it
    gives those and then each dynamic stride. Where an op has a size or an offset of its
    own, that too may be a formula in quotes.

    ```mlir
    tensor<?x?x64xf32, #dist.sizes<"batch", "length - 1">>
    ```

    A formula has integers, symbols, `+`, `-`, `*`, brackets, `floordiv(a, b)`, `min(a, b)`
    and `max(a, b)`. A symbol is at least 1. After partitioning, `@0` is the rank's
    coordinate on the first axis of the mesh. `shard(size, parts, index)` is then the size
    of a shard, `share(size, parts, index)` that of a micro-batch, and
    `largest(size, count, @1)` the most that a size is for `count` coordinates.
  }];
  let parameters = (ins Stored<"Sizes">:$value);
}

class Dist_SizeOrSizes<string name, string lower, string text>
    : Attr<CPred<"::distopt::dist::is" # name # "Attr($_self)">, text> {
  let storageType = "::mlir::Attribute";
  let returnType = "::distopt::" # name;
  let convertFromStorage = "::distopt::dist::" # lower # "In($_self)";
  let constBuilderCall = "::distopt::dist::" # lower # "Attr($_builder.getContext(), $0)";
}
def Dist_Size : Dist_SizeOrSizes<"Size", "size", "a non-negative i64, or a formula">;
def Dist_Sizes : Dist_SizeOrSizes<"Sizes", "sizes", "a list of integers or formulas">;

def Dist_ReductionAttr : Dist_Attr<"Reduction", "reduction"> {
  let summary = "`sum`, `max` or `min`";
  let parameters = (ins "::distopt::Reduction":$value);
  let returnType = "::distopt::Reduction";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::distopt::dist::ReductionAttr::get($_builder.getContext(), $0)";
}

def Dist_EntryAttr : AttrDef<Dist_Dialect, "Entry"> {
  let mnemonic = "entry";
  let summary = "In a fused location: the plan's entry behind an annotation";
  let description = [{
    The argument or the constraint is sharded over the mesh axis number `axis`
    because of the entry. `implies` says which data may move because of the entry,
    without counting as a conflict: 0 for nothing, 1 for what shifted dims fetch, 2
    for the annotated value too, and 3 for any value.
  }];
  let parameters = (ins "int":$axis, StringRefParameter<>:$text, "unsigned":$implies);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Dist_CauseAttr : AttrDef<Dist_Dialect, "Cause"> {
  let mnemonic = "cause";
  let summary = "In a fused location: why data moves along the mesh axis number `axis`";
  let description = "`op` is the name of the op at `place` that is the cause.";
  let parameters = (ins "int":$axis, StringRefParameter<>:$op,
                        "::mlir::LocationAttr":$place, StringRefParameter<>:$reason,
                        "bool":$conflict);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif // DISTOPT_DIST_DISTATTRS_TD

#ifndef DISTOPT_EXEC_EXEC_TD
#define DISTOPT_EXEC_EXEC_TD

include "distopt/Dist/DistAttrs.td"
include "distopt/Interfaces/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::distopt::exec";
  let summary = "What a rank does in a step";
  let description = [{
    Both back ends start from this dialect, and a bundle's manifest mirrors it op
    for op. A *buffer* is a `memref` of bytes, and ops work on typed, strided
    *views* of buffers. Their sizes, strides and offsets are numbers, or formulas
    of named sizes. Run-time scalars are `i64` values, made by `arith.constant`,
    `arith.addi`, loops, `exec.size` and `exec.block_offset`.

    An op that does work runs on a `stream`, 0 by default. Streams are ordered
    with each other only by `record` and `wait`.

    A kernel is a `func.func` marked `exec.kernel`, whose arguments are views and
    then scalars. It holds a `linalg.generic`, after a `linalg.fill` if that is a
    reduction, or several such sections that go over the same rows.
  }];
  let dependentDialects = [
    "::distopt::dist::DistDialect", "::mlir::arith::ArithDialect",
    "::mlir::func::FuncDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
  ];
}

class Exec_Op<string mnemonic, list<Trait> traits = []>
    : Op<Exec_Dialect, mnemonic, traits>;

class Exec_Memory<Type base, string what, list<Pred> more = []> : ConfinedType<base,
    [CPred<"::distopt::exec::spanOf(::llvm::cast<::mlir::MemRefType>($_self))">] # more,
    what # " with a supported element type and known strides, within the limit of 2^62 bytes",
    "::mlir::MemRefType">;

def Exec_Buffer : Exec_Memory<MemRefRankOf<[I8], [1]>, "buffer of bytes">;
def Exec_View : Exec_Memory<AnyMemRef, "view">;
def Exec_Flat : Exec_Memory<MemRefRankOf<[AnyType], [1]>, "contiguous 1-D view",
    [CPred<"::llvm::cast<::mlir::MemRefType>($_self).getLayout().isIdentity()">]>;

class Below<string limit, string figure> : AttrConstraint<
    CPred<"::llvm::cast<::mlir::IntegerAttr>($_self).getInt() < ::distopt::limits::" # limit>,
    "and below the limit of " # figure>;

defvar Count = ConfinedAttr<I64Attr, [IntNonNegative]>;
defvar Offset = ConfinedAttr<Count, [Below<"kProgramBytes", "2^62">]>;
defvar Lifetime = ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>;
defvar Stream = ConfinedAttr<Count, [Below<"kStreams", "1024">]>;
defvar Event = ConfinedAttr<Count, [Below<"kEvents", "2^20">]>;
class Reads<Constraint type> : Arg<type, "", [MemRead]>;
class Writes<Constraint type> : Arg<type, "", [MemWrite]>;
class Updates<Constraint type> : Arg<type, "", [MemRead, MemWrite]>;

// Other ranks see the op, so it is never dead, even if it only reads.
def Communicates : MemoryEffects<[MemWrite]>;

defvar UsesSymbol = DeclareOpInterfaceMethods<SymbolUserOpInterface>;

//===----------------------------------------------------------------------===//
// Memory and scalars
//===----------------------------------------------------------------------===//

def Exec_TensorOp : Exec_Op<"tensor", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A tensor that outlives a step, or that the host reads or writes";
  let description = [{
    `type` has the global shape, and `info` holds the `dist` attributes that the
    tensor had as an argument or a result. A literal has its `value`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<AnyRankedTensor>:$type,
                       Dist_ShardingAttr:$sharding, DictionaryAttr:$info,
                       UnitAttr:$written, OptionalAttr<ElementsAttr>:$value);
  let assemblyFormat = [{
    $sym_name `:` $type `as` $sharding `info` $info (`written` $written^)?
    (`=` $value^)? attr-dict
  }];
  let hasVerifier = 1;
}

def Exec_AddressOp : Exec_Op<"address", [Pure, UsesSymbol]> {
  let summary = "The buffer with this rank's shard of an `exec.tensor`";
  let arguments = (ins FlatSymbolRefAttr:$tensor);
  let results = (outs Exec_Buffer:$buffer);
  let assemblyFormat = "$tensor attr-dict `:` type($buffer)";
}

def Exec_AllocOp : Exec_Op<"alloc"> {
  let summary = "A temporary buffer, live from its first use to its last";
  let description = [{
    Nothing is allocated at run time: `exec-plan-buffers` gives it an `offset` in
    the function's part of the arena. Where sizes are named, it gives the buffer its
    `lifetime` instead, which is a first and a last time and an alignment, and the
    offsets follow when the sizes are bound.
  }];
  let arguments = (ins OptionalAttr<Offset>:$offset, OptionalAttr<Lifetime>:$lifetime);
  let results = (outs Res<Exec_Buffer, "", [MemAlloc]>:$buffer);
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` type($buffer)";
}

def Exec_SlotOp : Exec_Op<"slot", [Pure]> {
  let summary = "Slot number `index` of a ring of equal slots, modulo their count";
  let description = [{
    With a `table`, which repeats, the slot is the table's entry for the index. Several
    frames can so take their slots from one pool, and `frame` tells them apart for the verifier.
  }];
  let arguments = (ins Exec_Buffer:$ring, I64:$index, OptionalAttr<DenseI64ArrayAttr>:$table,
                       DefaultValuedAttr<I64Attr, "0">:$frame);
  let results = (outs Exec_Buffer:$buffer);
  let assemblyFormat = [{
    $ring `[` $index `]` (`table` $table^ `frame` $frame)? attr-dict
    `:` type($ring) `->` type($buffer)
  }];
  let hasVerifier = 1;
}

def Exec_ViewOp : Exec_Op<"view", [Pure]> {
  let summary = "Elements of a buffer, the first of them at byte `offset`";
  let arguments = (ins Exec_Buffer:$buffer, Dist_Size:$offset);
  let results = (outs Exec_View:$view);
  let assemblyFormat = "$buffer `[` custom<Size>($offset) `]` attr-dict `:` type($buffer) `->` type($view)";
  let hasVerifier = 1;
}

def Exec_SizeOp : Exec_Op<"size", [Pure]> {
  let summary = "The value of a formula of named sizes, in a function or in a kernel";
  let arguments = (ins Dist_Size:$size);
  let results = (outs I64:$value);
  let assemblyFormat = "custom<Size>($size) attr-dict";
}

def Exec_BlockOffsetOp : Exec_Op<"block_offset", [Pure]> {
  let summary = "`dist.block_offset` as a scalar, in a given micro-batch";
  let arguments = (ins Dist_Size:$size, Dist_AxesAttr:$axes, Optional<I64>:$microBatch);
  let results = (outs I64:$offset);
  let assemblyFormat = "custom<Size>($size) `over` $axes (`in` $microBatch^)? attr-dict";
}

//===----------------------------------------------------------------------===//
// Work
//===----------------------------------------------------------------------===//

class Exec_StreamOp<string mnemonic, dag args, string format, list<Trait> traits = []>
    : Exec_Op<mnemonic, traits> {
  let arguments = !con(args, (ins DefaultValuedAttr<Stream, "0">:$stream));
  let assemblyFormat = "(`on` $stream^)? " # format;
}

def Exec_LaunchOp : Exec_StreamOp<"launch",
    (ins FlatSymbolRefAttr:$kernel, Variadic<AnyTypeOf<[Exec_View, I64]>>:$arguments,
         DefaultValuedAttr<Dist_Size, "0">:$flops),
    "$kernel `(` $arguments `)` attr-dict `:` type($arguments)",
    [UsesSymbol, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    A view that the kernel writes overlaps no other argument. `flops` counts the
    work of a kernel that replaces a GEMM.
  }];
  let extraClassDeclaration = [{
    /// The op's effects, for a caller that has looked up the kernel already.
    void getEffects(::mlir::func::FuncOp kernel,
                    ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects);
  }];
}

def Exec_GemmOp : Exec_StreamOp<"gemm",
    (ins Reads<Exec_View>:$a, Reads<Exec_View>:$b, Updates<Exec_View>:$c,
         Reads<Optional<Exec_Flat>>:$bias, UnitAttr:$accumulate, UnitAttr:$relu, UnitAttr:$gelu),
    "$a `,` $b `into` $c (`accumulate` $accumulate^)? (`bias` $bias^)? "
    "(`relu` $relu^)? (`gelu` $gelu^)? attr-dict "
    "`:` type($a) `,` type($b) `,` type($c) (`,` type($bias)^)?",
    [AllElementTypesMatch<["a", "b"]>]> {
  let summary = "Multiplies matrices with the vendor's library";
  let description = [{
    The views are `[..., m, k]`, `[..., k, n]` and `[..., m, n]`, none of them
    empty. Each matrix has a stride of 1, and in `c` it is the last. `c` has the
    float type of `a` and `b`, or is f32 where they have 16 bits. It is the only
    view that is written.

    Sums are in f32, or in f64 for f64. The old `c` is added under `accumulate`, and
    the `bias`, which is `n` elements of the type of `c`, is added to every row. At
    most one activation follows, and then one rounding. `relu` is `x > 0 ? x : 0`,
    which makes 0 of NaN, and `gelu` is the approximation by tanh.
  }];
  let extraClassDeclaration = [{
    /// `numberOf` gives the number that stands for each size.
    ::distopt::GemmShape getGemmShape(::llvm::function_ref<int64_t(Size)> numberOf);
  }];
  let hasVerifier = 1;
}

def Exec_LibraryCallOp : Exec_StreamOp<"library_call",
    (ins StrAttr:$callee, DictionaryAttr:$settings, StrArrayAttr:$names,
         Reads<Variadic<Exec_View>>:$reads, Updates<Variadic<Exec_View>>:$writes,
         Updates<Optional<Exec_Flat>>:$workspace, Variadic<I64>:$scalars,
         DefaultValuedAttr<Dist_Size, "0">:$flops, OptionalAttr<Dist_AxesAttr>:$axes),
    "$callee $settings (`over` $axes^)? $names `(` $reads `)` `into` `(` $writes `)` "
    "(`using` $workspace^ `:` type($workspace))? (`with` $scalars^)? attr-dict "
    "`:` `(` type($reads) `)` `,` `(` type($writes) `)`", [AttrSizedOperandSegments]> {
  let summary = "Calls a routine of the target's library";
  let description = [{
    `names` says what each view is to the routine. A view that is written overlaps no
    other. A setting is an i64, a formula or an f64, or an array with an i64 for each coordinate of
    the axes `over`. `flops` counts the call's matmul work. The routines are
    `attention` and `attention_gradient`, which `distopt/Program/Attention.h` describes,
    `grouped_gemm`, which `distopt/Program/GroupedGemm.h` does, and `custom:` before the
    callee of an `nn.custom_call`.
  }];
  let extraClassDeclaration = [{
    /// The routine, without the settings that differ between ranks.
    ::distopt::Routine getRoutine(::llvm::function_ref<int64_t(Size)> numberOf);
  }];
  let hasVerifier = 1;
}

def Exec_CopyOp : Exec_StreamOp<"copy", (ins Reads<Exec_Flat>:$from, Writes<Exec_Flat>:$to),
    "$from `into` $to attr-dict `:` type($from)", [SameTypeOperands]> {
  let summary = "Copies between views that do not overlap";
}

//===----------------------------------------------------------------------===//
// Communication
//===----------------------------------------------------------------------===//

class Exec_CollectiveOp<string mnemonic, dag more = (ins), string details = "">
    : Exec_StreamOp<mnemonic,
        !con((ins Reads<Exec_Flat>:$from, Writes<Exec_Flat>:$to, Dist_AxesAttr:$axes), more),
        "$from `into` $to " # details # " `over` $axes attr-dict `:` type($from) `,` type($to)",
        [IsCollective, Communicates, SameOperandsElementType]> {
  let summary = "`dist." # mnemonic # "` between views that do not overlap";
  let hasVerifier = 1;
}

def Exec_AllReduceOp : Exec_CollectiveOp<"all_reduce",
    (ins Dist_ReductionAttr:$reduction), "`` $reduction">;
def Exec_ReduceScatterOp : Exec_CollectiveOp<"reduce_scatter",
    (ins Dist_ReductionAttr:$reduction), "`` $reduction">;
def Exec_AllGatherOp : Exec_CollectiveOp<"all_gather">;
def Exec_AllToAllOp : Exec_CollectiveOp<"all_to_all">;

def Exec_PermuteOp : Exec_CollectiveOp<"permute",
    (ins DenseI64ArrayAttr:$sources), "`from` $sources">;

def Exec_RaggedAllToAllOp : Exec_StreamOp<"ragged_all_to_all",
    (ins Reads<Exec_View>:$from, Updates<Exec_View>:$to, Reads<Exec_View>:$counts,
         Reads<Optional<Exec_Flat>>:$round, UnitAttr:$combine, Dist_AxesAttr:$axes, Dist_Size:$load),
    "(`combine` $combine^)? $from `into` $to `by` $counts (`round` $round^)? `over` $axes "
    "`load` custom<Size>($load) attr-dict `:` type($from) `,` type($to) `,` type($counts) (`,` type($round)^)?",
    [IsCollective, Communicates, AllElementTypesMatch<["from", "to"]>]> {
  let summary = "`dist.dispatch` or `dist.combine`, between dense matrices that do not overlap";
  let description = "The host reads the counts and the round, so it first waits for stream 0.";
  let hasVerifier = 1;
}

def Exec_CoalescedOp : Exec_StreamOp<"coalesced",
    (ins Reads<Variadic<Exec_Flat>>:$from, Writes<Variadic<Exec_Flat>>:$to, UnitAttr:$scatter,
         Dist_AxesAttr:$axes),
    "(`scatter` $scatter^)? `(` $from `)` `into` `(` $to `)` `over` $axes attr-dict "
    "`:` `(` type($from) `)` `,` `(` type($to) `)`",
    [IsCollective, Communicates, SameVariadicOperandSize]> {
  let summary = "`dist.coalesced` between views that do not overlap";
  let hasVerifier = 1;
}

def Exec_ExchangeOp : Exec_StreamOp<"exchange",
    (ins Reads<Exec_Flat>:$from, Writes<Exec_Flat>:$to, Updates<Exec_Flat>:$scratch,
         Optional<I64>:$microBatch,
         Dist_ShardingAttr:$source, Dist_ShardingAttr:$target, Dist_Sizes:$shape,
         OptionalAttr<Dist_IndexMapAttr>:$map),
    "$from `as` $source `into` $to `as` $target `shape` custom<Sizes>($shape) (`map` $map^)? "
    "`using` $scratch (`in` $microBatch^)? attr-dict `:` type($from) `,` type($to) `,` type($scratch)",
    [IsCollective, Communicates, AllElementTypesMatch<["from", "to", "scratch"]>]> {
  let summary = "`dist.exchange`, with no reduction";
  let description = [{
    The peers, and the elements that go to each, are worked out when the program is
    loaded. Elements that are not contiguous pass through `scratch`, which has room
    for the new shard, and for the old shard as often as windows overlap.
  }];
  let extraClassDeclaration = "::distopt::Exchange describe();";
  let hasVerifier = 1;
}

// Both ends say what a transfer is, so that the verifier can compare them.
defvar Transfer = (ins Count:$stage, DefaultValuedAttr<Count, "0">:$message,
                       OptionalAttr<Dist_Sizes>:$shape);

def Exec_SendOp : Exec_StreamOp<"send", !con((ins Reads<Exec_Flat>:$view), Transfer),
    "$view `to` `stage` $stage attr-dict `:` type($view)", [Communicates]> {
  let summary = "Sends to the peer on another stage, and waits until it receives";
}

def Exec_RecvOp : Exec_StreamOp<"recv", !con((ins Writes<Exec_Flat>:$view), Transfer),
    "$view `from` `stage` $stage attr-dict `:` type($view)", [Communicates]> {
  let summary = "Receives from the peer on another stage";
}

defvar Structured = [SingleBlock, NoTerminator];

def Exec_GroupOp : Exec_StreamOp<"group", (ins), "$region attr-dict", Structured> {
  let summary = "Runs transfers together, so that none waits for another";
  let description = [{
    The sends and receives in the body, and in the functions that it calls, start
    at its end, on the group's stream. The body does no other work.
  }];
  let regions = (region SizedRegion<1>:$region);
  let hasVerifier = 1;
}

def Exec_RecordOp : Exec_StreamOp<"record", (ins Event:$event), "`event` $event attr-dict"> {
  let summary = "Marks the work that the stream has been given so far";
}

def Exec_WaitOp : Exec_StreamOp<"wait", (ins Event:$event), "`event` $event attr-dict"> {
  let summary = "Holds the stream until the event's latest record is reached";
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

def Exec_CallOp : Exec_Op<"call", [UsesSymbol]> {
  let summary = "Calls a function, whose arguments are buffers and then scalars";
  let description = [{
    `exec-plan-buffers` gives the callee's temporaries an `offset` in the caller's
    part of the arena. Functions do not recurse.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee,
                       Variadic<AnyTypeOf<[Exec_Buffer, I64]>>:$arguments,
                       OptionalAttr<Offset>:$offset, OptionalAttr<Lifetime>:$lifetime);
  let assemblyFormat = [{
    $callee `(` $arguments `)` (`at` $offset^)? attr-dict
    (`:` type($arguments)^)?
  }];
}

def Exec_ForOp : Exec_Op<"for", Structured> {
  let summary = "Runs its body `count` times, with an index that grows from 0 by `stride`";
  let arguments = (ins Dist_Size:$count, DefaultValuedAttr<Count, "1">:$stride);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

// The host reads the condition, so it first waits for stream 0. Ranks that
// communicate under a condition must agree on it.
def Exec_Condition : ConfinedType<MemRefRankOf<[I1], [0]>, [], "view of one i1",
                                  "::mlir::MemRefType">;

defvar Conditional = Structured # [NoRegionArguments, RecursiveMemoryEffects];

def Exec_WhileOp : Exec_Op<"while", Conditional> {
  let summary = "Runs its body for as long as the condition, read anew each time, holds";
  let arguments = (ins Reads<Exec_Condition>:$condition, UnitAttr:$unlikely);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`unlikely` $unlikely^)? $condition `:` type($condition) $region attr-dict";
}

def Exec_IfOp : Exec_Op<"if", Conditional> {
  let summary = "Runs one of two bodies";
  let arguments = (ins Reads<Exec_Condition>:$condition);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat =
      "$condition `:` type($condition) $thenRegion `else` $elseRegion attr-dict";
}

#endif // DISTOPT_EXEC_EXEC_TD
